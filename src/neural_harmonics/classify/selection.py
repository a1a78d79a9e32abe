"""Choosing among several sets of features for the same images, with few labels or with none."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import sem
from sklearn.linear_model import Ridge

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.linear import standardised
from neural_harmonics.classify.splits import Labels, Rows, hold_out, per_class
from neural_harmonics.metrics.graphs import FEWEST_FOR_A_GRAPH, Reference, leakage
from neural_harmonics.metrics.intervals import standard_error

# To replace the first candidate, another must lower the leakage by this share, or raise the
# agreement by this many standard errors.
_LEAST_FALL, _LEAST_RISE = 0.05, 2
_DRAWS, _LABELS_PER_CLASS = 24, 10
# For each feature, once they are standardised.
_RIDGE_PENALTY = 0.3


class Labelled(NamedTuple):
    """The rows that have a label, with their classes and groups, both numbered."""

    rows: Rows
    classes: Labels
    groups: Labels


NO_LABELS = Labelled(*np.empty((3, 0), np.intp))


class Evidence(NamedTuple):
    """What is known of one candidate. A measure is None if there was too little to make it.

    Attributes:
        accuracy: Of a linear classifier, from a few labels a class, on the other labelled images.
        error: The standard error of that accuracy's lead over the first candidate's.
    """

    leakage: float | None
    accuracy: float | None
    error: float | None
    agreement: float | None


def select(
    candidates: Sequence[Floats],
    labelled: Labelled,
    seed: int,
    reference: Reference | None = None,
) -> tuple[int, list[Evidence]]:
    """Return the index of the best candidate, which is 0 unless another is shown to be better.

    This is the one-standard-error rule: the labels rule out what they can, and the graph of
    neighbours decides among the rest. So the more labels there are, the more they decide. The graph
    is judged by its agreement with the `reference`, or without one by its leakage.
    """
    unknown: list[float | None] = [None] * len(candidates)
    leakages = agreements = accuracies = errors = unknown
    merits, is_behind = np.zeros((2, len(candidates)))
    if len(candidates[0]) >= FEWEST_FOR_A_GRAPH:
        leakages = [leakage(features) for features in candidates]
        merits = -np.array(leakages, float)
        merits[0] *= 1 - _LEAST_FALL
    if reference:
        scores = np.stack([reference.scores(features) for features in candidates])
        agreements = scores.mean(1).tolist()
        merits = scores.mean(1) - _LEAST_RISE * sem(scores - scores[0], axis=1)
    hits, groups = _hits(candidates, labelled, seed)
    if len(np.unique(groups)) > 1:
        accuracies, best = hits.mean(1).tolist(), hits[hits.mean(1).argmax()]
        errors = [standard_error(own - hits[0], groups) for own in hits]
        is_behind[:] = [(best - own).mean() > standard_error(best - own, groups) for own in hits]

    def rank(index: int) -> tuple[float, float, bool, float]:
        return is_behind[index], -merits[index], index > 0, -(accuracies[index] or 0)

    evidence = [*map(Evidence, leakages, accuracies, errors, agreements)]
    return min(range(len(candidates)), key=rank), evidence


def _hits(candidates: Sequence[Floats], labelled: Labelled, seed: int) -> tuple[Matrix, Labels]:
    """How often each candidate classes each image rightly, and the groups of the images tested."""
    rows, classes, groups = labelled
    right, tested = np.zeros((len(candidates), len(rows))), np.zeros(len(rows))
    standard = [standardised(features)[rows] for features in candidates]
    for draw in range(seed, seed + _DRAWS) if len(rows) else ():
        kept, held = hold_out(classes, 0.5, draw, groups)
        if not len(held):
            continue
        kept = kept[per_class(classes[kept], _LABELS_PER_CLASS, draw)]
        targets = np.eye(classes.max() + 1, dtype=np.float32)[classes[kept]]
        for counts, features in zip(right, standard, strict=True):
            ridge = Ridge(_RIDGE_PENALTY * features.shape[1]).fit(features[kept], targets)
            counts[held] += ridge.predict(features[held]).argmax(1) == classes[held]
        tested[held] += 1
    return right[:, tested > 0] / tested[tested > 0], groups[tested > 0]
