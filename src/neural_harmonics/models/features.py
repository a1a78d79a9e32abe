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
        labelled = Selection.of(source.name, [(source, [bool(name) for name in source.labels()])])
        if not labelled.ids:
            raise HarmonicsError(
                f"{source.name} has no labels. Put each class in a folder of its own, or give "
                "--labels a table with a path and a label column."
            )
        if (count := len(labelled.ids)) < len(source.ids):
            say(f"{count:,} of the {len(source.ids):,} images in {source.name} have a label.")
        labels, groups = labelled.labels(), labelled.groups()
        tally, parts = Tally(), defaultdict(list)
        for pixels in batches(encoder, labelled, layout, tally):
            parts["encoder"].append(embed_batch(encoder, pixels))
            parts["untrained"].append(embed_batch(untrained, pixels))
            parts["pixels"].append(_thumbnails(encoder, pixels))
        encoder._preprocessing.require_scale(tally.ranges, source.name)
        report(labelled, tally)
        examples = [
            Example(str(labels[row]), image_id, groups[row], (source.name, row), digest)
            for row, image_id, digest in zip(
                tally.rows, tally.ids(labelled), tally.digests, strict=True
            )
        ]
        return cls(examples, {name: np.concatenate(part) for name, part in parts.items()})


def _thumbnails(encoder: Encoder, pixels: Pixels) -> Embeddings:
    images = encoder._scaling.to_unit(torch.from_numpy(pixels))
    _, channels, size, _ = images.shape
    side = min(size, _LARGEST_PIXEL_BASELINE, int((_MOST_PIXEL_VALUES / channels) ** 0.5))
    small = functional.interpolate(images, side, mode="bilinear", antialias=True)
    return small.flatten(1).cpu().numpy()
