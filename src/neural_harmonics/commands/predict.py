"""`harmonics predict`."""

from typing import Any

import numpy as np

from neural_harmonics.console import say
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.passes import report
from neural_harmonics.data.writing import PREDICTION_SUFFIXES, write_columns
from neural_harmonics.evaluation.classifier import Classifier
from neural_harmonics.files import PathLike
from neural_harmonics.models.embedding import embed_source
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import digest, load
from neural_harmonics.tables.writing import output_path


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
    """Classify images with the classifier that `probe` saved in the run.

    Args:
        run: A run's folder, or an encoder that is already open.
        data: Anything that `train` takes. Every split is classified.
        out: A .csv or .parquet file: id, label, confidence, and a probability for each class.
        device: Where to open `run`: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` if it exists.
        stack: As for `train`. By default, what the run was trained with.
        max_megapixels: Likewise.

    Returns:
        `ids`, `labels` and `confidences`, with one entry an image, and `probabilities`, an array
        with a column for each of `classes`.
    """
    path = None if out is None else output_path(out, PREDICTION_SUFFIXES, overwrite)
    encoder = run if isinstance(run, Encoder) else load(run, device=device)
    classifier = Classifier.load(encoder.run, digest(encoder))
    layout = encoder._preprocessing.layout(stack=stack, max_megapixels=max_megapixels)
    source = open_dataset(data).whole()
    features, tally = embed_source(encoder, source, layout, "backbone")
    report(source, tally)

    ids, classes = list(tally.ids(source)), classifier.classes
    probabilities = classifier.probabilities(features).astype(np.float32)
    labels, confidences = [classes[i] for i in probabilities.argmax(1)], probabilities.max(1)
    if path:
        names = ["confidence", *(f"p_{name}" for name in classes)]
        numbers = np.column_stack([confidences, probabilities])
        write_columns(path, {"id": ids, "label": labels}, names, numbers)
        say(f"Wrote {len(ids):,} predictions to {path}.")
    return {
        "ids": ids,
        "labels": labels,
        "confidences": confidences,
        "classes": classes,
        "probabilities": probabilities,
    }
