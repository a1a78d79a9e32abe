"""From a classifier and a data set to a prediction for each image, and the files that hold them."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.novelty import UNUSUAL
from neural_harmonics.classify.targets import Kind
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.display.heatmaps import HeatmapWriter
from neural_harmonics.display.predictions import write_predictions
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.pipeline.patch_logits import classify_patches
from neural_harmonics.pipeline.predictor import Predictor

if TYPE_CHECKING:
    from neural_harmonics.display.mapping import MapWriter

Grain = Literal["auto", "patch", "tile"]

# With fewer along a side, each patch sees nearly all of its tile.
_FEWEST_PATCHES = 7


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
    heatmaps: PathLike | None = None,
    grain: Grain = "auto",
    overwrite: bool = False,
) -> Predictions:
    """Classify every split. The table replaces `path`, and `overwrite` is for the other files."""
    encoder, contents = open_for_predicting(classifier.encoder_for_use(), dataset, path)
    extractor, target = encoder.extractor(), classifier.head.target
    maps = plan_map(map, contents, extractor, overwrite)
    heat = None if heatmaps is None else HeatmapWriter.plan(heatmaps, contents, overwrite)
    if heat:
        from neural_harmonics.pipeline.evidence import Evidence  # It loads torch.

        evidence = Evidence(encoder, classifier.head)
    source, thumbnails = contents.whole(), maps.thumbnails if maps else None
    patches = grids = None
    if maps and _maps_patches(grain, maps, encoder, target.kind):
        classified, patches = classify_patches(classifier, encoder, source, thumbnails)
    elif heat:
        classified, grids = evidence.classify(classifier, source, thumbnails)
    else:
        classified = classifier.classify(extractor, source, thumbnails)

    found, outputs, novelties = classified
    novelty = novelties()
    with ExitStack() as files:
        if maps:
            files.enter_context(maps.writing(found, target, outputs, patches))
        if heat:
            grids = evidence.behind(classified) if grids is None else grids
            files.enter_context(heat.writing(found, encoder.preprocessing, grids))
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
) -> tuple[BaseEncoder, Contents]:
    encoder, opened = encoder.open(dataset, uses_labels=False)
    opened.contents.require_apart(path)
    opened.contents.warn_of_pictures_left_out()
    return encoder, opened.contents


def plan_map(
    out: PathLike | None, contents: Contents, extractor: FeatureExtractor, overwrite: bool
) -> "MapWriter | None":
    if out is None:
        return None
    from neural_harmonics.display.mapping import MapWriter  # It loads matplotlib.

    return MapWriter.plan(out, contents, extractor, overwrite)


def _maps_patches(grain: Grain, maps: "MapWriter", encoder: BaseEncoder, kind: Kind) -> bool:
    if grain == "tile":
        return False
    if kind != "classes":
        obstacle = "a classifier of classes, and not of tags or a number"
    elif not maps.sees_tiles_as_they_are:
        obstacle = "tiles that the encoder sees whole, with no crop or padding"
    elif encoder.unpooled_side() < (_FEWEST_PATCHES if grain == "auto" else 1):
        obstacle = "an encoder whose features are pooled from patches, as DINOv2's are"
    else:
        return True
    if grain == "patch":
        raise HarmonicsError(f"--grain patch needs {obstacle}. Leave it out.")
    return False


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
