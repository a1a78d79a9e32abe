"""The usual measures of a set of features: a linear probe, and a vote of nearest neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mode

from neural_harmonics.array_types import Floats, Mask, as_float32
from neural_harmonics.classify.layer import logits_of, scaling
from neural_harmonics.classify.linear import fit_linear
from neural_harmonics.classify.splits import Labels, Rows, per_class
from neural_harmonics.memory import release_memory
from neural_harmonics.spectral.cosines import nearest_by_cosine
from neural_harmonics.threads import in_threads

_NEIGHBOURS = 10
_TEST_VALUES_AT_ONCE = 2**19
# For each number of labels a class. More labels vary less between draws, and cost more.
_DRAWS = {1: 10, 10: 10, 100: 3}


class Accuracies(TypedDict):
    top1: float
    balanced: float
    top5: NotRequired[float]
    k: NotRequired[int]


class Spread(TypedDict):
    top1: float
    std: float


class FewLabels(TypedDict):
    per_class: int
    draws: int
    linear: Spread
    knn: Spread


@dataclass(frozen=True)
class Split:
    """The features on each side of one split of the labels, which run from 0.

    Attributes:
        alternatives: The same split of other features, each with the test rows that it answers for.
    """

    train: Floats
    train_labels: Labels
    groups: Labels
    test: Floats
    test_labels: Labels
    alternatives: Sequence[tuple["Split", Mask]] = ()

    def logits(self, classes: int, seed: int, rows: Rows | slice = slice(None)) -> Floats:
        """The linear probe's outputs for the test side, from `rows` of the training side."""
        mean, std = scale = self._scale
        labels, groups = self.train_labels[rows], self.groups[rows]
        weights = fit_linear(self.train[rows], labels, classes, seed, groups, scale)
        weights[:-1] /= std[:, None]
        weights[-1] -= mean @ weights[:-1]
        blocks = np.array_split(self.test, 1 + self.test.size // _TEST_VALUES_AT_ONCE)
        logits = np.concatenate([logits_of(weights, as_float32(block)) for block in blocks])
        for other, theirs in self.alternatives:
            logits[theirs] = other.logits(classes, seed, rows)[theirs]
        return logits

    def votes(self, rows: Rows | slice = slice(None)) -> Labels:
        """The class that each test row's neighbours name. A tie goes to the earlier class."""
        labels = self.train_labels[rows]
        nearest = nearest_by_cosine(self.train[rows], self.test, neighbours_for(labels))
        votes = mode(labels[nearest], axis=1).mode
        for other, theirs in self.alternatives:
            votes[theirs] = other.votes(rows)[theirs]
        return votes

    @cached_property
    def _scale(self) -> tuple[Floats, Floats]:
        return scaling(self.train)


def neighbours_for(labels: Labels) -> int:
    """With more neighbours than a class has labels, the right class could not fill the vote."""
    return int(np.clip(np.median(np.bincount(labels)), 1, _NEIGHBOURS))


def few_labels(splits: Sequence[Split], classes: int, seed: int) -> list[FewLabels]:
    """The accuracy from a few labels a class. The draws take the splits in turn."""

    def score(count: int, draw: int) -> tuple[float, float]:
        split = splits[draw % len(splits)]
        rows = per_class(split.train_labels, count, seed + draw)
        guesses = split.logits(classes, seed, rows).argmax(1)
        return np.mean(guesses == split.test_labels), np.mean(
            split.votes(rows) == split.test_labels
        )

    found: list[FewLabels] = []
    for count, repeats in _DRAWS.items():
        if count >= np.median(np.bincount(splits[0].train_labels)):
            break
        release_memory()
        linear, knn = zip(*in_threads(partial(score, count), range(repeats)), strict=True)
        found.append(
            {"per_class": count, "draws": repeats, "linear": _spread(linear), "knn": _spread(knn)}
        )
    return found


def top_accuracies(logits: NDArray[Any], labels: Labels) -> dict[str, float]:
    """`top1` and, with more than five classes, `top5`."""
    own = logits[np.arange(len(labels)), labels, None]
    # Of equal scores, the earlier class ranks first.
    is_earlier = np.arange(logits.shape[1]) < labels[:, None]
    ranks = ((logits > own) | ((logits == own) & is_earlier)).sum(1)
    return {f"top{k}": float((ranks < k).mean()) for k in ((1, 5) if logits.shape[1] > 5 else (1,))}


def accuracies(predicted: Labels, labels: Labels) -> Accuracies:
    right, counts = predicted == labels, np.bincount(labels)
    recalls = np.bincount(labels, right)[counts > 0] / counts[counts > 0]
    return {"top1": float(right.mean()), "balanced": float(np.mean(recalls))}


def _spread(shares: Sequence[Any]) -> Spread:
    return {"top1": float(np.mean(shares)), "std": float(np.std(shares, ddof=1))}
