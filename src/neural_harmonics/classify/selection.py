"""Choosing among several sets of features for the same images, with few labels or with none."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.layer import Weights, logits_of, scaling, standardised
from neural_harmonics.classify.splits import Labels, Rows, assign_folds, hold_out, per_class
from neural_harmonics.metrics.graphs import FEWEST_FOR_A_GRAPH, Reference, leakage
from neural_harmonics.metrics.intervals import standard_error

# To replace the first candidate, another must lower the leakage by this share, or raise the
# agreement by this many standard errors.
_LEAST_FALL, _LEAST_RISE = 0.05, 2
# Beyond this share of labels, the tested ones speak for too few of the classes to show that a
# change is safe. It is also Good and Turing's estimate of the images whose class has no label.
_MOST_ALONE = 0.2
_DRAWS, _LABELS_PER_CLASS, _FOLDS = 24, 10, 5
# For each feature, once they are standardised.
_RIDGE_PENALTY = 0.3


class Labelled(NamedTuple):
    """The rows that have a label, with their classes and groups, both numbered.

    Attributes:
        alone: How many other labels are each the only one of their class, and so cannot be tested.
    """

    rows: Rows
    classes: Labels
    groups: Labels
    alone: int = 0


NO_LABELS = Labelled(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.intp))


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


class Selection(NamedTuple):
    """The index of the best candidate, which is 0 unless another is shown to be better.

    Attributes:
        without: For each labelled row, the choice that is made without the labels of its fold. Only
            that candidate may be scored on it.
        held_out: The accuracy of those choices on the labels that they were made without, and the
            standard error of its lead over the first candidate's.
    """

    choice: int
    evidence: list[Evidence]
    without: Labels
    held_out: tuple[float, float] | None


class Selector:
    """Chooses by the one-standard-error rule.

    The labels rule out what they can, and the graph of neighbours decides among the rest. So the
    more labels there are, the more they decide. The graph is judged by its agreement with the
    `reference`, or without one by its leakage.
    """

    def __init__(self, candidates: Sequence[Floats], reference: Reference | None = None) -> None:
        self._candidates = candidates
        self._unknown: list[float | None] = [None] * len(candidates)
        self._leakages = self._agreements = self._unknown
        self._merits = np.zeros(len(candidates))
        if len(candidates[0]) >= FEWEST_FOR_A_GRAPH:
            self._leakages = [leakage(features) for features in candidates]
            self._merits = -np.array(self._leakages, float)
            self._merits[0] *= 1 - _LEAST_FALL
        if reference:
            scores = np.stack([reference.scores(features) for features in candidates])
            self._agreements = scores.mean(1).tolist()
            errors = (scores - scores[0]).std(1, ddof=1) / np.sqrt(scores.shape[1])
            self._merits = scores.mean(1) - _LEAST_RISE * errors

    def select(self, labelled: Labelled, seed: int) -> Selection:
        rows, classes, groups, alone = labelled
        choose = partial(self._choose, is_partial=alone > _MOST_ALONE * (alone + len(rows)))
        tables = [standardised(each[rows], scaling(each)) for each in self._candidates]
        hits, tested = _hits(tables, classes, groups, np.arange(len(rows)), seed)
        choice = choose(hits, groups[tested])
        without, accuracies, errors = np.full(len(rows), choice), self._unknown, self._unknown
        held_out = None
        if len(np.unique(groups[tested])) > 1:
            folds = assign_folds(classes, groups, _FOLDS, seed)
            for fold in np.unique(folds):
                theirs, others = _hits(tables, classes, groups, np.flatnonzero(folds != fold), seed)
                without[folds == fold] = choose(theirs, groups[others])
            fair = hits[without[tested], np.arange(len(tested))]
            held_out = float(fair.mean()), standard_error(fair - hits[0], groups[tested])
            accuracies = hits.mean(1).tolist()
            errors = [standard_error(own - hits[0], groups[tested]) for own in hits]
        evidence = [*map(Evidence, self._leakages, accuracies, errors, self._agreements)]
        return Selection(choice, evidence, without, held_out)

    def _choose(self, hits: Matrix, groups: Labels, is_partial: bool) -> int:
        accuracies, is_behind = np.zeros((2, len(hits)))
        if len(np.unique(groups)) > 1:
            accuracies, gaps = hits.mean(1), hits[hits.mean(1).argmax()] - hits
            is_behind[:] = [gap.mean() > standard_error(gap, groups) for gap in gaps]
        is_changed = np.arange(len(hits)) > 0
        is_behind[0] *= not is_partial
        return int(np.lexsort((-accuracies, is_changed, -self._merits, is_behind))[0])


def _hits(
    tables: Sequence[Floats], classes: Labels, groups: Labels, rows: Rows, seed: int
) -> tuple[Matrix, Rows]:
    """How often each table classes each of `rows` rightly, and those of them that were tested."""
    draws: list[Rows] = []
    is_held = np.zeros((len(classes), _DRAWS), bool)
    for draw in range(seed, seed + _DRAWS) if len(rows) else ():
        kept, held = (rows[side] for side in hold_out(classes[rows], 0.5, draw, groups[rows]))
        if len(held):
            is_held[held, len(draws)] = True
            draws.append(kept[per_class(classes[kept], _LABELS_PER_CLASS, draw)])
    tested = np.flatnonzero(is_held.any(1))
    hits, is_held = np.zeros((len(tables), len(tested))), is_held[tested, : len(draws)]
    for shares, table in zip(hits, tables, strict=True) if draws else ():
        one_hot = np.eye(classes[rows].max() + 1, dtype=np.float32)
        weights = np.hstack([_ridge(table[kept], one_hot[classes[kept]]) for kept in draws])
        guesses = logits_of(weights, table[tested]).reshape(*is_held.shape, -1).argmax(2)
        shares[:] = (guesses == classes[tested, None]).mean(1, where=is_held)
    return hits, tested


def _ridge(features: Floats, targets: Floats) -> Weights:
    """There are a thousand of these fits, each far shorter than scikit-learn's checks of it."""
    mean, prior = features.mean(0), targets.mean(0)
    centred = features - mean
    gram = centred @ centred.T
    gram[np.diag_indices(len(gram))] += _RIDGE_PENALTY * features.shape[1]
    weights = centred.T @ np.linalg.solve(gram, targets - prior)
    return np.vstack([weights, prior - mean @ weights])
