"""`harmonics predict`."""

import logging
from typing import Annotated, Any

import numpy as np

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.head import Classifier
from neural_harmonics.classify.novelty import UNUSUAL
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.mapping import MapWriter
from neural_harmonics.display.predictions import write_predictions
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.writing import PREDICTION_SUFFIXES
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
    map: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    **options: Annotated[Any, DataOptions],
) -> dict[str, Any]:
    """Classify images with the classifier that probe saved.

    Args:
        run: A folder that train or probe wrote. From Python, also an encoder that is already open.
        data: A folder of images, a table of paths, a zip, tar, .npy, .npz, HDF5 or Parquet file,
            or cifar10, cifar100 or fashion-mnist. Every split is classified.
        out: A .csv or .parquet file: id, label, confidence, a probability for each class, and
            novelty. For a number, it has id, value and novelty.
        map: With tiles, a .png file for a picture of the classes over the scene. Or a .tif file,
            for the classes in the scene's coordinates, with that picture beside it.
        device: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` and the map if they exist.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        `ids`, `labels`, `confidences` and `novelty`, with one entry an image, and `probabilities`,
            an array with a column for each of `classes`. For a number, `ids`, `values` and
            `novelty`.
    """
    path = None if out is None else output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=[data])
    encoder = as_encoder(run, device)
    classifier = Classifier.load(run_of(encoder), weights_digest(encoder))
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    stated = DataOptions.of(options, {**encoder.remembered, **classifier.remembered})
    how = encoder.preprocessing.decode_spec(**reading).reading
    dataset = open_contents(data, stated, how).announced()
    dataset.require_apart(path)
    with cache_for(run) as cache:
        extractor = FeatureExtractor(encoder, cache=cache, **reading)
        maps = None if map is None else MapWriter.plan(map, dataset, extractor, overwrite)
        found = extractor.extract(dataset.whole(), {"thumbnails": maps.thumbnails} if maps else {})

    ids, target = list(found.ids), classifier.target
    outputs, novelty = classifier.outputs(found.features), classifier.novelties(found.plain)
    if path:
        write_predictions(path, target, {"id": ids}, outputs, novelty=novelty)
    if maps:
        maps.write(found, target, outputs)
    _log_novelty(novelty)
    if target.kind == "number":
        return {"ids": ids, "values": target.decide(outputs), "novelty": novelty}
    return {
        "ids": ids,
        "labels": target.spell(target.decide(outputs)),
        "confidences": target.confidences(outputs).astype(np.float32),
        "classes": target.names,
        "probabilities": outputs.astype(np.float32),
        "novelty": novelty,
    }


def _log_novelty(novelty: Matrix) -> None:
    if np.isnan(novelty).any():
        logger.info("This classifier is too old to tell novel images. Run probe again for that.")
        return
    unusual, expected = int((novelty > UNUSUAL).sum()), (1 - UNUSUAL) * len(novelty)
    logger.log(
        logging.WARNING if unusual > 3 * expected + 2 else logging.INFO,
        f"{unusual:,} of the {len(novelty):,} images are unlike the run's own, with a novelty "
        f"above {UNUSUAL}. Of images like its own, about {1 - UNUSUAL:.0%} would be.",
    )
