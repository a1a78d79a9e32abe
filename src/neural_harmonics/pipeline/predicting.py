"""From a classifier and a data set to a prediction for each image, and the files that hold them."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypedDict

import numpy as np

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.drift import has_drifted
from neural_harmonics.classify.novelty import UNUSUAL
from neural_harmonics.classify.rules import NO_RULE
from neural_harmonics.classify.targets import Kind
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.sources.base import Source
from neural_harmonics.display.heatmaps import HeatmapWriter
from neural_harmonics.display.predictions import write_predictions
from neural_harmonics.errors import HarmonicsError, counted
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.pipeline.grouping import GroupTable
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
    review: Mask
    novelty: Matrix
    drifted: bool


class Outputs(NamedTuple):
    """The files to write. The two tables are replaced, and `overwrite` is for the rest."""

    table: Path | None
    groups: Path | None = None
    map: PathLike | None = None
    heatmaps: PathLike | None = None
    overwrite: bool = False


class Plan(NamedTuple):
    """An encoder that has opened the data, and the writers, which have checked their files."""

    encoder: BaseEncoder
    source: Source
    groups: GroupTable | None
    maps: "MapWriter | None"
    heat: HeatmapWriter | None

    @classmethod
    def of(cls, encoder: BaseEncoder, dataset: Dataset, wanted: Outputs) -> Self:
        encoder, opened = encoder.open(dataset, uses_labels=False)
        contents, groups, maps, heat = opened.contents, None, None, None
        contents.require_apart(wanted.table)
        contents.require_apart(wanted.groups, "--groups")
        contents.warn_of_pictures_left_out()
        if wanted.groups:
            groups = GroupTable.plan(wanted.groups, contents.whole(), bool(contents.tile))
        if wanted.map is not None:
            from neural_harmonics.display.mapping import MapWriter  # It loads matplotlib.

            maps = MapWriter.plan(wanted.map, contents, encoder.extractor(), wanted.overwrite)
        if wanted.heatmaps is not None:
            heat = HeatmapWriter.plan(wanted.heatmaps, contents, wanted.overwrite)
        return cls(encoder, contents.whole(), groups, maps, heat)


def predict_all(
    classifier: Predictor,
    dataset: Dataset,
    wanted: Outputs,
    grain: Grain = "auto",
    any_of: str | None = None,
) -> Predictions:
    """Classify every split."""
    head, target = classifier.head, classifier.head.target
    rules = replace(head.rules, any=None if any_of == NO_RULE else any_of or head.rules.any)
    rules.require_suited(target)
    encoder, source, groups, maps, heat = Plan.of(classifier.encoder_for_use(), dataset, wanted)
    if heat:
        from neural_harmonics.pipeline.evidence import Evidence  # It loads torch.

        evidence = Evidence(encoder, head)
    thumbnails = maps.thumbnails if maps else None
    patches = grids = None
    if maps and _maps_patches(grain, maps, encoder, target.kind):
        classified, patches = classify_patches(classifier, encoder, source, thumbnails)
    elif heat:
        classified, grids = evidence.classify(classifier, source, thumbnails)
    else:
        classified = classifier.classify(encoder.extractor(), source, thumbnails)

    found, outputs, novelties = classified
    novelty, to_review = novelties(), rules.to_review(target, outputs)
    with ExitStack() as files:
        if maps:
            files.enter_context(maps.writing(found, target, outputs, patches))
        if heat:
            grids = evidence.behind(classified) if grids is None else grids
            files.enter_context(heat.writing(found, encoder.preprocessing, grids))
        if wanted.table:
            ids = {"id": found.ids}
            write_predictions(wanted.table, target, ids, outputs, to_review, novelty=novelty)
        if groups:
            groups.write_classes(found, target, outputs, rules)
    drifted = _log_novelty(novelty, len(head.novelty.scores) if head.novelty else 0)
    result: Predictions = {"ids": found.ids, "novelty": novelty, "drifted": drifted}
    if target.kind == "number":
        return result | {"values": target.decide(outputs)}
    if to_review is not None:
        logger.info(f"Left to a person: {to_review.sum():,} of {counted(len(to_review), 'image')}.")
        result["review"] = to_review
    return result | {
        "labels": target.spell(target.decide(outputs)),
        "confidences": target.confidences(outputs).astype(np.float32),
        "classes": target.names,
        "probabilities": outputs.astype(np.float32),
    }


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


def _log_novelty(novelty: Matrix, references: int) -> bool:
    if not references:
        logger.info("This classifier is too old to tell novel images. Fit it again for that.")
        return False
    counts = (
        f"Images that are unlike the run's own, with a novelty above {UNUSUAL}: "
        f"{(novelty > UNUSUAL).sum():,} of {len(novelty):,}. Of images like its own, about "
        f"{1 - UNUSUAL:.0%} would be."
    )
    if not has_drifted(novelty, references):
        logger.info(counts)
        return False
    logger.warning(
        f"{counts} Their mean novelty is {novelty.mean():.2f}, where 0.5 is usual.\n"
        "These images have drifted from those of the fit, so its accuracy may not hold. "
        "Look at the most novel, label some, and fit again."
    )
    return True
