"""LiDAR: the rank of what tells images apart, measured against how much their views vary."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.stats import entropy

from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.metrics.cloud import (
    checked_array,
    largest_value,
    require_narrow,
    row_slices,
)


def lidar(views: ArrayLike, *, ridge: float = 1e-4) -> float:
    """The effective rank of S_w^(−1/2) S_b S_w^(−1/2).

    S_b is the covariance of the images' means, and S_w that of views about their image's mean.

    Args:
        views: Shape (a, B, d): a ≥ 2 views of each of B ≥ 2 images.
        ridge: This share of the mean variance is added to the diagonal of S_w.
    """
    images = checked_array(views, "views", "images", "columns").swapaxes(0, 1)
    count, each, width = images.shape
    require(min(count, each) > 1, "The views and images", (each, count), "2 or more each")
    require(0 < ridge < math.inf, "ridge", ridge, "above 0")
    require_narrow(width)
    unit = largest_value(images) or 1.0
    origin = np.divide(images[0], unit, dtype=np.float64).mean(0)
    total, (between, within) = np.zeros(width), np.zeros((2, width, width))
    for rows in row_slices(images):
        block = np.divide(images[rows], unit, dtype=np.float64)
        means = block.mean(1)
        deviations = (block - means[:, None]).reshape(-1, width)
        means -= origin
        total += means.sum(0)
        between += means.T @ means
        within += deviations.T @ deviations
    between = (between - np.outer(total, total) / count) / (count - 1)
    within /= count * (each - 1)
    if between.trace() < 1e-26:
        raise HarmonicsError("Every image has the same mean, so LiDAR has no value.")
    within += ridge * (between + within).trace() / width * np.eye(width)
    return math.exp(entropy(linalg.eigvalsh(between, within).clip(0)))
