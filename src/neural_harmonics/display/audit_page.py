"""The table that `audit` writes, and the page that shows each finding beside its evidence."""

from collections.abc import Sequence
from pathlib import Path

from neural_harmonics.data.sources.base import Texts, spans
from neural_harmonics.display.pictures import as_webp, read_pictures
from neural_harmonics.display.rendering import write_page
from neural_harmonics.features.auditing import Audit, sentences
from neural_harmonics.features.findings import representatives
from neural_harmonics.files import atomic_write
from neural_harmonics.tables.writing import write_delimited

_MOST_SETS, _MOST_IN_A_SET, _MOST_SHOWN, _NEIGHBOURS_SHOWN = 60, 8, 40, 3
_PICTURE_SIDE = 160


def write_audit_table(path: Path, audit: Audit) -> None:
    forms = {"outlier_score": "{:.5g}", "label_doubt": "{:.8g}"}
    columns = [
        [name, *(None if cell is None else forms.get(name, "{}").format(cell) for cell in cells)]
        for name, cells in audit.table.to_pydict().items()
    ]
    with atomic_write(path) as scratch:
        write_delimited(scratch, zip(*columns, strict=True))


def write_audit_page(path: Path, audit: Audit) -> None:
    found, findings, of_labels = audit.features, audit.findings, audit.of_labels
    columns: dict[str, Texts] = {"id": found.ids, "label": found.labels, "split": audit.splits}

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
    some = [representatives(rows, _MOST_IN_A_SET, audit.splits, found.labels) for rows in sets]
    strips = [*some, *outliers, *suspects]
    shown = sorted({row for strip in strips for row in strip})
    pictures = read_pictures(found, shown)
    images = {
        row: {
            "webp": as_webp(picture, _PICTURE_SIDE),
            **{key: columns[key][row] for key in columns},
        }
        for row, picture in zip(shown, pictures, strict=True)
    }
    counts = audit.counts()
    write_page(
        path,
        "audit.html",
        name=found.source.name,
        summary=counts,
        sentences=sentences(counts),
        images=images,
        sets=[(few, len(rows), spanned(rows)) for few, rows in zip(some, sets, strict=True)],
        outliers=outliers,
        suspects=suspects,
        scores=findings.outlier_scores,
        of_labels=of_labels,
    )
