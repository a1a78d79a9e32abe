"""The part of a detector that is not its encoder: good patches, and a threshold."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats, Mask, Matrix, as_float32, unit_rows
from neural_harmonics.classify.stored import NORMAL, Stored
from neural_harmonics.data.fingerprint import Fingerprint

Halves = NDArray[np.float16]

# Searching more than this would take as long as the network does.
MOST_PATCHES = 4096
# Stored thresholds are for a score from this share of an image's patches, so it cannot change.
_WORST_SHARE = 0.01


@dataclass(frozen=True)
class Bank:
    """An image is anomalous if its score is above the `threshold`.

    Attributes:
        patches: A sample of the good images' patches, each of length 1.
        held_out: Each good image's score against the patches of the others, in rising order.
    """

    patches: Halves
    held_out: Floats
    threshold: float

    @cached_property
    def reference(self) -> Floats:
        return as_float32(self.patches)

    def distances(self, grid: Floats) -> Floats:
        return distances_to(self.reference, grid)

    def novelties(self, scores: Floats) -> Matrix:
        """The share of the good images that are less unusual."""
        return np.searchsorted(self.held_out, scores) / len(self.held_out)

    def flags(self, scores: Floats) -> Mask:
        return scores > np.float32(self.threshold)

    def stored(self, fingerprint: Fingerprint) -> Stored:
        header = {"target": NORMAL, "threshold": self.threshold}
        return Stored(header, {"patches": self.patches, "held_out": self.held_out}, fingerprint)

    @classmethod
    def of(cls, stored: Stored) -> Self:
        return cls(stored.arrays["patches"], stored.arrays["held_out"], stored.header["threshold"])


def directions(grids: Floats) -> Floats:
    """Scale the features of each patch to length 1."""
    return unit_rows(grids.reshape(-1, grids.shape[-1])).reshape(grids.shape)


def distances_to(reference: Floats, grid: Floats) -> Floats:
    """For each patch of one image (side, side, d), 1 minus the cosine to its nearest reference."""
    cosines = directions(grid.reshape(-1, grid.shape[-1])) @ reference.T
    return np.maximum(1 - cosines.max(1), 0).reshape(grid.shape[:2])


def worst_count(side: int) -> int:
    return math.ceil(_WORST_SHARE * side**2)


def scores_of(distances: Floats) -> Floats:
    """From maps (N, side, side) to the mean of each image's most distant patches."""
    ordered = np.sort(distances.reshape(len(distances), -1))
    return ordered[:, -worst_count(distances.shape[1]) :].mean(1)
