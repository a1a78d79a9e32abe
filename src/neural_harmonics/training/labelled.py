"""Labelled images, cached for probes that pass over them many times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.data.cache import Decoded, ImageCache
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.passes import report
from neural_harmonics.data.source import Source
from neural_harmonics.evaluation.splits import Labels, Rows
from neural_harmonics.evaluation.task import Task, make_task
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.features import examples_of, labelled_part

# Large images are tested on the middle 224 of 256 pixels, and small ones whole.
_LARGEST_TESTED_WHOLE, _MARGIN = 64, 256 / 224


@dataclass(frozen=True)
class LabelledImages:
    """Rows count through the training source, and then through any test source."""

    parts: list[Decoded]
    task: Task
    size: int

    @classmethod
    def prepare(
        cls, encoder: Encoder, layout: Layout, training: Source, testing: Source | None, seed: int
    ) -> Self:
        size = layout.size
        stored = (
            replace(layout, size=round(size * _MARGIN)) if size > _LARGEST_TESTED_WHOLE else layout
        )
        parts, examples = [], []
        for source in filter(None, (training, testing)):
            labelled = labelled_part(source)
            parts.append(decoded := ImageCache(labelled).decoded(stored))
            encoder._preprocessing.require_scale(decoded.tally.ranges, source.name)
            report(labelled, decoded.tally)
            examples.append(examples_of(labelled, decoded.tally))
        return cls(parts, make_task(examples[0], examples[1] if testing else None, seed), size)

    def batches(self, rows: Rows, batch_size: int) -> Iterator[tuple[Tensor, Labels]]:
        """Stored pixels and their labels. The `rows` are all for training, or all for testing."""
        first = len(self.parts[0].pixels)
        part, offset = (self.parts[0], 0) if rows[0] < first else (self.parts[1], first)
        for batch in np.split(rows, range(batch_size, len(rows), batch_size)):
            yield torch.from_numpy(part.pixels[batch - offset]), self.task.labels[batch]

    def centres(self, images: Tensor) -> Tensor:
        start = (images.shape[-1] - self.size) // 2
        return images[..., start : start + self.size, start : start + self.size]
