"""What the unlabelled images add to an accuracy that comes from cross-validating a few labels.

The constants were set by simulation, on eight tasks that run from easy ones to random labels.
"""

from dataclasses import replace
from operator import attrgetter

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from neural_harmonics.array_types import Floats, Mask, Matrix, slices
from neural_harmonics.classify.layer import Answers
from neural_harmonics.classify.splits import Labels
from neural_harmonics.metrics.intervals import (
    Interval,
    binomial_interval,
    effective_trials,
    share_interval,
)

# The most that the log-odds of being right rise for each deviation of the margin.
_SLOPE = 3.5
# This many chosen labels tell as much about the accuracy as one random label.
_DESIGN_EFFECT = 1.6
# With no unlabelled images to correct by, the interval allows for odds that are this much higher.
_ODDS_FOR_CHOICE = 2
_ROWS_AT_ONCE = 1024


def steadied(accuracy: Interval, confidence: float) -> Interval:
    """Move the interval half of the way to the classifier's mean `confidence`, at the same width.

    The folds share their labels, so a cross-validated score varies more than a test set's would.
    The calibrated confidence varies less. The score itself stays inside the interval.
    """
    value, low, high = accuracy.value, accuracy.low, accuracy.high
    reach = max(-low, value - high), min(1 - high, value - low)
    shift = float(np.clip((confidence - value) / 2, *reach))
    return Interval(value, low + shift, high + shift)


def margins_of(points: Floats, answers: Answers, groups: Labels, decided: Answers) -> Matrix:
    """How much nearer each image is to a label that agrees with its prediction than to any other.

    `points` are unit vectors and `decided` their predictions, with the labelled images first. Those
    are held out, so they do not count the labels of their own group.
    """
    count, margins = len(answers), np.empty(len(points))
    codes = np.unique(np.concatenate([answers, decided]), axis=0, return_inverse=True)[1]
    owners = np.append(groups, np.full(len(points) - count, -1))
    for part in slices(len(points), _ROWS_AT_ONCE):
        cosines = np.where(owners[part, None] == groups, -1, points[part] @ points[:count].T)
        agrees = codes[count:][part, None] == codes[:count]
        margins[part] = cosines.max(1, where=agrees, initial=-1)
        margins[part] -= cosines.max(1, where=~agrees, initial=-1)
    return margins


def allowing_for_choice(
    hits: Matrix, groups: Labels, is_chosen: Mask, margins: Matrix | None, chance: float
) -> Interval:
    """The accuracy on all the images, from labels of which some were not drawn at random.

    `margins` are those of the labelled images and then of the others, and `chance` is the accuracy
    of guessing. If the random labels alone give a narrower interval, that one is returned.
    """
    worth = effective_trials(hits, groups) / (1 + (_DESIGN_EFFECT - 1) * is_chosen.mean())
    if margins is None:
        found = binomial_interval(float(hits.mean()), worth)
        odds = _ODDS_FOR_CHOICE * found.high
        found = replace(found, high=odds / (odds + 1 - found.high))
    else:
        found = binomial_interval(_at_other_margins(hits, margins, chance), worth)
    return min(found, of_random_labels(hits, groups, is_chosen) or found, key=attrgetter("width"))


def of_random_labels(hits: Matrix, groups: Labels, is_chosen: Mask) -> Interval | None:
    return None if is_chosen.all() else share_interval(hits[~is_chosen], groups[~is_chosen])


def _at_other_margins(hits: Matrix, margins: Matrix, chance: float) -> float:
    """Fit a logistic curve to the hits, and average it over the unlabelled images' margins.

    A chosen label stands for a region that no other covers, so once it is held out its margin is
    unusually low. Only the curve's level is fitted. Its slope shrinks with the skill that the hits
    show, so labels that mean nothing gain little.
    """
    own, others = np.split(margins, [len(hits)])
    share = (hits.sum() + 0.25) / (len(hits) + 0.5)  # No curve is certain everywhere.
    if share <= chance or not others.std():
        return float(hits.mean())
    skill = (share - chance) / (1 - chance)
    own, others = (_SLOPE * skill * x / others.std() for x in (own, others))
    bound = np.abs(own).max() + 50
    level = brentq(lambda level: expit(level + own).mean() - skill, -bound, bound)
    gain = (1 - chance) * (expit(level + others).mean() - skill)
    return float(np.clip(hits.mean() + gain, 0, 1))
