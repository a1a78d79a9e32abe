"""How unusual an image is beside the images that a classifier knows.

Features are compared by their angles. A network answers a blank frame only faintly, so by plain
distance it would lie in the middle of everything.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import (
    Floats,
    Indices,
    Mask,
    Matrix,
    as_float32,
    slices,
    unit_rows,
)

UNUSUAL = 0.95

# Stored classifiers hold spacings and scores for this many neighbours, so it cannot change.
_NEIGHBOURS = 5
_MOST_KEPT = 2048
# Rounding may swap two neighbours that are almost equally far.
_SPARE = 2
_ROWS_AT_ONCE = 512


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
        centre: What is taken from features, so that half precision holds the rest.
        spread: What they are then divided by.
        reference: The features of the reference images, after both.
        spacings: The mean distance from each reference image to its neighbours.
        scores: The outlier scores of the reference images, in rising order.
        is_by_angle: Features are first scaled to length 1. A file without it compares distances.
    """

    centre: Floats
    spread: Floats
    reference: NDArray[np.float16]
    spacings: Matrix
    scores: Matrix
    is_by_angle: bool | Mask = False

    @classmethod
    def fit(cls, features: Floats, seed: int) -> Self:
        """Take a random sample of these images as the reference."""
        rows = np.random.default_rng(seed).permutation(len(features))[:_MOST_KEPT]
        points = unit_rows(features[rows])
        centre = points.mean(0)
        spread = np.full_like(centre, (points - centre).std() + 1e-12)
        reference = ((points - centre) / spread).astype(np.float16)
        stored = as_float32(reference)
        # The nearest to each is itself, or a copy that can stand for it.
        distances, nearest = _nearest(stored, stored, min(_NEIGHBOURS + 1, len(stored)))
        distances, nearest = distances[:, 1:], nearest[:, 1:]
        spacings = spacings_of(distances)
        scores = np.sort(outlier_scores(distances, nearest, spacings))
        return cls(centre, spread, reference, spacings, scores, is_by_angle=True)

    @property
    def neighbours(self) -> int:
        return min(_NEIGHBOURS, len(self.reference) - 1)

    def __call__(self, features: Floats) -> Matrix:
        """Return, for each image, the share of the reference images that are less unusual."""
        reference, scores = as_float32(self.reference), np.empty(len(features))
        for part in slices(len(features), _ROWS_AT_ONCE):
            points = unit_rows(features[part]) if self.is_by_angle else features[part]
            found = _nearest((points - self.centre) / self.spread, reference, self.neighbours)
            scores[part] = outlier_scores(*found, self.spacings)
        return np.searchsorted(self.scores, scores) / len(self.scores)


def _nearest(queries: Floats, reference: Floats, count: int) -> tuple[Matrix, Indices]:
    """Return the distances to each query's nearest references, in order, and their rows.

    The references are few and centred, so one product ranks them sooner than an index is built.
    """
    ranking = queries @ reference.T
    ranking -= np.vecdot(reference, reference) / 2
    rows = np.empty((len(queries), min(count + _SPARE, len(reference))), np.intp)
    distances, precise = np.empty(rows.shape), queries.astype(np.float64)
    for place in range(rows.shape[1]):
        rows[:, place] = best = ranking.argmax(1)
        ranking[np.arange(len(best)), best] = -np.inf
        # The product has lost the digits of a small distance, so each is measured again.
        gaps = reference[best] - precise
        distances[:, place] = np.sqrt(np.vecdot(gaps, gaps))
    order = distances.argsort(1, kind="stable")[:, :count]
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
