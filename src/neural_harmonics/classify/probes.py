"""Scoring one set of features with a linear probe and with nearest neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mode
from threadpoolctl import threadpool_limits

from neural_harmonics.array_types import Floats, Matrix, as_float32
from neural_harmonics.classify.linear import (
    Weights,
    fit_linear,
    logits_of,
    scaling,
)
from neural_harmonics.classify.splits import Labels, Rows, per_class
from neural_harmonics.memory import release_memory
from neural_harmonics.spectral.cosines import nearest_by_cosine

Scores = dict[str, Any]

_NEIGHBOURS = 10
_TEST_VALUES_AT_ONCE = 2**19
# For each number of labels a class. More labels vary less between draws, and cost more.
_DRAWS = {1: 10, 10: 10, 100: 3}


def score_features(
    train: Floats,
    train_labels: Labels,
    test: Floats,
    test_labels: Labels,
    seed: int,
    groups: Labels | None = None,
    outputs: Matrix | None = None,
) -> Scores:
    """Accuracy on the test rows from every training label, and from a few labels a class.

    Labels run from 0, and every class occurs in `train_labels`. `outputs` are for the test rows,
    from a linear probe that has already been fitted to every training label.
    """
    classes = int(train_labels.max()) + 1
    mean, std = scaling(train)
    blocks = np.array_split(test, 1 + test.size // _TEST_VALUES_AT_ONCE)

    def fit(rows: Rows | slice) -> Weights:
        part = None if groups is None else groups[rows]
        weights = fit_linear(train[rows], train_labels[rows], classes, seed, part, (mean, std))
        weights[:-1] /= std[:, None]
        weights[-1] -= mean @ weights[:-1]
        return weights.astype(np.float32)

    def score(rows: Rows | slice, logits: Matrix | None = None) -> Scores:
        if logits is None:
            weights = fit(rows)
            logits = np.concatenate([logits_of(weights, as_float32(block)) for block in blocks])
        linear = _accuracies(logits.argmax(1), test_labels) | top_accuracies(logits, test_labels)
        # With more neighbours than a class has labels, the right class could not fill the vote.
        labels = train_labels[rows]
        k = min(_NEIGHBOURS, int(np.median(np.bincount(labels))))
        # A tie goes to the earlier class.
        votes = mode(labels[nearest_by_cosine(train[rows], test, k)], axis=1).mode
        return {"linear": linear, "knn": {**_accuracies(votes, test_labels), "k": k}}

    release_memory()
    whole, few_labels = score(slice(None), outputs), []
    for count, repeats in _DRAWS.items():
        if count < np.median(np.bincount(train_labels)):
            release_memory()
            with threadpool_limits(1):  # On problems this small, threads only wait for each other.
                draws = [score(per_class(train_labels, count, seed + i)) for i in range(repeats)]
            spreads = {name: _spread(draws, name) for name in ("linear", "knn")}
            few_labels.append({"per_class": count, "draws": repeats, **spreads})
    return {**whole, "few_labels": few_labels}


def top_accuracies(logits: NDArray[Any], labels: Labels) -> dict[str, float]:
    """`top1` and, with more than five classes, `top5`."""
    own = logits[np.arange(len(labels)), labels, None]
    # Of equal scores, the earlier class ranks first.
    is_earlier = np.arange(logits.shape[1]) < labels[:, None]
    ranks = ((logits > own) | ((logits == own) & is_earlier)).sum(1)
    return {f"top{k}": float((ranks < k).mean()) for k in ((1, 5) if logits.shape[1] > 5 else (1,))}


def _accuracies(predicted: NDArray[np.intp], labels: Labels) -> dict[str, float]:
    right = predicted == labels
    counts = np.bincount(labels)
    recalls = np.bincount(labels, right)[counts > 0] / counts[counts > 0]
    return {"top1": float(right.mean()), "balanced": float(np.mean(recalls))}


def _spread(draws: list[Scores], probe: str) -> dict[str, float]:
    accuracies = [draw[probe]["top1"] for draw in draws]
    return {"top1": float(np.mean(accuracies)), "std": float(np.std(accuracies, ddof=1))}
