"""Rank, coherence and their kin. Each function also takes a `Cloud`, to share its passes."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import entropy

from neural_harmonics.array_types import Matrix
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.metrics.cloud import Cloud


def effective_rank(x: ArrayLike | Cloud, *, centre: bool = False) -> float:
    """The exponential of the entropy of the singular values, also called RankMe.

    Example:
        >>> round(effective_rank(np.eye(5)), 6)
        5.0
    """
    return math.exp(entropy(_cloud(x).axes(centre).values))


def leverages(
    x: ArrayLike | Cloud, *, rank: int | None = None, tol: float | None = None, centre: bool = False
) -> Matrix:
    """For each row, ‖U[i, :r]‖², where U holds the left singular vectors. They sum to r.

    Args:
        x: Shape (n, d).
        rank: r. By default it is the effective rank, rounded.
        tol: Instead, r counts the singular values above this share of the largest. 0 cuts none.
        centre: Subtract the mean row first.
    """
    cloud = _cloud(x)
    values = cloud.axes(centre).values
    if tol is not None:
        require(rank is None, "rank", rank, "None when tol is given")
        require(0 <= tol < 1, "tol", tol, "0 or more, and below 1")
        rank = int((values > tol * values[0]).sum())
    elif rank is None:
        rank = round(effective_rank(cloud, centre=centre))
    is_valid = isinstance(rank, Integral) and 1 <= rank <= len(values)
    require(is_valid, "rank", rank, f"a whole number from 1 to {len(values)}, the rank of x")
    return cloud.leverages(rank, centre)


def coherence(
    x: ArrayLike | Cloud, *, rank: int | None = None, tol: float | None = None, centre: bool = False
) -> float:
    """The largest leverage over the mean one, from 1 to n/r. It takes what `leverages` takes.

    Example:
        >>> round(coherence(np.eye(12, 3)), 6)
        4.0
    """
    scores = leverages(x, rank=rank, tol=tol, centre=centre)
    return float(scores.max() / scores.mean())


def stable_rank(x: ArrayLike | Cloud, *, centre: bool = False) -> float:
    """The sum of the squared singular values over the largest of them, Σσ² / σ₁²."""
    values = _cloud(x).axes(centre).values
    return float(np.square(values / values[0]).sum())


def nesum(x: ArrayLike | Cloud) -> float:
    """The sum of the covariance's eigenvalues over the largest."""
    return stable_rank(x, centre=True)


def condition_number(x: ArrayLike | Cloud) -> float:
    """σ₁ over the smallest of the min(n, d) singular values, which is infinite if that is 0."""
    cloud = _cloud(x)
    values = cloud.axes(centre=False).values
    is_full = len(values) == min(cloud.rows, cloud.width)
    return float(values[0] / values[-1]) if is_full else math.inf


def alpha_req(x: ArrayLike | Cloud, *, first: int = 1, last: int = 100) -> float:
    """α in λₖ ∝ k^(−α), for the covariance's eigenvalues λ.

    The line is fitted from k = `first` to `last`, or to the last eigenvalue that is not 0.
    """
    require(1 <= first < last, "first", first, "1 or more, and below last")
    values = _cloud(x).axes(centre=True).values[first - 1 : last]
    if len(values) < 2:
        raise HarmonicsError(f"A slope needs two eigenvalues above 0, from number {first} on.")
    return -float(np.polyfit(np.log(first + np.arange(len(values))), 2 * np.log(values), 1)[0])


def self_cluster(x: ArrayLike | Cloud) -> float:
    """0 for directions spread at random, and 1 for rows on one line (Tsitsulin et al., 2023)."""
    cloud = _cloud(x)
    n, d = cloud.rows, cloud.width
    require(min(n, d) > 1, "The shape of x", (n, d), "at least (2, 2)")
    at_random = n + n * (n - 1) / d
    return (cloud.squared_cosines() - at_random) / (n**2 - at_random)


def _cloud(x: ArrayLike | Cloud) -> Cloud:
    return x if isinstance(x, Cloud) else Cloud(x)
