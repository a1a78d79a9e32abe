"""95% intervals for a mean over images, where the images of one group may all err alike."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from neural_harmonics.array_types import Indices, Matrix

_TAIL = 0.025


@dataclass(frozen=True)
class Interval:
    """A measured figure, with its 95% interval.

    Attributes:
        value: The estimate. An accuracy is a fraction.
        low: The lower end of the interval.
        high: Its upper end.
    """

    value: float
    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low

    @property
    def margin(self) -> float:
        """How far the interval reaches from the value towards zero."""
        return self.value - self.low if self.value > 0 else self.high - self.value


def standard_error(values: Matrix, groups: Indices) -> float:
    """Return the standard error of the mean of `values`, as if whole groups were resampled."""
    if (count := len(np.unique(groups))) < 2:
        return np.inf
    sums = np.bincount(groups, values - values.mean())
    return float(np.sqrt(np.square(sums).sum() * count / (count - 1)) / len(values))


def share_interval(hits: Matrix, groups: Indices) -> Interval:
    """Clopper and Pearson's interval, for as many independent images as the groups are worth.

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
    return Interval(share, float(low), float(high))


def mean_interval(values: Matrix, groups: Indices) -> Interval:
    """Return Student's interval. If there is only one group, each image counts as its own."""
    if len(np.unique(groups)) < 2:
        groups = np.arange(len(values))
    mean, freedom = float(values.mean()), len(np.unique(groups)) - 1
    if not freedom:
        return Interval(mean, mean, mean)
    reach = float(stats.t.ppf(1 - _TAIL, freedom) * standard_error(values, groups))
    return Interval(mean, mean - reach, mean + reach)


def lead_interval(ours: Matrix, theirs: Matrix, groups: Indices) -> Interval:
    """The interval for the difference of two shares on the same images.

    As Bonett and Price advise, one image is added on each side, so that few are never decisive.
    """
    padded = np.append(ours - theirs, [-1, 1])
    found = mean_interval(padded, np.append(groups, groups.max() + np.array([1, 2])))
    lead = float((ours - theirs).mean())
    return Interval(lead, min(lead, found.low), max(lead, found.high))


def lead_between(ours: float, theirs: float, count: int) -> Interval:
    """Estimate `lead_interval` from only the two shares of `count` images that were right.

    It takes their mistakes to be unrelated. Related ones would give a narrower interval.
    """
    losses = round(count * theirs * (1 - ours))
    wins = max(0, losses + round(count * (ours - theirs)))
    rows = np.arange(max(count, wins + losses))
    only_ours, only_theirs = rows < wins, rows >= len(rows) - losses
    return lead_interval(only_ours.astype(float), only_theirs.astype(float), rows)


def _shrinkage(groups: Indices) -> float:
    freedoms = [max(len(groups) - 1, 1), max(len(np.unique(groups)) - 1, 1)]
    by_images, by_groups = stats.t.ppf(1 - _TAIL, freedoms)
    return float(by_images / by_groups) ** 2
