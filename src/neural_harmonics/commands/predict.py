"""`harmonics predict`."""

from typing import Any

import numpy as np

from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.embeddings.cache import cache_for
from neural_harmonics.embeddings.extraction import FeatureExtractor
from neural_harmonics.embeddings.writing import PREDICTION_SUFFIXES, write_columns
from neural_harmonics.evaluation.classifier import Classifier
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import as_encoder
from neural_harmonics.models.storage import run_of, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.writing import output_path


@validate_arguments
def predict(
    run: PathLike | Encoder,
    data: Data,
    out: PathLike | None = None,
    *,
    device: str = "auto",
    overwrite: bool = False,
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
) -> dict[str, Any]:
    """Classify images with the classifier that probe saved.

    Args:
        run: A folder that train or probe wrote. From Python, also an encoder that is already open.
        data: A folder of images, a table of paths, a .npy, .npz or Parquet file, or cifar10,
            cifar100 or fashion-mnist. Every split is classified.
        out: A .csv or .parquet file: id, label, confidence, and a probability for each class.
        device: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` if it exists.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.

    Returns:
        `ids`, `labels` and `confidences`, with one entry an image, and `probabilities`, an array
            with a column for each of `classes`.
    """
    path = None if out is None else output_path(out, PREDICTION_SUFFIXES, overwrite)
    encoder = as_encoder(run, device)
    classifier = Classifier.load(run_of(encoder), weights_digest(encoder))
    with cache_for(run) as cache:
        extractor = FeatureExtractor(
            encoder, cache=cache, stack=stack, max_megapixels=max_megapixels
        )
        found = extractor.extract(open_dataset(data).whole())

    ids, classes = list(found.ids), classifier.classes
    probabilities = classifier.probabilities(found.features).astype(np.float32)
    labels, confidences = [classes[i] for i in probabilities.argmax(1)], probabilities.max(1)
    if path:
        names = ["confidence", *(f"p_{name}" for name in classes)]
        numbers = np.column_stack([confidences, probabilities])
        write_columns(path, {"id": ids, "label": labels}, names, numbers)
        logger.info(f"Wrote {len(ids):,} predictions to {path}.")
    return {
        "ids": ids,
        "labels": labels,
        "confidences": confidences,
        "classes": classes,
        "probabilities": probabilities,
    }
