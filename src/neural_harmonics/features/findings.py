"""What an audit finds in a set of images: near copies, outliers and doubtful labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import median_abs_deviation

from neural_harmonics.array_types import Floats, Indices, Matrix
from neural_harmonics.classify.doubts import doubt_labels
from neural_harmonics.classify.near_copies import near_copy_sets
from neural_harmonics.classify.outliers import outliers_among
from neural_harmonics.data.labels.tags import are_tags
from neural_harmonics.data.sources.base import Texts

# An outlier is this many robust deviations above the typical score.
_DEVIATIONS = 4
_FEWEST_LABELS, _FEWEST_IN_A_CLASS = 20, 3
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
    def of(cls, features: Floats, thumbnails: NDArray[Any]) -> Self:
        sets = near_copy_sets(features, thumbnails)
        members = defaultdict(list)
        for row, number in enumerate(sets.tolist()):
            members[number].append(row)
        copies = sorted((rows for rows in members.values() if len(rows) > 1), key=len, reverse=True)
        # One image stands for its copies, which would otherwise vouch for each other.
        firsts = np.unique(sets, return_index=True)[1]
        if len(firsts) == 1:
            return cls(copies, np.ones(len(sets)), np.empty((len(sets), 0), np.intp))
        scores, nearest = outliers_among(features, thumbnails, firsts)
        # The floor keeps the median above 0, even if most of the features are equal.
        scores = scores.clip(1e-12)
        return cls(copies, (scores / np.median(scores))[sets], nearest[sets])

    @property
    def outliers(self) -> list[int]:
        """The rows of the images that stand clear of the rest, the most unusual first."""
        scores = self.outlier_scores
        spread = median_abs_deviation(scores, scale="normal")
        order = np.argsort(-scores, kind="stable")
        return order[scores[order] > 1 + max(_DEVIATIONS * spread, 0.1)].tolist()


def representatives(rows: Sequence[int], most: int, *columns: Texts) -> list[int]:
    """Choose `most` of a set of copies to show, beginning with one of each split or label."""
    kinds = {tuple(column[row] for column in columns): row for row in reversed(rows)}
    return sorted([*dict.fromkeys([*kinds.values(), *rows])][:most])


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
        suspects = np.array(rows)[found.is_suspect]
        return cls(doubts, likely, suspects[np.argsort(-doubts[suspects], kind="stable")].tolist())
