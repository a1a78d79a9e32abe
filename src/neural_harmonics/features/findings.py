"""What an audit finds in a set of images: near copies, outliers and doubtful labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import median_abs_deviation
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Indices, Matrix, slices
from neural_harmonics.classify.doubts import doubt_labels
from neural_harmonics.classify.linear import standardised
from neural_harmonics.classify.novelty import outlier_scores, spacings_of
from neural_harmonics.data.labels.tags import are_tags
from neural_harmonics.data.sources.base import Texts
from neural_harmonics.features.copies import near_copy_pairs
from neural_harmonics.spectral.graphs import joined_sets
from neural_harmonics.spectral.neighbours import nearest_others, search_axes

# With fewer, a handful of strangers in the set would vouch for each other.
_NEIGHBOURS = 8
# An outlier is this many robust deviations above the typical score.
_DEVIATIONS = 4
_FEWEST_LABELS, _FEWEST_IN_A_CLASS = 20, 3
_SURE_DOUBT = 0.8
_ROWS_AT_ONCE = 2048


@dataclass(frozen=True)
class Findings:
    """The near copies and the outliers in a set of images.

    Attributes:
        copies: The rows of each set of near copies, the largest set first.
        outlier_scores: How unusual each image is. A typical image scores 1.
        nearest: The rows of each image's neighbours, nearest first.
    """

    copies: list[list[int]]
    outlier_scores: Matrix
    nearest: Indices

    @classmethod
    def of(cls, features: Floats, thumbnails: NDArray[Any], digests: NDArray[Any]) -> Self:
        """Examine the images. Those with equal `digests` are exact copies."""
        # An exact copy is one node with its original, or many would crowd out all neighbours.
        _, firsts, nodes = np.unique(digests, return_index=True, return_inverse=True)
        pairs, scores = np.empty((0, 2), np.intp), np.ones(len(firsts))
        nearest = np.empty((len(firsts), 0), np.intp)
        if len(firsts) > 1:
            distances, nearest = _neighbours(features[firsts])
            pairs = near_copy_pairs(thumbnails, firsts, nearest)
            # The floor keeps the median above 0, even if most of the features are equal.
            scores = outlier_scores(distances, nearest, spacings_of(distances)).clip(1e-12)
        sets = defaultdict(list)
        for row, number in enumerate(joined_sets(len(firsts), pairs)[nodes]):
            sets[number].append(row)
        copies = sorted((rows for rows in sets.values() if len(rows) > 1), key=len, reverse=True)
        return cls(copies, (scores / np.median(scores))[nodes], firsts[nearest][nodes])

    @property
    def outliers(self) -> list[int]:
        """The rows of the images that stand clear of the rest, the most unusual first."""
        scores = self.outlier_scores
        spread = median_abs_deviation(scores, scale="normal")
        order = np.argsort(-scores, kind="stable")
        return order[scores[order] > 1 + max(_DEVIATIONS * spread, 0.1)].tolist()


@dataclass(frozen=True)
class LabelFindings:
    """The labels that look wrong.

    Attributes:
        doubts: One minus the probability of each image's label, or NaN if it cannot be judged.
        likely: The likeliest class of each image that was judged.
        suspects: The rows whose labels are probably wrong, the most doubtful first.
    """

    doubts: Matrix
    likely: Texts
    suspects: list[int]

    @classmethod
    def of(cls, features: Floats, labels: Texts) -> Self | None:
        """Judge the labels. Return None if they are too few, or are not classes."""
        counts = Counter(filter(None, labels))
        rows = [
            row for row, label in enumerate(labels) if counts[label or ""] >= _FEWEST_IN_A_CLASS
        ]
        names, classes = np.unique([str(labels[row]) for row in rows], return_inverse=True)
        if (
            len(rows) < max(_FEWEST_LABELS, counts.total() / 2)
            or len(names) < 2
            or are_tags(counts)
        ):
            return None
        found = doubt_labels(features[rows], classes)
        doubts, likely = np.full(len(labels), np.nan), list[str | None]([None] * len(labels))
        doubts[rows] = found.scores
        for row, name in zip(rows, names[found.likeliest].tolist(), strict=True):
            likely[row] = name
        is_suspect = (found.likeliest != classes) & (found.scores > _SURE_DOUBT)
        suspects = np.array(rows)[is_suspect]
        return cls(doubts, likely, suspects[np.argsort(-doubts[suspects], kind="stable")].tolist())


def directions(features: Floats, scale: tuple[Floats, Floats] | None = None) -> Floats:
    """Standardise the rows and scale them to length 1, so that dot products are cosines."""
    return normalize(standardised(features, scale), copy=False)


def likeness(features: Floats, query: Floats, scale: tuple[Floats, Floats]) -> Floats:
    """Return the cosine between each row and the one row of `query`, once both are standardised."""
    direction, parts = directions(query, scale)[0], slices(len(features), _ROWS_AT_ONCE)
    return np.concatenate([directions(features[part], scale) @ direction for part in parts])


def _neighbours(features: Floats) -> tuple[Matrix, Indices]:
    points = standardised(features)
    if (axes := search_axes(points)) is None:
        return nearest_others(points, _NEIGHBOURS)
    rows = nearest_others(points @ axes, _NEIGHBOURS)[1]
    # What makes an image unusual often lies outside the leading components.
    distances = [np.linalg.norm(points - points[column], axis=1) for column in rows.T]
    return np.column_stack(distances), rows
