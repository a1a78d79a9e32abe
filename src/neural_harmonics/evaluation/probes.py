"""Scoring one set of features with a linear probe and with nearest neighbours."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import mode
from sklearn.preprocessing import normalize
from threadpoolctl import ThreadpoolController

from neural_harmonics.array_types import Features
from neural_harmonics.evaluation.linear import fit_linear, logits_of, scaling
from neural_harmonics.evaluation.splits import Labels, Rows, per_class

Scores = dict[str, Any]

_THREADS = ThreadpoolController()
_NEIGHBOURS = 10
_SIMILARITIES_AT_ONCE = 2**24
# For each number of labels a class. More labels vary less between draws, and cost more.
_DRAWS = {1: 10, 10: 10, 100: 3}


def score_features(
    train: Features,
    train_labels: Labels,
    test: Features,
    test_labels: Labels,
    seed: int,
    groups: Labels | None = None,
) -> Scores:
    """Accuracy on the test rows from every training label, and from a few labels a class.

    Labels run from 0, and every class occurs in `train_labels`.
    """
    classes = int(train_labels.max()) + 1
    mean, std = scaling(train)
    test = test.astype(np.float32, copy=False)

    def score(rows: Rows | slice) -> Scores:
        features, labels = train[rows], train_labels[rows]
        weights = fit_linear(
            features, labels, classes, seed, None if groups is None else groups[rows], (mean, std)
        )
        weights[:-1] /= std[:, None]
        weights[-1] -= mean @ weights[:-1]
        logits = logits_of(weights, test)
        linear = _accuracies(logits.argmax(1), test_labels) | top_accuracies(logits, test_labels)
        # With more neighbours than a class has labels, the right class could not fill the vote.
        k = min(_NEIGHBOURS, int(np.median(np.bincount(labels))))
        votes = _vote(features, labels, test, k)
        return {"linear": linear, "knn": {**_accuracies(votes, test_labels), "k": k}}

    few_labels = []
    for count, repeats in _DRAWS.items():
        if count < np.median(np.bincount(train_labels)):
            with _THREADS.limit(
                limits=1
            ):  # On problems this small, threads only wait for each other.
                draws = [score(per_class(train_labels, count, seed + i)) for i in range(repeats)]
            spreads = {name: _spread(draws, name) for name in ("linear", "knn")}
            few_labels.append({"per_class": count, "draws": repeats, **spreads})
    return {**score(slice(None)), "few_labels": few_labels}


def top_accuracies(logits: NDArray[Any], labels: Labels) -> dict[str, float]:
    """`top1` and, with more than five classes, `top5`."""
    own = logits[np.arange(len(labels)), labels, None]
    # Of equal scores, the earlier class ranks first.
    is_earlier = np.arange(logits.shape[1]) < labels[:, None]
    ranks = ((logits > own) | ((logits == own) & is_earlier)).sum(1)
    return {f"top{k}": float((ranks < k).mean()) for k in ((1, 5) if logits.shape[1] > 5 else (1,))}


def _vote(features: Features, labels: Labels, test: Features, k: int) -> Labels:
    """The commonest class of the k nearest by cosine. A tie goes to the earlier class."""
    known = normalize(features.astype(np.float32), copy=False)
    parts = np.array_split(test, 1 + len(test) * len(known) // _SIMILARITIES_AT_ONCE)
    # NumPy multiplies faster than torch does, and torch selects faster.
    with _THREADS.limit(
        limits=1, user_api="openmp"
    ):  # torch's idle threads would spin while NumPy works.
        nearest = torch.cat([torch.from_numpy(part @ known.T).topk(k).indices for part in parts])
    return mode(labels[nearest.numpy()], axis=1).mode


def _accuracies(predicted: NDArray[np.intp], labels: Labels) -> dict[str, float]:
    right = predicted == labels
    counts = np.bincount(labels)
    recalls = np.bincount(labels, right)[counts > 0] / counts[counts > 0]
    return {"top1": float(right.mean()), "balanced": float(np.mean(recalls))}


def _spread(draws: list[Scores], probe: str) -> dict[str, float]:
    accuracies = [draw[probe]["top1"] for draw in draws]
    return {"top1": float(np.mean(accuracies)), "std": float(np.std(accuracies, ddof=1))}
