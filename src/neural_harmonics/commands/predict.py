"""`harmonics predict`."""

import logging
from typing import Annotated, Any, TypedDict

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.novelty import UNUSUAL
from neural_harmonics.data.dataset import Data, Dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.mapping import MapWriter
from neural_harmonics.display.predictions import write_predictions
from neural_harmonics.features.writing import PREDICTION_SUFFIXES
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.pipeline.classifier import Classifier
from neural_harmonics.tables.writing import output_path


class Predictions(TypedDict, total=False):
    ids: list[str]
    labels: list[str]
    confidences: Floats
    classes: list[str]
    probabilities: Floats
    values: Matrix
    novelty: Matrix


def predict(
    run: PathLike | Encoder | Classifier,
    data: Data,
    out: PathLike | None = None,
    *,
    map: PathLike | None = None,
    device: str = "auto",
    overwrite: bool = False,
    **options: Annotated[Any, DataOptions, ReadOptions],
) -> Predictions:
    """Classify images with a run's classifier.

    Args:
        run: A folder that holds a classifier, from fit or probe. From Python, also a `Classifier`,
            or an `Encoder` that was loaded from such a folder.
        data: Images in any form that fit takes. Every split is classified.
        out: A .csv or .parquet file: id, label, confidence, a probability for each class, and
            novelty. For a number, it has id, value and novelty.
        map: With tiles, a .png file for a picture of the classes over the scene. Or a .tif file,
            for the classes in the scene's coordinates, with that picture beside it.
        device: auto, cpu, cuda or cuda:N.
        overwrite: Replace `out` and the map if they exist.
        **options: Those of `Dataset`. By default, images are read as they were for fitting.

    Returns:
        `ids`, `labels`, `confidences` and `novelty`, with one entry an image, and `probabilities`,
            an array with a column for each of `classes`. For a number, `ids`, `values` and
            `novelty`.
    """
    dataset, path = Dataset.of(data, **options), None
    if out is not None:
        path = output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=dataset.inputs)
    classifier = run if isinstance(run, Classifier) else Classifier.load(run, device=device)
    encoder, opened = classifier.encoder_for_use().open(dataset)
    opened.contents.require_apart(path)
    extractor, head = encoder.extractor(), classifier.head
    maps = None if map is None else MapWriter.plan(map, opened.contents, extractor, overwrite)
    found = extractor.extract(opened.contents.whole(), thumbnails=maps.thumbnails if maps else None)

    target, outputs, novelty = head.target, head.outputs(found.values), head.novelties(found.plain)
    if path:
        write_predictions(path, target, {"id": found.ids}, outputs, novelty=novelty)
    if maps:
        maps.write(found, target, outputs)
    _log_novelty(novelty)
    if target.kind == "number":
        return {"ids": found.ids, "values": target.decide(outputs), "novelty": novelty}
    return {
        "ids": found.ids,
        "labels": target.spell(target.decide(outputs)),
        "confidences": target.confidences(outputs).astype(np.float32),
        "classes": target.names,
        "probabilities": outputs.astype(np.float32),
        "novelty": novelty,
    }


def _log_novelty(novelty: Matrix) -> None:
    if np.isnan(novelty).any():
        logger.info("This classifier is too old to tell novel images. Fit it again for that.")
        return
    unusual, expected = int((novelty > UNUSUAL).sum()), (1 - UNUSUAL) * len(novelty)
    logger.log(
        logging.WARNING if unusual > 3 * expected + 2 else logging.INFO,
        f"{unusual:,} of the {len(novelty):,} images are unlike the run's own, with a novelty "
        f"above {UNUSUAL}. Of images like its own, about {1 - UNUSUAL:.0%} would be.",
    )
