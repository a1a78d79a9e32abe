"""Labelled images, cached for probes that pass over them many times."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from neural_harmonics.array_types import Floats, slices
from neural_harmonics.classify.splits import Labels, Rows
from neural_harmonics.classify.task import Task, examples_of, labelled_part, make_task
from neural_harmonics.data.cache import CachedImages, ImageCache
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.hardware import tuned_for_throughput
from neural_harmonics.models.encoder import Encoder

# Large images are tested on the middle 224 of 256 pixels, and small ones whole.
_LARGEST_TESTED_WHOLE, _MARGIN = 64, 256 / 224
_BATCH = 256


@dataclass(frozen=True)
class LabelledImages:
    """Rows count through the training source, and then through any test source."""

    parts: list[CachedImages]
    task: Task
    size: int

    @classmethod
    def prepare(
        cls, extractor: FeatureExtractor, training: Source, testing: Source | None, seed: int
    ) -> Self:
        spec, size = extractor.spec, extractor.spec.size
        stored = replace(spec, size=round(size * _MARGIN)) if size > _LARGEST_TESTED_WHOLE else spec
        parts, examples = [], []
        for source in filter(None, (training, testing)):
            labelled = labelled_part(source)
            parts.append(decoded := ImageCache(labelled).decode(stored))
            extractor.check(labelled, decoded.index)
            examples.append(examples_of(labelled, decoded.index))
        task = make_task(examples[0], examples[1] if testing else None, seed)
        if not len(task.test):
            raise HarmonicsError(
                "Each class has one image or one group, so none is left to test on. "
                "Label more, or pass --test."
            )
        return cls(parts, task, size)

    def batches(self, rows: Rows, batch_size: int) -> Iterator[tuple[Pixels, Labels]]:
        """Yield stored pixels and labels. The `rows` are all for training, or all for testing."""
        first = len(self.parts[0].pixels)
        part, offset = (self.parts[0], 0) if rows[0] < first else (self.parts[1], first)
        for batch in slices(len(rows), batch_size):
            yield part.pixels[rows[batch] - offset], self.task.labels[rows[batch]]

    def features(self, encoder: Encoder, rows: Rows) -> Floats:
        """Return the backbone's features of the middle of each image."""
        extractor = encoder.extractor()
        with tuned_for_throughput(encoder.device):
            batches = (self.centres(pixels) for pixels, _ in self.batches(rows, _BATCH))
            return np.concatenate([extractor.embed_batch(pixels) for pixels in batches])

    def centres(self, pixels: Pixels) -> Pixels:
        start = (pixels.shape[1] - self.size) // 2
        return pixels[:, start : start + self.size, start : start + self.size]
