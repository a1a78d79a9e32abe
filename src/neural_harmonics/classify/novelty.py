"""How unusual an image is, among its own set or beside the images that a classifier knows.

Features are compared by their angles. A network answers a blank frame only faintly, so by plain
distance it would lie in the middle of everything.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Indices, Mask, Matrix, as_float32, slices
from neural_harmonics.spectral.neighbours import NeighbourIndex, nearest_others, search_axes

UNUSUAL = 0.95

# Stored classifiers hold spacings and scores for this many neighbours, so it cannot change.
_NEIGHBOURS = 5
_MOST_KEPT = 2048
# With fewer, a handful of strangers in a set would vouch for each other.
_NEIGHBOURS_IN_A_SET = 8
# Up to this many images, and this share of a set, may be one oddity over again. They are so if
# they are nearer than the last share of the distance to the next image.
_MOST_REPEATS, _SHARE_OF_REPEATS, _NEARNESS_OF_REPEATS = 12, 1 / 12, 0.4
# A deviation in one measure of the pixels counts as this share of the distance between neighbours.
_WEIGHT_OF_PIXELS, _LEAST_DEVIATION = 0.2, 0.01
_ROWS_AT_ONCE = 512


def outliers_among(
    features: Floats, thumbnails: NDArray[Any], rows: Indices
) -> tuple[Matrix, Indices]:
    """Score two or more `rows` against each other, and give the rows of each one's neighbours.

    The pixels count too, since a network is trained to overlook brightness and contrast.
    """
    points = normalize(features[rows], copy=False)
    sample = points[:: 1 + len(points) // _ROWS_AT_ONCE]
    spacing = np.median(spacings_of(nearest_others(sample, _NEIGHBOURS_IN_A_SET)[0]))
    looks = np.vstack([_looks(thumbnails[rows[part]]) for part in slices(len(rows), _ROWS_AT_ONCE)])
    low, high = np.percentile(looks, [10, 90], axis=0)
    # Those percentiles of a normal distribution are 2.56 deviations apart.
    looks *= _WEIGHT_OF_PIXELS * spacing / np.maximum((high - low) / 2.56, _LEAST_DEVIATION)
    spare = min(_MOST_REPEATS, int(_SHARE_OF_REPEATS * len(rows)))
    distances, nearest = _neighbours(np.hstack([points, looks]), _NEIGHBOURS_IN_A_SET + spare)
    count = nearest.shape[1] - spare
    repeats = (distances[:, :spare] < _NEARNESS_OF_REPEATS * distances[:, [spare]]).sum(1)
    beyond = repeats[:, None] + np.arange(count)
    scores = outlier_scores(
        np.take_along_axis(distances, beyond, 1),
        np.take_along_axis(nearest, beyond, 1),
        spacings_of(distances[:, :count]),
    )
    return scores, rows[nearest[:, :count]]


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
        points = normalize(features[rows])
        centre = points.mean(0)
        spread = np.full_like(centre, (points - centre).std() + 1e-12)
        reference = ((points - centre) / spread).astype(np.float16)
        distances, nearest = nearest_others(reference.astype(np.float64), _NEIGHBOURS)
        spacings = spacings_of(distances)
        scores = np.sort(outlier_scores(distances, nearest, spacings))
        return cls(centre, spread, reference, spacings, scores, is_by_angle=True)

    def __call__(self, features: Floats) -> Matrix:
        """Return, for each image, the share of the reference images that are less unusual."""
        index = NeighbourIndex(self.reference.astype(np.float64))
        count = min(_NEIGHBOURS, len(self.reference) - 1)
        points = normalize(features) if self.is_by_angle else features
        distances, nearest = index.nearest((points - self.centre) / self.spread, count)
        scores = outlier_scores(distances, nearest, self.spacings)
        return np.searchsorted(self.scores, scores) / len(self.scores)


def _looks(thumbnails: NDArray[Any]) -> Floats:
    """Each image's brightness, tint, variety of colour, contrast, and mean and median roughness."""
    images = as_float32(thumbnails)
    grey = images.mean(1)
    colours = images - grey[:, None]
    steps = sum(np.abs(grey - np.roll(grey, 1, axis)) for axis in (1, 2))
    strengths = [grey.std((1, 2)), np.mean(steps, (1, 2)), np.median(steps, (1, 2))]
    tones = grey.mean((1, 2)), colours.mean((2, 3)), colours.std((2, 3)).mean(1)
    return np.column_stack([*tones, *np.log(np.stack(strengths) + 1e-3)])


def _neighbours(points: Floats, count: int) -> tuple[Matrix, Indices]:
    points -= points.mean(0)
    if (axes := search_axes(points)) is None:
        return nearest_others(points, count)
    rows = nearest_others(points @ axes, count)[1]
    # What makes an image unusual often lies outside the leading components.
    distances = np.vstack(
        [
            np.linalg.norm(points[rows[part]] - points[part, None], axis=2)
            for part in slices(len(rows), _ROWS_AT_ONCE)
        ]
    )
    order = distances.argsort(1)
    return np.take_along_axis(distances, order, 1), np.take_along_axis(rows, order, 1)
