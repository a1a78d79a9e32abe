"""The features that a probe uses: the encoder's and the baselines', with labels and without."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch.nn import functional

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.task import Example
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.extraction import BatchFunction, Extraction, FeatureExtractor
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder

_LARGEST_PIXEL_BASELINE = 32
_MOST_PIXEL_VALUES = 4096


@dataclass(frozen=True)
class Extractors:
    encoder: FeatureExtractor
    untrained: FeatureExtractor | None
    against: FeatureExtractor | None

    def labelled(self, source: Source) -> Extraction:
        """Only images that have a label are read. The pixels are (N, C, side, side)."""
        baselines: dict[str, BatchFunction] = (
            {"untrained": self.untrained.embed_batch} if self.untrained else {}
        )
        baselines["pixels"] = partial(thumbnails_of, self.encoder.encoder)
        found = self.encoder.extract(labelled_part(source), baselines)
        if not self.against:
            return found
        theirs = features_beside(found, self.against)
        return replace(found, baselines=found.baselines | {"against": theirs})

    def unlabelled(
        self, source: Source, most: int, seed: int, known: list[Extraction]
    ) -> tuple[Floats, Floats]:
        """The features and the plain ones of a sample, without copies or any `known` image."""
        labels, found = source.labels(), known[0]
        if rows := [row for row in sample_rows(source, most, seed).tolist() if not labels[row]]:
            try:
                found = self.encoder.extract(Subset.of_rows(source, rows))
            except HarmonicsError as error:  # The labelled images make a classifier without them.
                logger.warning(f"The images that have no label are not used. {error}")
        digests, firsts = np.unique(found.index.digests, return_index=True)
        is_new = ~np.isin(digests, np.concatenate([part.index.digests for part in known]))
        kept = np.sort(firsts[is_new])
        return found.features[kept], found.plain[kept]


def features_beside(found: Extraction | CachedImages, other: FeatureExtractor) -> Floats:
    """Another encoder's, row for row. It sees images in its own way, so it makes its own pass."""
    theirs = other.extract(found.source)
    if theirs.index.rows != found.index.rows:
        raise HarmonicsError(
            f"The two encoders cannot use the same images of {found.source.name}, so their "
            "scores could not be compared. Leave out the files that were skipped."
        )
    return theirs.features


def by_name(found: Extraction) -> dict[str, Floats]:
    return {"encoder": found.features, **found.baselines}


def sample_rows(source: Source, most: int, seed: int) -> Rows:
    """`suggest` and `probe` read the same sample, so that the second finds it in the cache."""
    if len(source.ids) > most > 0:
        logger.info(
            f"Reading a random {most:,} of the {len(source.ids):,} images, as --max-images says."
        )
    return np.random.default_rng(seed).permutation(len(source.ids))[:most]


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
    labels, groups, chosen = source.labels(), source.groups(), source.chosen()
    return [
        Example(labels[row] or "", image_id, groups[row], (source.name, row), digest, chosen[row])
        for row, image_id, digest in zip(index.rows, index.ids(source), index.digests, strict=True)
    ]


def thumbnails_of(encoder: Encoder, pixels: Pixels) -> Floats:
    images = encoder.to_unit(torch.from_numpy(pixels))
    _, channels, size, _ = images.shape
    side = min(size, _LARGEST_PIXEL_BASELINE, int((_MOST_PIXEL_VALUES / channels) ** 0.5))
    small = functional.interpolate(images, side, mode="bilinear", antialias=True)
    # These are the largest features by far, and half precision holds more than 8 bits.
    return small.half().contiguous().cpu().numpy()
