"""The parts of a detector that predicting needs, which open and run without torch."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np

from neural_harmonics.array_types import Floats, Mask
from neural_harmonics.classify.bank import Bank, scores_of
from neural_harmonics.classify.stored import ANOMALOUS, NORMAL
from neural_harmonics.classify.targets import Classes
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.sources.base import Source, Texts
from neural_harmonics.errors import counted
from neural_harmonics.features.extraction import FeatureExtractor, Thumbnailer
from neural_harmonics.features.features import Features
from neural_harmonics.features.writing import write_columns
from neural_harmonics.logs import logger
from neural_harmonics.models.base import BaseEncoder, Output
from neural_harmonics.pipeline.predicting import Outputs, Plan, Predictions
from neural_harmonics.pipeline.predictor import as_fitted, read_fitted
from neural_harmonics.threads import threaded_map

_LABELS = Classes([NORMAL, ANOMALOUS])


class Flagger(NamedTuple):
    """`encoder` reads images as it did for the fit, and `fingerprint` is that of its patches."""

    encoder: BaseEncoder
    bank: Bank
    fingerprint: Fingerprint

    @classmethod
    def read(cls, encoder: BaseEncoder) -> Self:
        encoder, stored = read_fitted(encoder)
        return cls(encoder, Bank.of(stored), stored.fingerprint)

    def encoder_for_use(self) -> BaseEncoder:
        return as_fitted(self.encoder, self.fingerprint).giving(
            cast(Output, self.fingerprint.layer)
        )


def measure(
    extractor: FeatureExtractor,
    source: Source,
    of_grid: Callable[[Floats], Floats],
    thumbnails: Thumbnailer | None = None,
    must_line_up: bool = False,
) -> Features:
    """Each row is what `of_grid` makes of an image's patches, which are then let go."""
    with threaded_map(len(source.ids)) as run:

        def rows(pixels: Pixels, _: object) -> Floats:
            return np.stack([*run(of_grid, extractor.summarise(pixels))])

        return extractor.extract(
            source, thumbnails=thumbnails, must_line_up=must_line_up, instead=rows
        )


def labels_of(flags: Mask) -> list[str]:
    return _LABELS.spell(flags.astype(np.intp))


def write_flags(path: Path, bank: Bank, texts: dict[str, Texts], scores: Floats) -> None:
    texts = texts | {"label": labels_of(bank.flags(scores))}
    numbers = np.column_stack([scores, bank.novelties(scores)]).astype(np.float32)
    write_columns(path, texts, ["score", "novelty"], numbers)
    logger.info(f"Wrote {counted(len(scores), 'prediction')} to {path}.")


def flag_all(detector: Flagger, dataset: Dataset, wanted: Outputs) -> Predictions:
    """Score every split."""
    encoder, source, groups, maps, heat = Plan.of(detector.encoder_for_use(), dataset, wanted)
    bank, thumbnails = detector.bank, maps.thumbnails if maps else None
    found = measure(encoder.extractor(), source, bank.distances, thumbnails)
    scores = scores_of(found.values)
    flags = bank.flags(scores)
    with ExitStack() as files:
        if maps:
            files.enter_context(maps.writing(found, _LABELS, np.eye(2)[flags.astype(np.intp)]))
        if heat:
            how = encoder.preprocessing
            files.enter_context(heat.writing(found, how, found.values, bank.threshold))
        if wanted.table:
            write_flags(wanted.table, bank, {"id": found.ids}, scores)
        if groups:
            groups.write_flags(found, bank, scores)
    logger.info(f"Anomalous: {flags.sum():,} of {counted(len(flags), 'image')}.")
    return {
        "ids": found.ids,
        "labels": labels_of(flags),
        "scores": scores,
        "novelty": bank.novelties(scores),
    }
