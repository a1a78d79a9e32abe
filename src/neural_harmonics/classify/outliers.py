"""How unusual each image is among its own set, by the score that `novelty` defines."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Indices, Matrix, as_float32, slices
from neural_harmonics.classify.novelty import outlier_scores, spacings_of
from neural_harmonics.spectral.neighbours import nearest_others, search_axes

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
