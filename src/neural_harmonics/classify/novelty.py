"""How unusual an image is, among its own set or beside the images that a classifier knows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats, Indices, Matrix
from neural_harmonics.classify.linear import scaling
from neural_harmonics.spectral.neighbours import NeighbourIndex, nearest_others

UNUSUAL = 0.95

# Stored classifiers hold spacings and scores for this many neighbours, so it cannot change.
_NEIGHBOURS = 5
_MOST_KEPT = 2048


def spacings_of(distances: Matrix) -> Matrix:
    """Average each image's distances to its neighbours."""
    means = distances.mean(1)
    # Copies have no spacing, and would make all that is near them infinitely unusual.
    return np.maximum(means, 0.01 * means.mean() + 1e-12)


def outlier_scores(distances: Matrix, nearest: Indices, spacings: Matrix) -> Matrix:
    """Divide each image's distance to its neighbours by the root of their distance to theirs.

    Distance alone would pass a blank image as open sea, which lies in a tight cluster nearby. The
    plain ratio, as in the local outlier factor, would pass whatever lies near a loose cluster.
    """
    return distances.mean(1) / np.sqrt(spacings[nearest].mean(1))


@dataclass(frozen=True)
class Novelty:
    """Ranks a new image's outlier score among those of some reference images.

    Attributes:
        centre: The mean that standardises features.
        spread: The deviation that standardises them.
        reference: The standardised features of the reference images.
        spacings: The mean distance from each reference image to its neighbours.
        scores: The outlier scores of the reference images, in rising order.
    """

    centre: Floats
    spread: Floats
    reference: NDArray[np.float16]
    spacings: Matrix
    scores: Matrix

    @classmethod
    def fit(cls, features: Floats, seed: int) -> Self:
        """Take a random sample of these images as the reference."""
        rows = np.random.default_rng(seed).permutation(len(features))[:_MOST_KEPT]
        centre, spread = scaling(features[rows])
        reference = ((features[rows] - centre) / spread).astype(np.float16)
        distances, nearest = nearest_others(reference.astype(np.float64), _NEIGHBOURS)
        spacings = spacings_of(distances)
        scores = np.sort(outlier_scores(distances, nearest, spacings))
        return cls(centre, spread, reference, spacings, scores)

    def __call__(self, features: Floats) -> Matrix:
        """Return, for each image, the share of the reference images that are less unusual."""
        index = NeighbourIndex(self.reference.astype(np.float64))
        count = min(_NEIGHBOURS, len(self.reference) - 1)
        distances, nearest = index.nearest((features - self.centre) / self.spread, count)
        scores = outlier_scores(distances, nearest, self.spacings)
        return np.searchsorted(self.scores, scores) / len(self.scores)
