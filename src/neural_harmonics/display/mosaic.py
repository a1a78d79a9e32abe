"""Laying images on a grid so that similar ones touch."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize

_MOST_ROWS, _ASPECT, _ROUNDS = 12, 2, 12


def arrange(features: NDArray[Any], points: NDArray[Any]) -> NDArray[np.intp]:
    """A grid of rows, first in the order of `points` (n, 2), then smoothed by their features.

    Each round blurs the grid less, and moves each image to the cell that suits it: linear
    assignment sorting.
    """
    height = min(_MOST_ROWS, max(1, math.isqrt(len(features) // _ASPECT)))
    count = height * height * _ASPECT
    directions = normalize(features[:count] - features.mean(0))
    columns = np.argsort(points[:count, 0]).reshape(-1, height)
    grid = np.take_along_axis(columns, np.argsort(-points[columns, 1]), 1).T
    for radius in np.geomspace(max(1, height / 3), 0.7, _ROUNDS):
        wanted = gaussian_filter(directions[grid], (radius, radius, 0)).reshape(count, -1)
        rows = linear_sum_assignment(normalize(wanted) @ directions.T, maximize=True)[1]
        grid = rows.reshape(grid.shape)
    return grid
