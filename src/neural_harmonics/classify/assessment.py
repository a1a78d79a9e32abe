"""From labelled and unlabelled features to the classifier's layer, and its one honest score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.allowances import (
    allowing_for_choice,
    margins_of,
    of_random_labels,
    steadied,
)
from neural_harmonics.classify.confirmed import Confirmed
from neural_harmonics.classify.evaluation import MORE_TO_HALVE, Evaluation, ScoredOn, are_grouped
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.layer import Weights, logits_of
from neural_harmonics.classify.learners import Learner
from neural_harmonics.classify.quality import labels_to_halve, with_figures
from neural_harmonics.classify.rules import NO_RULES, Recall, Rules
from neural_harmonics.classify.side_scores import GroupScore
from neural_harmonics.classify.splits import Labels, Rows
from neural_harmonics.classify.task import Task
from neural_harmonics.classify.thresholds import HeldOut, Thresholds
from neural_harmonics.classify.validation import MOST_SCARCE, Alternative, Validated
from neural_harmonics.errors import abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.metrics.intervals import Interval


@dataclass(frozen=True)
class Assessment:
    """A fitted layer, and what it was scored by.

    Attributes:
        rows: The task's examples that were scored.
        outputs: The predictions for them, each made without that example's label.
        folds: Each example's fold, if the labels were cross-validated.
        factor: What calibration multiplied the weights by.
    """

    task: Task
    head: Head
    evaluation: Evaluation
    rows: Rows
    outputs: Matrix
    folds: Labels | None
    factor: float
    to_review: Mask | None

    @classmethod
    def of(
        cls,
        task: Task,
        features: Floats,
        tests: Floats | None,
        seed: int,
        is_balanced: bool = False,
        alternatives: Sequence[Alternative] = (),
        predict: Callable[[Head, Floats], Matrix] = Head.outputs,
        confirmed: Confirmed | None = None,
        rules: Rules = NO_RULES,
    ) -> Self:
        """`features` has a row for each training example, and then for each unlabelled image.

        `predict` gives the outputs for the `tests`.
        """
        target, count = task.target, task.count
        learner = Learner(
            features, target, task.labels[:count], task.groups[:count], seed, is_balanced
        )
        fitted = Validated.of(learner, task.has_test_set and not rules.has_thresholds, alternatives)
        held = HeldOut(fitted.outputs, task.labels[fitted.rows], task.groups[fitted.rows])
        thresholds = Thresholds.of(target, rules, held)
        head = learner.head(fitted.weights)
        if confirmed:
            head = confirmed.head(learner, features, fitted.method, fitted.factor)
        rows, outputs, folds = fitted.rows, fitted.outputs, fitted.folds
        scored_on: ScoredOn = "held-out labels" if folds is None else "cross-validation"
        if tests is not None:
            rows, folds, scored_on = task.test, None, "test set"
            outputs = predict(head, tests)[rows - count]
        elif len(rows):
            part = "a fifth" if folds is None else f"each of {folds.max() + 1} folds in turn"
            logger.info(f"With no test set, labels are held out: {part}.")

        if target.kind == "number" and len(rows) == 1:  # One error has no spread to judge by.
            rows, outputs = rows[:0], outputs[:0]

        answers, groups, is_chosen = task.labels[rows], task.groups[rows], task.is_chosen[rows]
        scored, head = HeldOut(outputs, answers, groups), thresholds.applied_to(head)
        decided = (
            thresholds.across_folds(held, seed) if tests is None else thresholds.decide(outputs)
        )
        outputs = decided.outputs[: len(rows)]
        evaluation = Evaluation(
            target=target.kind,
            method=fitted.method,
            labels=count,
            unlabelled=len(learner.features) - count,
            scored_on=scored_on if len(rows) else None,
            scored_images=len(rows),
            groups=(group_count := len(np.unique(groups))),
            chosen=int(is_chosen.sum()),
            confirmed=len(confirmed.labels) if confirmed else 0,
            near_copies=task.near_copies,
            test_copies=len(task.test_copies),
            neighbouring_tiles=task.has_neighbours,
            block_size=task.block_size,
            balanced=is_balanced,
        )
        if len(rows):
            evaluation = replace(
                with_figures(evaluation, target, outputs, answers, groups, scored.outputs),
                recall=thresholds.recall_score(held, scored, decided),
                review=thresholds.review_score(scored, decided),
                by_group=_by_group(task, rows, outputs, rules),
            )
        if accuracy := evaluation.accuracy:
            accuracy = _with_allowances(
                accuracy, task, learner, fitted.weights, rows, outputs, thresholds
            )
            more = MORE_TO_HALVE * len(rows)
            if not are_grouped(len(rows), group_count):
                more = labels_to_halve(accuracy, len(rows) - evaluation.chosen)
            alone = of_random_labels(target.measure(outputs, answers), groups, is_chosen)
            evaluation = replace(
                evaluation,
                accuracy=accuracy,
                random_labels_to_halve=more,
                random_only=bool(evaluation.chosen) and accuracy == alone,
            )
        _warn_of_rare_classes(task)
        to_review = decided.to_review if rules.accuracy else None
        return cls(task, head, evaluation, rows, outputs, folds, fitted.factor, to_review)


def _with_allowances(
    accuracy: Interval,
    task: Task,
    learner: Learner,
    weights: Weights,
    rows: Rows,
    outputs: Matrix,
    thresholds: Thresholds,
) -> Interval:
    target, answers, groups = task.target, task.labels[rows], task.groups[rows]
    # Only cross-validation predicts every label, as the margins need.
    can_compare = learner.has_unlabelled and len(rows) == task.count and not task.has_test_set
    others = thresholds.shifted(target.activate(logits_of(weights, learner.features[task.count :])))
    if (is_chosen := task.is_chosen[rows]).any():
        margins, hits = None, target.measure(outputs, answers)
        if can_compare:
            decided = target.decide(np.vstack([outputs, others]))
            margins = margins_of(learner.pool.smoothed, answers, groups, decided)
        chance = np.unique(answers, axis=0, return_counts=True)[1].max() / len(rows)
        return allowing_for_choice(hits, groups, is_chosen, margins, chance)
    can_compare &= not thresholds.shifts.any()  # Its confidence is then not calibrated.
    # The classifier is too sure of the unlabelled images of a group that it has labels from.
    if can_compare and len(rows) <= MOST_SCARCE and not are_grouped(len(rows), len({*groups})):
        return steadied(accuracy, float(target.confidences(others).mean()))
    return accuracy


def _by_group(task: Task, rows: Rows, outputs: Matrix, rules: Rules) -> GroupScore | None:
    owners = [task.owners[row] for row in rows] if task.owners else []
    if task.target.kind == "number" or len({*owners}) == len(owners):
        return None
    name = Recall.read(rules.recall).name if rules.recall else None
    answers, groups = task.labels[rows], task.groups[rows]
    return GroupScore.of(task.target, outputs, answers, owners, groups, rules.any, name)


def _warn_of_rare_classes(task: Task) -> None:
    if task.target.kind == "number":
        return
    labels = task.labels[: task.count]
    pairs = np.nonzero(labels) if labels.ndim == 2 else (np.arange(len(labels)), labels)
    owners = np.unique(np.column_stack([task.groups[pairs[0]], pairs[1]]), axis=0)[:, 1]
    if rare := [task.target.names[i] for i in np.flatnonzero(np.bincount(owners) == 1)]:
        logger.warning(
            f"These have only one labelled image or group: {abbreviate(rare, 10)}. The classifier "
            "learns them, but they need a second label to be tested. Check their spelling too."
        )
