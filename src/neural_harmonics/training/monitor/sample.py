"""The fixed images, and views of them, on which a run is watched."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.augment.views import Views
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.evaluation.splits import Labels, Rows
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.config.resolved import ResolvedConfig

_SAMPLE_STREAM = 2
_FEWEST_IMAGES, _MOST_IMAGES = 256, 1024
_FEWEST_LABELS = 20


@dataclass(frozen=True)
class Sample:
    """Training images that are drawn, with their views, from a generator of their own.

    Attributes:
        images: Shape (3, n, C, size, size), on the CPU: each image whole, then two views of it.
    """

    images: Tensor
    ids: list[str]
    labels: list[str | None]

    @classmethod
    def draw(
        cls, encoder: Encoder, cached: CachedImages, make_views: Views, config: ResolvedConfig
    ) -> Self:
        rng, labels = np.random.default_rng([config.seed, _SAMPLE_STREAM]), _labels_of(cached)
        # Tied to the size of a step, so that a check costs a few steps whatever the network.
        count = min(max(2 * config.views * config.batch_size, _FEWEST_IMAGES), _MOST_IMAGES)
        order = rng.permutation(len(labels))
        scarce = order[[labels[row] is not None for row in order]][: count // 2]
        rows = np.concatenate([scarce, order[~np.isin(order, scarce)]])[:count]

        parts, ids = [], cached.ids
        for part in np.array_split(rows, -(-len(rows) // config.batch_size)):
            images = encoder.to_unit(torch.from_numpy(cached.pixels[part]))
            views = make_views(images, 2, config.image_size, rng)
            parts.append(torch.cat([encoder.resize(images)[None], views]).half().cpu())
        return cls(torch.cat(parts, 1), [ids[row] for row in rows], [labels[row] for row in rows])

    def classes(self) -> tuple[Rows, Labels]:
        """The rows of the classes that occur twice, numbered. There are none if they are few."""
        counts = Counter(filter(None, self.labels))
        names = {name: i for i, name in enumerate(sorted(n for n in counts if counts[n] > 1))}
        pairs = [(row, names[name]) for row, name in enumerate(self.labels) if name in names]
        enough = len(names) > 1 and len(pairs) >= _FEWEST_LABELS
        rows, classes = np.array(pairs if enough else [], np.intp).reshape(-1, 2).T
        return rows, classes


def _labels_of(cached: CachedImages) -> list[str | None]:
    """Training needs no labels, so those that cannot be read are only warned of."""
    try:
        by_row = cached.source.labels()
    except ValueError as error:
        logger.warning(f"The run is watched without labels. {error}")
        return [None] * len(cached.pixels)
    return [by_row[row] or None for row in cached.index.rows]
