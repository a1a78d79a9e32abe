"""95% intervals for a mean over images, where the images of one group may all err alike."""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, stdtrit

from neural_harmonics.array_types import Floats, Indices, Mask, Matrix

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
    """Return the standard error of the mean of `values`, by leaving out each group in turn.

    A large group pulls the mean towards itself, and this jackknife still sees how far off it is.
    """
    if (count := len(np.unique(groups))) < 2:
        return np.inf
    shifts = np.bincount(groups, values - values.mean()) / (len(values) - np.bincount(groups))
    return float(np.sqrt(np.square(shifts).sum() * (count - 1) / count))


def share_interval(hits: Matrix, groups: Indices) -> Interval:
    """Clopper and Pearson's interval, for as many independent images as the groups are worth.

    Unlike a bootstrap, it is not a point when all are right.
    """
    return binomial_interval(float(hits.mean()), effective_trials(hits, groups))


def effective_trials(hits: Matrix, groups: Indices) -> float:
    """How many independent images would fix the share as well, by Korn and Graubard's method."""
    share, error, fewest = hits.mean(), standard_error(hits, groups), effective_groups(groups)
    if error <= 1e-12:  # A few groups that happen to agree are no proof that the next will.
        return fewest
    shrinkage = (_quantile(len(hits)) / _quantile(fewest)) ** 2
    return float(np.clip(share * (1 - share) / error**2 * shrinkage, fewest, len(hits)))


def effective_groups(groups: Indices) -> float:
    """Kish's count, which is the number of groups if they are even, and 1 if one has all."""
    return float(len(groups) ** 2 / np.square(np.bincount(groups)).sum())


def binomial_interval(share: float, trials: float) -> Interval:
    right, wrong = share * trials, (1 - share) * trials
    low = betaincinv(right, wrong + 1, _TAIL) if right > 0 else 0
    high = betaincinv(right + 1, wrong, 1 - _TAIL) if wrong > 0 else 1
    return Interval(share, float(low), float(high))


def order_interval(rank: float, count: int) -> Interval:
    """The share of a distribution that lies above the `rank`-th highest of `count` draws."""
    low, high = (float(betaincinv(rank, count + 1 - rank, tail)) for tail in (_TAIL, 1 - _TAIL))
    return Interval(rank / (count + 1), low, high)


def auc_interval(scores: Floats, is_positive: Mask, groups: Indices) -> Interval:
    """DeLong's variance, by groups, in an interval that is not a point when the sides are apart."""
    variance, fewest, sides = 0.0, np.inf, (~is_positive, is_positive)
    for side in sides:
        others = np.sort(scores[~side])
        below = sum(np.searchsorted(others, scores[side], end) for end in ("left", "right"))
        wins = np.divide(below, 2 * len(others))
        variance += standard_error(wins, groups[side]) ** 2
        fewest = min(fewest, effective_groups(groups[side]))
    auc, pairs = float(wins.mean()), int(is_positive.sum()) * len(others)
    trials = (
        auc * (1 - auc) / variance * (_quantile(pairs) / _quantile(fewest)) ** 2 if variance else 0
    )
    return binomial_interval(auc, float(np.clip(trials, fewest, pairs)))


def mean_interval(values: Matrix, groups: Indices) -> Interval:
    """Return Student's interval. If there is only one group, each image counts as its own."""
    if len(np.unique(groups)) < 2:
        groups = np.arange(len(values))
    mean, reach = float(values.mean()), 0.0
    if len(values) > 1:
        reach = _quantile(effective_groups(groups)) * standard_error(values, groups)
    return Interval(mean, mean - reach, mean + reach)


def lead_interval(ours: Matrix, theirs: Matrix, groups: Indices) -> Interval:
    """The interval for the difference of two shares on the same images.

    As Bonett and Price advise, one image is added on each side, so that few are never decisive.
    """
    padded = np.append(ours - theirs, [-1, 1])
    found = mean_interval(padded, np.append(groups, groups.max() + np.array([1, 2])))
    lead = float((ours - theirs).mean())
    return Interval(lead, max(-1, min(lead, found.low)), min(1, max(lead, found.high)))


def lead_between(ours: float, theirs: float, count: int) -> Interval:
    """Estimate `lead_interval` from only the two shares of `count` images that were right.

    It takes their mistakes to be unrelated. Related ones would give a narrower interval.
    """
    losses = round(count * theirs * (1 - ours))
    wins = max(0, losses + round(count * (ours - theirs)))
    rows = np.arange(max(count, wins + losses))
    only_ours, only_theirs = rows < wins, rows >= len(rows) - losses
    return lead_interval(only_ours.astype(float), only_theirs.astype(float), rows)


def _quantile(count: float) -> float:
    return float(stdtrit(max(count - 1, 1), 1 - _TAIL))
