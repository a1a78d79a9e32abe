"""Fitting a detector to good images, with a threshold that holds its false alarms to a rate."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtri

from neural_harmonics.array_types import Floats, Indices, as_float32
from neural_harmonics.classify.bank import MOST_PATCHES, Bank, Halves, distances_to, scores_of
from neural_harmonics.classify.splits import Labels
from neural_harmonics.metrics.intervals import Interval, order_interval
from neural_harmonics.threads import in_threads

# Iglewicz and Hoaglin's bar for an outlier, in robust standard deviations.
_SUSPECT = 3.5
_FEWEST_TO_SUSPECT = 10
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Calibrated:
    """`distances` has a map for each good image, from the patches of the other groups alone."""

    bank: Bank
    distances: Floats
    false_alarms: Interval

    @classmethod
    def of(cls, grids: Halves, groups: Labels, rate: float, seed: int) -> Self:
        """`grids` (N, side, side, d) holds patches of length 1, from two groups or more."""
        images, places = _sample(groups, grids.shape[1] ** 2, seed)
        patches = grids.reshape(len(grids), -1, grids.shape[-1])[images, places]
        reference, owners = as_float32(patches), groups[images]

        def held_out(image: int) -> Floats:
            return distances_to(reference[owners != groups[image]], as_float32(grids[image]))

        distances = np.stack(in_threads(held_out, range(len(grids))))
        scores = scores_of(distances)
        threshold, false_alarms = threshold_for(scores, groups, rate)
        return cls(Bank(patches, np.sort(scores), threshold), distances, false_alarms)


def threshold_for(
    scores: Floats, groups: Labels, rate: float, is_between: bool = False
) -> tuple[float, Interval]:
    """Return the lowest threshold that keeps to the rate, or else the highest score, and its rate.

    This is conformal prediction by groups. Each group has one vote, which its images share, and the
    next group to come is counted as if it were flagged. A threshold that `is_between` two scores
    uses up the rate, where a whole score would leave some of it.
    """
    _, members, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(-scores, kind="stable")
    votes = 1 / sizes[members[order]]
    flagged = 1 + np.cumsum(votes) - votes
    if is_between:
        rank = float(np.clip(rate * (len(sizes) + 1), 1, flagged[-1]))
        return float(np.interp(rank, flagged, scores[order])), order_interval(rank, len(sizes))
    place = max(0, int(np.count_nonzero(flagged <= rate * (len(sizes) + 1) + _ROUNDING)) - 1)
    return float(scores[order[place]]), order_interval(float(flagged[place]), len(sizes))


def groups_needed(rate: float) -> int:
    return math.ceil(1 / rate - _ROUNDING) - 1


def suspects_among(scores: Floats) -> Indices:
    """The images that are far more unusual than the others are, the worst first."""
    logs = np.log(np.maximum(scores, 1e-6))  # Scores are skewed, and their logarithms hardly.
    spread = np.median(np.abs(logs - np.median(logs))) / ndtri(0.75)
    count = np.count_nonzero(logs > np.median(logs) + _SUSPECT * spread)
    return np.argsort(-scores, kind="stable")[: count * (len(scores) >= _FEWEST_TO_SUSPECT)]


def _sample(groups: Labels, patches: int, seed: int) -> tuple[Indices, Indices]:
    """Draw patches evenly from the groups.

    A greedy coreset keeps the odd patches, and those of any bad part, and detected no better.
    """
    rng, sizes = np.random.default_rng(seed), np.bincount(groups)[groups]
    turns = rng.permuted(np.tile(np.arange(patches), (len(groups), 1)), axis=1)
    times = (turns + rng.random(turns.shape)) * sizes[:, None]
    return np.divmod(np.argsort(times, axis=None)[:MOST_PATCHES], patches)
