"""95% intervals for a mean over images, where the images of one group may all err alike."""

from typing import TypedDict

import numpy as np
from scipy import stats

from neural_harmonics.array_types import Indices, Matrix

_TAIL = 0.025


class Interval(TypedDict):
    value: float
    low: float
    high: float


def standard_error(values: Matrix, groups: Indices) -> float:
    """Of the mean of `values`. It is what resampling whole groups would give, without the draws."""
    if (count := len(np.unique(groups))) < 2:
        return np.inf
    sums = np.bincount(groups, values - values.mean())
    return float(np.sqrt(np.square(sums).sum() * count / (count - 1)) / len(values))


def share_interval(hits: Matrix, groups: Indices) -> Interval:
    """Clopper and Pearson's, for the number of independent images that the groups are worth.

    This is Korn and Graubard's method. Unlike a bootstrap, it is not a point when all are right.
    """
    share, error = float(hits.mean()), standard_error(hits, groups)
    sizes = np.bincount(groups)
    fewest = sizes.sum() ** 2 / np.square(sizes).sum()
    # A few groups that happen to agree are no proof that the next will.
    worth = share * (1 - share) / error**2 * _shrinkage(groups) if error > 1e-12 else fewest
    return binomial_interval(share, float(np.clip(worth, fewest, len(hits))))


def binomial_interval(share: float, trials: float) -> Interval:
    right, wrong = share * trials, (1 - share) * trials
    low = stats.beta.ppf(_TAIL, right, wrong + 1) if right > 0 else 0
    high = stats.beta.ppf(1 - _TAIL, right + 1, wrong) if wrong > 0 else 1
    return {"value": share, "low": float(low), "high": float(high)}


def mean_interval(values: Matrix, groups: Indices) -> Interval:
    """Student's. With one group nothing is known of the spread, so each image stands alone."""
    if len(np.unique(groups)) < 2:
        groups = np.arange(len(values))
    mean, freedom = float(values.mean()), len(np.unique(groups)) - 1
    reach = (
        float(stats.t.ppf(1 - _TAIL, freedom) * standard_error(values, groups)) if freedom else 0
    )
    return {"value": mean, "low": mean - reach, "high": mean + reach}


def lead_interval(ours: Matrix, theirs: Matrix, groups: Indices) -> Interval:
    """Of the difference of two shares on the same images.

    As Agresti and Min advise, one image is added on each side, so that few are never decisive.
    """
    padded = np.append(ours - theirs, [-1, 1])
    found = mean_interval(padded, np.append(groups, groups.max() + np.array([1, 2])))
    lead = float((ours - theirs).mean())
    return {"value": lead, "low": min(lead, found["low"]), "high": max(lead, found["high"])}


def _shrinkage(groups: Indices) -> float:
    freedoms = [max(len(groups) - 1, 1), max(len(np.unique(groups)) - 1, 1)]
    by_images, by_groups = stats.t.ppf(1 - _TAIL, freedoms)
    return float(by_images / by_groups) ** 2
