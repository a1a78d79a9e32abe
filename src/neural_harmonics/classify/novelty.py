"""How unlike a run's own images an image is."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats, Indices, Matrix
from neural_harmonics.classify.linear import scaling
from neural_harmonics.spectral.neighbours import NeighbourIndex

UNUSUAL = 0.95

_MOST_KEPT, _NEIGHBOURS = 2048, 5


@dataclass(frozen=True)
class Novelty:
    """An image's distance to its neighbours, over the root of their distance to theirs.

    Distance alone would pass a blank image as open sea, which lies in a tight cluster nearby. The
    plain ratio, as in the local outlier factor, would pass whatever lies near a loose cluster.

    Attributes:
        centre: With `spread`, what standardises features.
        reference: The standardised features of some of the run's images.
        spacings: The mean distance from each of them to its neighbours.
        scores: Theirs, sorted.
    """

    centre: Floats
    spread: Floats
    reference: NDArray[Any]
    spacings: Matrix
    scores: Matrix

    @classmethod
    def fit(cls, features: Floats, seed: int) -> Self:
        rows = np.random.default_rng(seed).permutation(len(features))[:_MOST_KEPT]
        centre, spread = scaling(features[rows])
        reference = ((features[rows] - centre) / spread).astype(np.float16)
        distances, nearest = _neighbours(reference, reference, skip=1)
        # Copies have no spacing, and would make all that is near them infinitely unusual.
        spacings = np.maximum(distances, 0.01 * distances.mean() + 1e-12)
        scores = np.sort(distances / np.sqrt(spacings[nearest].mean(1)))
        return cls(centre, spread, reference, spacings, scores)

    def __call__(self, features: Floats) -> Matrix:
        """The share of the run's own images that are less unusual."""
        distances, nearest = _neighbours(
            self.reference, (features - self.centre) / self.spread, skip=0
        )
        scores = distances / np.sqrt(self.spacings[nearest].mean(1))
        return np.searchsorted(self.scores, scores) / len(self.scores)


def _neighbours(
    reference: NDArray[Any], queries: NDArray[Any], skip: int
) -> tuple[Matrix, Indices]:
    count = min(_NEIGHBOURS, len(reference) - 1) + skip
    index = NeighbourIndex(reference.astype(np.float64))
    distances, rows = index.nearest(queries.astype(np.float64), count)
    return distances[:, skip:].mean(1), rows[:, skip:]
