"""The encoder's scores beside those of the baselines that it ought to beat."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neural_harmonics.console import counting_bar, say
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.evaluation.linear import Features
from neural_harmonics.evaluation.probes import Scores, score_features
from neural_harmonics.evaluation.splits import Labels, Rows, hold_out

_HELD_OUT_SHARE = 0.2
_FORMAT = 1


@dataclass(frozen=True)
class Task:
    """Which rows of a table of features train the probes and which test them."""

    classes: list[str]
    labels: Labels
    train: Rows
    test: Rows


def make_task(train: Sequence[str], test: Sequence[str] | None, seed: int) -> Task:
    """Match classes by name. The test rows follow the training rows, or are held out from them."""
    classes = sorted(set(train))
    if len(classes) < 2:
        raise HarmonicsError(f"A probe needs two classes or more, and the data has only {classes}.")
    if strangers := sorted(set(test or ()) - set(classes)):
        raise HarmonicsError(
            f"The test set has classes that the training set lacks: {', '.join(strangers[:5])}. "
            "Classes match by name, so rename or remove them."
        )
    index = {name: i for i, name in enumerate(classes)}
    labels = np.array([index[name] for name in (*train, *(test or ()))])
    if test is not None:
        return Task(classes, labels, np.arange(len(train)), np.arange(len(train), len(labels)))
    kept, held = hold_out(labels, _HELD_OUT_SHARE, seed)
    if not len(held):
        raise HarmonicsError("Each class has one image, so none is left to test on. Pass --test.")
    say(f"No test set was given, so {len(held):,} of the {len(labels):,} labels are held out.")
    return Task(classes, labels, kept, held)


def compare(task: Task, features: Mapping[str, Callable[[], Features]], seed: int) -> Scores:
    """Score the "encoder", and each other entry of `features` as a baseline."""
    train_labels, test_labels = task.labels[task.train], task.labels[task.test]
    scores = {}
    with counting_bar() as bar:
        for name, compute in bar.track(features.items(), description="Probing"):
            table = compute()
            train, test = table[task.train], table[task.test]
            scores[name] = score_features(train, train_labels, test, test_labels, seed)
    encoder = scores.pop("encoder")
    return {
        "format": _FORMAT,
        "classes": task.classes,
        "train_images": len(task.train),
        "test_images": len(task.test),
        "majority": float(np.mean(test_labels == np.bincount(train_labels).argmax())),
        **encoder,
        "baselines": scores,
    }


def margin(scores: Scores, probe: str) -> tuple[str, float, float]:
    """The best baseline, the encoder's lead over it, and two standard errors of that lead."""
    name = max(scores["baselines"], key=lambda name: scores["baselines"][name][probe]["top1"])
    ours, theirs = scores[probe]["top1"], scores["baselines"][name][probe]["top1"]
    variance = (ours * (1 - ours) + theirs * (1 - theirs)) / scores["test_images"]
    return name, ours - theirs, 2 * math.sqrt(variance)
