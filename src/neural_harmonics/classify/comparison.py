"""An encoder beside the baselines that it ought to beat, on the classifier's own splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import NamedTuple, NotRequired, Self, TypedDict

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.learners import Learner, has_few_labels
from neural_harmonics.classify.probes import (
    Accuracies,
    FewLabels,
    Split,
    accuracies,
    few_labels,
    neighbours_for,
    top_accuracies,
)
from neural_harmonics.classify.quality import headline
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.validation import Alternative, Validated
from neural_harmonics.logs import progress_bar, timed
from neural_harmonics.memory import release_memory
from neural_harmonics.metrics.intervals import lead_interval, mean_interval
from neural_harmonics.runs.files import Record

_FORMAT = 1


class Probes(TypedDict, total=False):
    """The probes are left out for tags and numbers, and where no label can be held out."""

    linear: Accuracies
    knn: Accuracies
    few_labels: list[FewLabels]


class Baseline(Probes, total=False):
    name: str
    unadapted: bool
    lead: dict[str, dict[str, float]]


class Scores(Probes):
    """What `probe` returns, and what probe.json holds."""

    format: int
    classes: list[str]
    train_images: int
    test_images: int
    duplicates_across_splits: int
    classifier: Record
    baselines: dict[str, Baseline]
    majority: NotRequired[float]
    encoder_digest: NotRequired[str]
    model: NotRequired[str]
    sgd: NotRequired[dict[str, float]]


class FeatureSet(NamedTuple):
    """One kind of features, for the training examples and for any test set."""

    training: Floats
    testing: Floats | None = None
    alternatives: Sequence[Alternative] = ()

    @classmethod
    def of(cls, parts: Iterable[Floats], alternatives: Sequence[Alternative] = ()) -> Self:
        training, *testing = parts
        return cls(training, testing[0] if testing else None, alternatives)


class _Measured(NamedTuple):
    """`linear` and `knn` have the measure of each scored example, which leads are paired by."""

    outputs: Matrix
    linear: Matrix
    knn: Matrix | None
    probes: Probes


def scores_of(assessment: Assessment) -> Scores:
    """The classifier's score alone. Cross-validation both trains on and tests every label."""
    task, evaluation = assessment.task, assessment.evaluation
    return {
        "format": _FORMAT,
        "classes": task.target.names,
        "train_images": len(task.train) if assessment.folds is None else task.count,
        "test_images": evaluation.scored_images,
        "duplicates_across_splits": evaluation.test_copies,
        "classifier": evaluation.to_json(),
        "baselines": {},
    }


def compare(assessment: Assessment, sets: Mapping[str, FeatureSet], seed: int) -> Scores:
    """Add plain probes of each of `sets`, of which the first is the encoder's, and its leads."""
    task, rows, scores = assessment.task, assessment.rows, scores_of(assessment)
    own, *others = sets
    scores["baselines"] = baselines = {name: Baseline() for name in others}
    if not len(rows):
        return scores
    measured = {}
    with progress_bar() as bar:
        for name in bar.track(sets, description="Probing"):
            with timed(f"Probing {name}"):
                measured[name] = _measure(assessment, sets[name], seed, is_own=name == own)
            release_memory()

    ours, groups, is_number = measured[own], task.groups[rows], task.target.kind == "number"
    scores.update(ours.probes)  # type: ignore[typeddict-item]
    if ours.probes:
        scores["majority"] = assessment.evaluation.majority
    regressions = {
        name: {
            "error" if is_number else "accuracy": asdict(
                headline(task.target, found.outputs, task.labels[rows], groups)
            )
        }
        for name, found in measured.items()
    }
    has_one_split = bool(ours.probes) and assessment.folds is None
    for name in others:
        theirs = measured[name]
        baselines[name].update(theirs.probes)  # type: ignore[typeddict-item]
        regressions[name]["lead"] = lead = asdict(
            mean_interval(theirs.linear - ours.linear, groups)
            if is_number
            else lead_interval(ours.linear, theirs.linear, groups)
        )
        if has_one_split and ours.knn is not None and theirs.knn is not None:
            knn_lead = asdict(lead_interval(ours.knn, theirs.knn, groups))
            baselines[name]["lead"] = {"linear": lead, "knn": knn_lead}
    if not has_one_split:
        scores["classifier"]["regressions"] = regressions
    return scores


def _measure(assessment: Assessment, features: FeatureSet, seed: int, is_own: bool) -> _Measured:
    task, target, folds = assessment.task, assessment.task.target, assessment.folds
    answers, classes = task.labels[assessment.rows], len(target.names)
    table = features.training.reshape(task.count, -1)

    def split(train: Rows, test: Rows) -> Split:
        labels, groups = task.labels, task.groups
        if features.testing is None:

            def of(rows: Floats) -> Split:
                return Split(rows[train], labels[train], groups[train], rows[test], labels[test])

            others = [(of(x), own[test]) for x, own in features.alternatives if own[test].any()]
            return replace(of(table), alternatives=others)
        tests = features.testing.reshape(len(features.testing), -1)
        tests = tests if len(test) == len(tests) else tests[test - task.count]
        return Split(table, labels[train], groups[train], tests, labels[test])

    if folds is None:
        sides = [(task.train, task.test)]
    else:
        sides = [(np.flatnonzero(folds != i), np.flatnonzero(folds == i)) for i in np.unique(folds)]
    splits = [split(*side) for side in sides]

    # With many labels, the classifier is itself the encoder's linear probe.
    is_tilted = assessment.evaluation.balanced or assessment.evaluation.recall
    is_plain = not (is_tilted or has_few_labels(task.count, target))
    if is_own and is_plain:
        outputs = assessment.outputs
    elif folds is not None:
        learner = Learner(table, target, task.labels, task.groups, seed)
        outputs = Validated.of(learner, alternatives=features.alternatives).outputs
    elif target.kind == "classes":
        outputs = target.activate(splits[0].logits(classes, seed))
    else:
        only = splits[0]
        learner = Learner(only.train, target, only.train_labels, only.groups, seed)
        weights = learner.fit(np.arange(len(only.train)))["regression"]
        outputs = learner.head(weights).outputs(only.test)
    if target.kind != "classes":
        return _Measured(outputs, target.measure(outputs, answers), None, {})

    order = np.argsort(np.concatenate([test for _, test in sides]))
    votes = np.concatenate([each.votes() for each in splits])[order]
    linear, knn = accuracies(outputs.argmax(1), answers), accuracies(votes, answers)
    knn["k"] = neighbours_for(splits[0].train_labels)
    if (top5 := top_accuracies(outputs, answers).get("top5")) is not None:
        linear["top5"] = top5
    probes = Probes(linear=linear, knn=knn, few_labels=few_labels(splits, classes, seed))
    return _Measured(outputs, target.measure(outputs, answers), 1.0 * (votes == answers), probes)
