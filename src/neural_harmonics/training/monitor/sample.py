"""The fixed images, and views of them, on which a run is watched."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.splits import Labels, Rows
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.sources.base import Texts, labels_if_readable
from neural_harmonics.logs import silenced
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.timetable import Timetable

_SAMPLE_STREAM = 2
_FEWEST_IMAGES, _MOST_IMAGES = 256, 1024
# A check takes at most this share of a budget in minutes, unless that leaves it too few images.
_TIME_FOR_A_CHECK, _FEWEST_IN_HASTE = 0.02, 32
FEWEST_LABELS = 20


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
        cls,
        encoder: Encoder,
        cached: CachedImages,
        make_views: ViewMaker,
        config: ResolvedConfig,
        count: int,
    ) -> Self:
        rng = np.random.default_rng([config.seed, _SAMPLE_STREAM])
        by_row = labels_if_readable(cached.source)
        rows = draw_rows([by_row[row] for row in cached.index.rows], count, rng)
        return cls.of_rows(
            encoder, cached, rows, make_views, config.image_size, config.batch_size, rng
        )

    @classmethod
    def of_rows(
        cls,
        encoder: Encoder,
        cached: CachedImages,
        rows: Rows,
        make_views: ViewMaker,
        size: int,
        batch_size: int,
        rng: np.random.Generator,
    ) -> Self:
        parts, ids = [], cached.ids
        for part in np.array_split(rows, math.ceil(len(rows) / batch_size)):
            images = encoder.to_unit(torch.from_numpy(cached.pixels[part]))
            whole = functional.interpolate(images, size, mode="bilinear", antialias=True)
            parts.append(torch.cat([whole[None], make_views(images, 2, size, rng)]).half().cpu())
        with silenced():  # Whoever drew the rows has warned of labels that cannot be read.
            by_row = labels_if_readable(cached.source)
        labels = [by_row[cached.index.rows[row]] for row in rows]
        return cls(torch.cat(parts, 1), [ids[row] for row in rows], labels)


def sample_size(config: ResolvedConfig, timetable: Timetable) -> int:
    """The sample grows with a step, so that a check costs a few steps whatever the network."""
    usual = min(max(2 * config.views * config.batch_size, _FEWEST_IMAGES), _MOST_IMAGES)
    return int(min(usual, max(timetable.images(_TIME_FOR_A_CHECK) / 3, _FEWEST_IN_HASTE)))


def draw_rows(labels: Texts, count: int, rng: np.random.Generator) -> Rows:
    """Draw rows at random. Labelled ones may be scarce, so up to half are taken from those."""
    order = rng.permutation(len(labels))
    scarce = order[[labels[row] is not None for row in order]][: count // 2]
    return np.concatenate([scarce, order[~np.isin(order, scarce)]])[:count]


def usable_classes(labels: Texts) -> tuple[Rows, Labels]:
    """Return the rows whose class occurs twice or more, and their classes, or none if too few."""
    counts = Counter(filter(None, labels))
    names = {name: i for i, name in enumerate(sorted(n for n in counts if counts[n] > 1))}
    pairs = [(row, names[name]) for row, name in enumerate(labels) if name in names]
    enough = len(names) > 1 and len(pairs) >= FEWEST_LABELS
    rows, classes = np.array(pairs if enough else [], np.intp).reshape(-1, 2).T
    return rows, classes
