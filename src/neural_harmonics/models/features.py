"""What a probe compares: features from the encoder, from its untrained self, and raw pixels."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch.nn import functional

from neural_harmonics.console import say
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.passes import report
from neural_harmonics.data.source import Selection, Source
from neural_harmonics.data.tally import Tally
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.evaluation.task import Example
from neural_harmonics.models.embedding import Embeddings, batches, embed_batch
from neural_harmonics.models.encoder import Encoder

_LARGEST_PIXEL_BASELINE = 32
_MOST_PIXEL_VALUES = 4096


@dataclass(frozen=True)
class LabelledFeatures:
    examples: list[Example]
    features: dict[str, Embeddings]

    @classmethod
    def compute(cls, encoder: Encoder, untrained: Encoder, source: Source, layout: Layout) -> Self:
        """Only images that have a label are read."""
        labelled = labelled_part(source)
        tally, parts = Tally(), defaultdict(list)
        for pixels in batches(encoder, labelled, layout, tally):
            parts["encoder"].append(embed_batch(encoder, pixels))
            parts["untrained"].append(embed_batch(untrained, pixels))
            parts["pixels"].append(_thumbnails(encoder, pixels))
        encoder._preprocessing.require_scale(tally.ranges, source.name)
        report(labelled, tally)
        features = {name: np.concatenate(part) for name, part in parts.items()}
        return cls(examples_of(labelled, tally), features)


def labelled_part(source: Source) -> Source:
    has_label = [bool(name) for name in source.labels()]
    if not any(has_label):
        raise HarmonicsError(
            f"{source.name} has no labels. Put each class in a folder of its own, or give "
            "a table with a path and a label column, as DATA or as probe's --labels."
        )
    if all(has_label):
        return source
    say(f"{sum(has_label):,} of the {len(source.ids):,} images in {source.name} have a label.")
    return Selection.of(source.name, [(source, has_label)])


def examples_of(source: Source, tally: Tally) -> list[Example]:
    labels, groups = source.labels(), source.groups()
    return [
        Example(str(labels[row]), image_id, groups[row], (source.name, row), digest)
        for row, image_id, digest in zip(tally.rows, tally.ids(source), tally.digests, strict=True)
    ]


def _thumbnails(encoder: Encoder, pixels: Pixels) -> Embeddings:
    images = encoder._scaling.to_unit(torch.from_numpy(pixels))
    _, channels, size, _ = images.shape
    side = min(size, _LARGEST_PIXEL_BASELINE, int((_MOST_PIXEL_VALUES / channels) ** 0.5))
    small = functional.interpolate(images, side, mode="bilinear", antialias=True)
    return small.flatten(1).cpu().numpy()
