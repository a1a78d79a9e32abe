"""What an audit found, by the images' ids."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypedDict

import numpy as np
import pyarrow as pa

from neural_harmonics.data.sources.base import Texts, spans
from neural_harmonics.errors import counted
from neural_harmonics.features.findings import Findings, LabelFindings
from neural_harmonics.logs import timed

if TYPE_CHECKING:
    from neural_harmonics.features.features import Features

_FORMAT = 1


class AuditCounts(TypedDict):
    format: int
    images: int
    labelled: int
    duplicate_groups: int
    duplicates: int
    duplicates_across_splits: int
    duplicates_across_classes: int
    outliers: int
    doubtful_labels: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `Features.audit` found. It prints as a few sentences."""

    features: "Features"
    splits: Texts
    findings: Findings
    of_labels: LabelFindings | None

    @classmethod
    def of(cls, features: "Features", splits: Texts) -> Self:
        with timed("Finding near copies and outliers"):
            findings = Findings.of(features.plain, features.thumbnails)
        with timed("Judging the labels"):
            of_labels = LabelFindings.of(features.values, features.labels)
        return cls(features, splits, findings, of_labels)

    @property
    def copies(self) -> list[list[str]]:
        """The ids of each set of near copies, the largest set first."""
        return [*map(self._named, self.findings.copies)]

    @property
    def outliers(self) -> list[str]:
        """The ids of the images that stand clear of the rest, the most unusual first."""
        return self._named(self.findings.outliers)

    @property
    def doubtful_labels(self) -> list[str]:
        """The ids of the images whose labels look wrong, the most doubtful first."""
        return self._named(self.of_labels.suspects) if self.of_labels else []

    @property
    def table(self) -> pa.Table:
        """A row for each image, with the columns of audit.csv. It has `to_pandas()`."""
        features, of_labels, count = self.features, self.of_labels, len(self.features)
        sets = enumerate(self.findings.copies, 1)
        numbers = {row: number for number, rows in sets for row in rows}
        columns = {
            "id": features.ids,
            "duplicate_group": pa.array(map(numbers.get, range(count)), pa.int64()),
            "outlier_score": self.findings.outlier_scores,
        }
        if any(features.labels):
            doubts = of_labels.doubts if of_labels else np.full(count, np.nan)
            columns["label_doubt"] = pa.array(doubts, mask=np.isnan(doubts))
            columns["likely_label"] = of_labels.likely if of_labels else [None] * count
            columns["label"] = features.labels
        return pa.table(columns | ({"split": self.splits} if any(self.splits) else {}))

    def counts(self) -> AuditCounts:
        copies, labels = self.findings.copies, self.features.labels
        return {
            "format": _FORMAT,
            "images": len(self.features),
            "labelled": sum(map(bool, labels)),
            "duplicate_groups": len(copies),
            "duplicates": sum(map(len, copies)),
            "duplicates_across_splits": sum(spans(rows, self.splits) for rows in copies),
            "duplicates_across_classes": sum(spans(rows, labels) for rows in copies),
            "outliers": len(self.findings.outliers),
            "doubtful_labels": len(self.of_labels.suspects) if self.of_labels else None,
        }

    def __repr__(self) -> str:
        return "\n".join(sentences(self.counts()))

    def _named(self, rows: list[int]) -> list[str]:
        return [self.features.ids[row] for row in rows]


def sentences(counts: AuditCounts) -> list[str]:
    copies = f"Near copies: {counted(counts['duplicate_groups'], 'set')}"
    copies += f", of {counts['duplicates']:,} images in all." if counts["duplicates"] else "."
    if across := counts["duplicates_across_splits"]:
        copies += f" Sets that span splits: {across:,}."
    if across := counts["duplicates_across_classes"]:
        copies += f" Sets that span classes: {across:,}."
    lines = [copies, f"Outliers: {counts['outliers']:,} of the {counts['images']:,} images."]
    if counts["doubtful_labels"] is None:
        return [
            *lines,
            "Labels were not judged. That takes 20, in classes of three images or more.",
        ]
    return [*lines, f"Doubtful labels: {counts['doubtful_labels']:,} of {counts['labelled']:,}."]
