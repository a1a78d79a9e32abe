"""The page that `audit` writes, which shows each finding beside its evidence."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from neural_harmonics.data.sources.base import Texts
from neural_harmonics.display.audit import sentences
from neural_harmonics.display.page import write_page
from neural_harmonics.display.pictures import as_webp, read_pictures
from neural_harmonics.features.extraction import Extraction, FeatureExtractor
from neural_harmonics.features.findings import Findings, LabelFindings, spans

_MOST_SETS, _MOST_IN_A_SET, _MOST_SHOWN, _NEIGHBOURS_SHOWN = 60, 8, 40, 3
_PICTURE_SIDE = 160


def write_audit_page(
    path: Path,
    summary: dict[str, Any],
    findings: Findings,
    of_labels: LabelFindings | None,
    columns: dict[str, Texts],
    found: Extraction,
    extractor: FeatureExtractor,
) -> None:
    """`columns` has each image's id, label and split."""

    def spanned(rows: Sequence[int]) -> list[str]:
        kinds = {"split": "splits", "label": "classes"}
        return [kinds[key] for key in kinds if spans(rows, columns[key])]

    def with_neighbours(rows: list[int]) -> list[list[int]]:
        return [
            [row, *findings.nearest[row, :_NEIGHBOURS_SHOWN].tolist()] for row in rows[:_MOST_SHOWN]
        ]

    sets = sorted(findings.copies, key=lambda rows: not spanned(rows))[:_MOST_SETS]
    outliers = with_neighbours(findings.outliers)
    suspects = with_neighbours(of_labels.suspects if of_labels else [])
    strips = [*(rows[:_MOST_IN_A_SET] for rows in sets), *outliers, *suspects]
    shown = sorted({row for strip in strips for row in strip})
    pictures = read_pictures(extractor, found.source, found.index, shown)
    images = {
        row: {
            "webp": as_webp(picture, _PICTURE_SIDE),
            **{key: columns[key][row] for key in columns},
        }
        for row, picture in zip(shown, pictures, strict=True)
    }
    write_page(
        path,
        "audit.html",
        name=found.source.name,
        summary=summary,
        sentences=sentences(summary),
        images=images,
        sets=[(rows[:_MOST_IN_A_SET], len(rows), spanned(rows)) for rows in sets],
        outliers=outliers,
        suspects=suspects,
        scores=findings.outlier_scores,
        of_labels=of_labels,
    )
