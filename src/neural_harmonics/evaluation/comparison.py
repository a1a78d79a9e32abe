"""The encoder's scores beside those of the baselines that it ought to beat."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from neural_harmonics.array_types import Features
from neural_harmonics.evaluation.probes import Scores, score_features
from neural_harmonics.evaluation.task import Task
from neural_harmonics.logs import progress_bar

_FORMAT = 1


def compare(task: Task, features: Mapping[str, Callable[[], Features]], seed: int) -> Scores:
    """Score the "encoder", and each other entry of `features` as a baseline."""
    train_labels, test_labels = task.labels[task.train], task.labels[task.test]
    scores = {}
    with progress_bar() as bar:
        for name, compute in bar.track(features.items(), description="Probing"):
            table = compute()
            train, test = table[task.train], table[task.test]
            scores[name] = score_features(
                train, train_labels, test, test_labels, seed, task.groups[task.train]
            )
    encoder = scores.pop("encoder")
    return {
        "format": _FORMAT,
        "classes": task.classes,
        "train_images": len(task.train),
        "test_images": len(task.test),
        "duplicates_across_splits": task.duplicates,
        "majority": float(np.mean(test_labels == np.bincount(train_labels).argmax())),
        **encoder,
        "baselines": scores,
    }


def margin(scores: Scores, probe: str, name: str | None = None) -> tuple[str, float, float]:
    """A baseline, by default the best; the encoder's lead over it; and two standard errors."""
    name = name or max(
        scores["baselines"], key=lambda name: scores["baselines"][name][probe]["top1"]
    )
    ours, theirs = scores[probe]["top1"], scores["baselines"][name][probe]["top1"]
    variance = (ours * (1 - ours) + theirs * (1 - theirs)) / scores["test_images"]
    return name, ours - theirs, 2 * math.sqrt(variance)
