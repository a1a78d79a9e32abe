"""The figures that describe a classifier, from its predictions for images that it never saw."""

from dataclasses import replace
from itertools import count

import numpy as np
from scipy.stats import rankdata

from neural_harmonics.array_types import Mask, Matrix
from neural_harmonics.classify.evaluation import ClassScore, Evaluation
from neural_harmonics.classify.layer import Answers
from neural_harmonics.classify.splits import Labels
from neural_harmonics.classify.targets import Target
from neural_harmonics.metrics.intervals import (
    Interval,
    binomial_interval,
    mean_interval,
    share_interval,
)


def headline(target: Target, outputs: Matrix, answers: Answers, groups: Labels) -> Interval:
    """The accuracy or, for a number, the mean absolute error."""
    values = target.measure(outputs, answers)
    if target.kind != "number":
        return share_interval(values, groups)
    error = mean_interval(values, groups)
    return replace(error, low=max(0, error.low))


def with_figures(
    blank: Evaluation,
    target: Target,
    outputs: Matrix,
    answers: Answers,
    groups: Labels,
    ranked: Matrix,
) -> Evaluation:
    """The AUC is that of `ranked`, which are the outputs before each fold's own threshold."""
    score, decided = headline(target, outputs, answers, groups), target.decide(outputs)
    if target.kind == "number":
        r2 = 1 - np.square(decided - answers).mean() / (answers.var() or 1)
        return replace(blank, error=score, r2=float(r2))
    size, confusion = len(target.names), None
    if target.kind == "classes":
        cells = np.bincount(answers * size + decided, minlength=size**2)
        confusion = cells.reshape(size, size).tolist()
        answers, decided = (column[:, None] == np.arange(size) for column in (answers, decided))
    per_class = {
        name: _of_class(ranked[:, i], decided[:, i], answers[:, i], groups)
        for i, name in enumerate(target.names)
    }
    areas = [each.auc for each in per_class.values() if each.auc is not None]
    auc = float(np.mean(areas)) if areas else None
    return replace(blank, accuracy=score, per_class=per_class, confusion=confusion, auc=auc)


def labels_to_halve(accuracy: Interval, random_labels: int) -> int:
    """How many more random labels would make the interval half as wide, to two figures."""
    sizes = (int(float(f"{10 * 1.05**step:.2g}")) for step in count())
    return next(
        more
        for more in sizes
        if binomial_interval(accuracy.value, random_labels + more).width < accuracy.width / 2
    )


def _of_class(scores: Matrix, decided: Mask, is_member: Mask, groups: Labels) -> ClassScore:
    def share(hits: Mask, among: Mask) -> tuple[float | None, list[float] | None]:
        if not among.any():
            return None, None
        found = share_interval(hits[among].astype(float), groups[among])
        return found.value, [found.low, found.high]

    members, others, auc = int(is_member.sum()), int((~is_member).sum()), None
    # Held out, a class's only label is scored by a classifier that never saw the class.
    if others and len(np.unique(groups[is_member])) > 1:
        wins = rankdata(scores)[is_member].sum() - members * (members + 1) / 2
        auc = float(wins / (members * others))
    return ClassScore(members, auc, *share(decided, is_member), *share(is_member, decided))
