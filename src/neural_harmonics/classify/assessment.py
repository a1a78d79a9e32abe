"""From labelled and unlabelled features to the classifier that is saved, and its honest score."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.head import Classifier
from neural_harmonics.classify.learners import Learner, Pool, has_few_labels
from neural_harmonics.classify.near_copies import near_copies
from neural_harmonics.classify.quality import (
    NOT_SCORED,
    allowing_for_choice,
    describe,
    headline,
    labels_to_halve,
)
from neural_harmonics.classify.splits import Labels, Rows, linked, strata_of
from neural_harmonics.classify.task import FeatureSets, Task, between_scenes
from neural_harmonics.classify.validation import Validated
from neural_harmonics.errors import abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.metrics.intervals import lead_interval, mean_interval


@dataclass(frozen=True)
class Assessment:
    """`outputs` are predictions for `rows` of the task, each made without that row's label."""

    classifier: Classifier
    summary: dict[str, Any]
    rows: Rows
    outputs: Matrix
    factor: float

    @classmethod
    def of(
        cls,
        task: Task,
        sets: FeatureSets,
        unlabelled: Floats,
        seed: int,
        pool: Pool | None = None,
    ) -> Self:
        """A `pool` of these same rows is for a quick estimate, which leaves the baselines out."""
        own, target = sets.training["encoder"], task.target
        groups, copies = task.groups[: len(own)], 0
        if sets.testing is None:
            groups, copies = _with_near_copies(task, sets.training)
        everything = np.concatenate([own, unlabelled]) if len(unlabelled) else own
        tests = None if sets.testing is None else sets.testing["encoder"]
        classifier, fitted = _fit(task, pool or everything, tests, groups, seed)
        rows, outputs = fitted.rows, fitted.outputs
        if sets.testing is None:
            scored_on = "cross-validation" if fitted.folds else "held-out labels"
            scored_groups = groups[rows]
            if len(rows):
                part = f"each of {fitted.folds} folds in turn" if fitted.folds else "a fifth"
                logger.info(f"With no test set, labels are held out: {part}.")
        else:
            scored_on, scored_groups = "test set", task.groups[rows]

        is_chosen, answers = task.is_chosen[rows], task.labels[rows]
        summary = {
            "target": target.kind,
            "method": fitted.method,
            "labels": len(own),
            "unlabelled": len(unlabelled),
            "scored_on": scored_on if len(rows) else None,
            "scored_images": len(rows),
            "chosen": int(is_chosen.sum()),
            "near_copies": copies,
            "neighbouring_tiles": task.has_neighbours,
            "balanced": task.is_balanced,
            **(describe(target, outputs, answers, scored_groups) if len(rows) else NOT_SCORED),
        }
        if summary["accuracy"] and is_chosen.any():
            summary["accuracy"] = allowing_for_choice(
                target.measure(outputs, answers),
                scored_groups,
                is_chosen,
                *map(target.confidences, (outputs, classifier.outputs(unlabelled))),
            )
        if summary["accuracy"]:
            random_labels = len(rows) - summary["chosen"]
            per_group = len(rows) / len(np.unique(scored_groups))
            summary["random_labels_to_halve"] = labels_to_halve(
                summary["accuracy"], random_labels, per_group
            )
        # Otherwise the linear probes have been compared on these same images.
        is_needed = target.kind != "classes" or scored_on == "cross-validation" or copies
        if pool is None and len(rows) and is_needed:
            summary["regressions"] = _compare(task, sets, groups, scored_groups, seed)
        _warn_of_rare_classes(task, groups)
        return cls(classifier, summary, rows, outputs, fitted.factor)

    def probe_outputs(self, task: Task) -> Matrix | None:
        """With many labels the classifier is the linear probe, which need not be fitted twice."""
        is_probe = not (task.is_balanced or has_few_labels(self.summary["labels"], task.target))
        return self.outputs if is_probe and np.array_equal(self.rows, task.test) else None


def _fit(
    task: Task, features: Floats | Pool, tests: Floats | None, groups: Labels, seed: int
) -> tuple[Classifier, Validated]:
    """The predictions are for `tests` if there are any, and otherwise for held-out labels."""
    learner = Learner(
        features, task.target, task.labels[: len(groups)], groups, seed, task.is_balanced
    )
    fitted = Validated.of(learner, has_test_set=tests is not None)
    classifier = Classifier(task.target, learner.mean, learner.std, fitted.weights)
    if tests is not None:
        fitted = replace(fitted, rows=task.test, outputs=classifier.outputs(tests))
    return classifier, fitted


def _with_near_copies(task: Task, features: Mapping[str, Floats]) -> tuple[Labels, int]:
    """The task's groups, joined wherever they share near copies, and how many joins that took."""
    copies = near_copies(features["encoder"], features["pixels"], strata_of(task.labels))
    groups = linked(task.groups.tolist(), between_scenes(copies.tolist(), task.scenes))
    if joins := len(np.unique(task.groups)) - len(np.unique(groups)):
        logger.info(f"Near copies among the labelled images are tested together ({joins:,}).")
    return groups, joins


def _compare(
    task: Task, sets: FeatureSets, groups: Labels, scored_groups: Labels, seed: int
) -> dict[str, Any]:
    """Plain regression on each set of features, over the same folds, and the encoder's lead."""
    target, found, measures = task.target, {}, {}
    for name, features in sets.training.items():
        tests = None if sets.testing is None else sets.testing[name].reshape(len(task.test), -1)
        _, fitted = _fit(task, features.reshape(len(features), -1), tests, groups, seed)
        rows, outputs = fitted.rows, fitted.outputs
        found[name] = headline(target, outputs, task.labels[rows], scored_groups)
        measures[name] = target.measure(outputs, task.labels[rows])
    ours = measures.pop("encoder")
    for name, theirs in measures.items():
        found[name]["lead"] = (
            mean_interval(theirs - ours, scored_groups)
            if target.kind == "number"
            else lead_interval(ours, theirs, scored_groups)
        )
    return found


def _warn_of_rare_classes(task: Task, groups: Labels) -> None:
    if task.target.kind == "number":
        return
    labels = task.labels[: len(groups)]
    pairs = np.nonzero(labels) if labels.ndim == 2 else (np.arange(len(labels)), labels)
    owners = np.unique(np.column_stack([groups[pairs[0]], pairs[1]]), axis=0)[:, 1]
    if rare := [task.target.names[i] for i in np.flatnonzero(np.bincount(owners) == 1)]:
        logger.warning(
            f"These have only one labelled image or group: {abbreviate(rare, 10)}. The classifier "
            "learns them, but they need a second label to be tested."
        )
