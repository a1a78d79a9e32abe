"""Scores that compare rows with each other, for a sample small enough to hold every pair."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from neural_harmonics.array_types import Indices
from neural_harmonics.spectral.cosines import nearest_by_cosine
from neural_harmonics.spectral.neighbours import is_other

Rows = NDArray[np.floating[Any]]

_NEIGHBOURS = 10


def partner_accuracy(first: Rows, second: Rows) -> float:
    """How often a view is nearer its image's other view than that of any other image, by cosine.

    A tie is shared out, so that copies of one image cost a little and a constant scores chance.
    """
    cosines = cosine_similarity(first, second)
    shares = []
    for table in (cosines, cosines.T):
        best = table >= table.max(1, keepdims=True) - 1e-7
        shares.append(best.diagonal() / best.sum(1))
    return float(np.mean(shares))


def nearest_rows(rows: Rows, count: int) -> Indices:
    """Find the `count` others that are nearest to each row by cosine, nearest first."""
    nearest = nearest_by_cosine(rows, rows, min(count + 1, len(rows)))
    return nearest[is_other(nearest)].reshape(len(rows), -1)


def neighbour_accuracy(rows: Rows, labels: Indices) -> float:
    """How often the vote of a row's nearest others gives its class."""
    count = min(_NEIGHBOURS, max(1, int(np.median(np.bincount(labels))) - 1))
    votes = [np.bincount(near).argmax() for near in labels[nearest_rows(rows, count)]]
    return float(np.mean(votes == labels))


def same_class_auc(kernel: Rows, labels: Indices) -> float:
    """The chance that two images of one class score above two of different classes."""
    first, second = np.triu_indices(len(labels), 1)
    return float(roc_auc_score(labels[first] == labels[second], kernel[first, second]))
