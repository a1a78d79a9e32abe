"""Seeded choices of rows, class by class."""

import numpy as np
from numpy.typing import NDArray

Labels = NDArray[np.intp]
Rows = NDArray[np.intp]


def hold_out(labels: Labels, share: float, seed: int) -> tuple[Rows, Rows]:
    """Return the rows kept and those held out. Each class keeps at least one."""
    held = np.zeros(len(labels), dtype=bool)
    for rows in _shuffled_classes(labels, seed):
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return np.flatnonzero(~held), np.flatnonzero(held)


def per_class(labels: Labels, count: int, seed: int) -> Rows:
    """Return `count` rows of each class, or all the rows of a smaller one."""
    return np.concatenate([rows[:count] for rows in _shuffled_classes(labels, seed)])


def _shuffled_classes(labels: Labels, seed: int) -> list[Rows]:
    rng = np.random.default_rng(seed)
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
