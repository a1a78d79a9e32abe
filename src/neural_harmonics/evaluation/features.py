"""What a probe compares: the encoder's features, and those of the baselines."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from torch.nn import functional

from neural_harmonics.array_types import Features
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.embeddings.extraction import BatchFunction, FeatureExtractor
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.evaluation.task import Example
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder

_LARGEST_PIXEL_BASELINE = 32
_MOST_PIXEL_VALUES = 4096


@dataclass(frozen=True)
class LabelledFeatures:
    """`features` has the keys encoder and pixels, and perhaps untrained and against."""

    examples: list[Example]
    features: dict[str, Features]

    @classmethod
    def compute(
        cls,
        source: Source,
        extractor: FeatureExtractor,
        untrained: FeatureExtractor | None,
        against: FeatureExtractor | None,
    ) -> Self:
        """Only images that have a label are read."""
        baselines: dict[str, BatchFunction] = (
            {"untrained": untrained.embed_batch} if untrained else {}
        )
        baselines["pixels"] = partial(_thumbnails, extractor.encoder)
        found = extractor.extract(labelled_part(source), baselines)
        features = {"encoder": found.features, **found.baselines}
        if against:  # It sees images in its own way, so it needs a pass of its own.
            theirs = against.extract(found.source)
            if theirs.index.rows != found.index.rows:
                raise HarmonicsError(
                    f"The two encoders cannot use the same images of {source.name}, so their "
                    "scores could not be compared. Leave out the files that were skipped."
                )
            features["against"] = theirs.features
        return cls(examples_of(found.source, found.index), features)


def labelled_part(source: Source) -> Source:
    has_label = [bool(name) for name in source.labels()]
    if not any(has_label):
        raise HarmonicsError(
            f"{source.name} has no labels. Put each class in a folder of its own, or give "
            "a table with a path and a label column, as DATA or as probe's --labels."
        )
    if all(has_label):
        return source
    logger.info(
        f"{sum(has_label):,} of the {len(source.ids):,} images in {source.name} have a label."
    )
    return Subset.of(source.name, [(source, has_label)])


def examples_of(source: Source, index: ImageIndex) -> list[Example]:
    labels, groups = source.labels(), source.groups()
    return [
        Example(str(labels[row]), image_id, groups[row], (source.name, row), digest)
        for row, image_id, digest in zip(index.rows, index.ids(source), index.digests, strict=True)
    ]


def _thumbnails(encoder: Encoder, pixels: Pixels) -> Features:
    images = encoder.to_unit(torch.from_numpy(pixels))
    _, channels, size, _ = images.shape
    side = min(size, _LARGEST_PIXEL_BASELINE, int((_MOST_PIXEL_VALUES / channels) ** 0.5))
    small = functional.interpolate(images, side, mode="bilinear", antialias=True)
    return small.flatten(1).cpu().numpy()
