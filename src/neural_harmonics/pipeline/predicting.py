"""From a classifier and a data set to a prediction for each image, and the files that hold them."""

import logging
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.novelty import UNUSUAL
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.display.predictions import write_predictions
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.pipeline.predictor import Predictor

if TYPE_CHECKING:
    from neural_harmonics.display.mapping import MapWriter


class Predictions(TypedDict, total=False):
    ids: list[str]
    labels: list[str]
    confidences: Floats
    classes: list[str]
    probabilities: Floats
    values: Matrix
    scores: Floats
    novelty: Matrix


def predict_all(
    classifier: Predictor,
    dataset: Dataset,
    path: Path | None,
    map: PathLike | None = None,
    overwrite: bool = False,
) -> Predictions:
    """Classify every split. The table replaces `path`, and `overwrite` is for the map."""
    extractor, contents = open_for_predicting(classifier.encoder_for_use(), dataset, path)
    head, maps = classifier.head, plan_map(map, contents, extractor, overwrite)
    source, thumbnails = contents.whole(), maps.thumbnails if maps else None
    found, outputs, novelties = classifier.classify(extractor, source, thumbnails)

    target, novelty = head.target, novelties()
    with maps.writing(found, target, outputs) if maps else nullcontext():
        if path:
            write_predictions(path, target, {"id": found.ids}, outputs, novelty=novelty)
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


def open_for_predicting(
    encoder: BaseEncoder, dataset: Dataset, path: Path | None
) -> tuple[FeatureExtractor, Contents]:
    encoder, opened = encoder.open(dataset, uses_labels=False)
    opened.contents.require_apart(path)
    opened.contents.warn_of_pictures_left_out()
    return encoder.extractor(), opened.contents


def plan_map(
    out: PathLike | None, contents: Contents, extractor: FeatureExtractor, overwrite: bool
) -> "MapWriter | None":
    if out is None:
        return None
    from neural_harmonics.display.mapping import MapWriter  # It loads matplotlib.

    return MapWriter.plan(out, contents, extractor, overwrite)


def _log_novelty(novelty: Matrix) -> None:
    if np.isnan(novelty).any():
        logger.info("This classifier is too old to tell novel images. Fit it again for that.")
        return
    unusual, expected = int((novelty > UNUSUAL).sum()), (1 - UNUSUAL) * len(novelty)
    logger.log(
        logging.WARNING if unusual > 3 * expected + 2 else logging.INFO,
        f"Images that are unlike the run's own, with a novelty above {UNUSUAL}: {unusual:,} of "
        f"{len(novelty):,}. Of images like its own, about {1 - UNUSUAL:.0%} would be.",
    )
