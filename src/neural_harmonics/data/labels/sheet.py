"""The sheet that `suggest` writes for a person to fill in."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.labels.table import CHOSEN_COLUMN, RANDOM, PathTable
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.errors import HarmonicsError, abbreviate, counted, unless_damaged
from neural_harmonics.files import PathLike, replace_bytes, stamp_of
from neural_harmonics.logs import silenced
from neural_harmonics.tables.text import TextTable
from neural_harmonics.tables.workbooks import Workbook, has_notes_or_other_sheets
from neural_harmonics.tables.writing import output_path, unguarded

_SUFFIXES = (".csv", ".tsv", ".xlsx")
_REASONS = ("typical", "doubtful", RANDOM)


class LabelSheet:
    """The sheet to write. Make it before the work, since it may refuse to replace `out`.

    If `out` is the same kind of file as `labels`, it is that file with rows added. Otherwise it is
    a new table, which starts with the text of the earlier rows.

    Attributes:
        table: What `labels` holds, if it was given.
    """

    def __init__(
        self,
        out: PathLike,
        labels: PathLike | None,
        options: DataOptions,
        overwrite: bool,
        inputs: Iterable[object] = (),
    ) -> None:
        self._labels = None if labels is None else Path(labels).expanduser()
        self._options, self._overwrite = options, overwrite
        # A loss is named first, so that nobody is told to pass --overwrite in vain.
        self.path = output_path(out, _SUFFIXES, overwrite=True, inputs=inputs)
        self.shows_pictures = self.path.suffix.lower() == ".xlsx"
        self._open()

    def write(
        self, ids: Sequence[str], reasons: Sequence[str], pictures: Sequence[NDArray[np.uint8]] = ()
    ) -> None:
        """Add a row for each id, with the reason that it was chosen and perhaps its picture."""
        if self._stamps() != self._opened_at:  # Someone saved one of the files meanwhile.
            self._open()
        table = self.table
        rows = _rows_of(table) if table else [["path", "label"]]
        columns = table.columns if table else {"path": 0}
        file = self._kept or self._new(rows, columns["path"], ids)
        # A workbook's formulas may take more columns than its text does.
        width = file.width if isinstance(file, Workbook) else len(rows[0])
        if (chosen := columns.get("chosen")) is None:
            chosen, width = width, width + 1
            headers = table.header_lines if table and self._kept else [1]
            file.name_column(headers, chosen, CHOSEN_COLUMN)
        lines = range(file.last_line + 1, file.last_line + 1 + len(ids))
        for line, image_id, reason in zip(lines, ids, reasons, strict=True):
            cells = {columns["path"]: image_id, chosen: reason}
            for column in range(width):
                file.put(line, column, cells.get(column, ""))
        if isinstance(file, Workbook) and len(pictures):
            file.show(dict(zip(lines, pictures, strict=True)))
        replace_bytes(self.path, file.to_bytes())

    def _stamps(self) -> list[tuple[int, ...]]:
        return [stamp_of(path) for path in (self.path, self._labels) if path]

    def _open(self) -> None:
        self._opened_at = self._stamps()
        self.table = PathTable(self._labels, self._options) if self._labels else None
        self._kept = self._as_saved(self.table) if self.table else None
        if self.path.exists() and self.path.stat().st_size:
            if not (self._labels and self.path.samefile(self._labels)):
                self._require_nothing_lost()
            elif not self._kept:
                raise HarmonicsError(
                    f"{self.path} has no header, so rows cannot be added to it as it is. "
                    "Choose another --out."
                )
        output_path(self.path, _SUFFIXES, self._overwrite)

    def _as_saved(self, table: PathTable) -> TextTable | Workbook | None:
        """Open the user's own file for editing, if it is of the right kind and has a header."""
        is_alike = table.path.suffix.lower() == self.path.suffix.lower()
        if not (is_alike and table.sheet and table.header_lines):
            return None
        if not self.shows_pictures:
            return TextTable.of(table.sheet)
        with unless_damaged(table.path, "is laid out so that rows cannot be added"):
            return Workbook(table.path, table.sheet.title)

    def _new(self, rows: list[list[str]], paths: int, ids: Sequence[str]) -> TextTable | Workbook:
        if not self.shows_pictures:
            return TextTable.new(self.path, rows)
        longest = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        longest[paths] = max([longest[paths], *map(len, ids)])
        return Workbook.new(rows, [*longest, len(CHOSEN_COLUMN)])

    def _require_nothing_lost(self) -> None:
        """Refuse to replace `out` if a person has put anything in it that `labels` lacks."""
        old, new = self._read_out(), self.table
        remedy = "To add to it, pass it as --labels. Otherwise choose another --out."
        if lost := _labels(old) - _labels(new):
            raise HarmonicsError(
                f"{self.path} holds {counted(len(lost), 'label')} that would be lost. {remedy}"
            )
        if lost := _entries(old) - _entries(new):
            texts = abbreviate(sorted({repr(cell) for _, cell in lost}), 3)
            raise HarmonicsError(f"{self.path} holds cells that would be lost: {texts}. {remedy}")
        with unless_damaged(self.path, "is not xlsx"):
            if self.shows_pictures and has_notes_or_other_sheets(self.path):
                raise HarmonicsError(
                    f"{self.path} has comments or other sheets that would be lost. {remedy}"
                )

    def _read_out(self) -> PathTable:
        # The options describe `labels` or the data, and so may not fit this file.
        for options in (self._options, NO_OPTIONS):
            try:
                with silenced():
                    (table := PathTable(self.path, options, may_be_empty=True)).written("label")
                return table
            except HarmonicsError as error:
                cause = error
        raise HarmonicsError(
            f"{cause}\nIt may hold labels, so it is not replaced. Mend it, or choose another --out."
        )


def _rows_of(table: PathTable) -> list[list[str]]:
    """Return the header and the rows, up to the last column that holds anything."""
    roles = {column: role for role, column in table.columns.items() if table.header_line < 0}
    names = [roles.get(column, name) for column, name in enumerate(table.names)]
    rows = [names, *(row.cells for row in table.rows)]
    width = max(place + 1 for row in rows for place, cell in enumerate(row) if cell)
    return [[*map(unguarded, row[:width]), *[""] * (width - len(row))] for row in rows]


def _labels(table: PathTable | None) -> set[tuple[str, str]]:
    pairs = zip(table.cells("path"), table.written("label"), strict=True) if table else ()
    return {(path, label) for path, label in pairs if label}


def _entries(table: PathTable | None) -> set[tuple[str, str]]:
    """Return each cell that is no label and that `suggest` did not write, with its row's path."""
    if not table:
        return set()
    paths = dict(zip((row.line for row in table.rows), table.cells("path"), strict=True))
    return {
        (paths.get(line, ""), unguarded(cell.strip()))
        for line, cells in (table.sheet.rows if table.sheet else table.rows)
        for column, cell in enumerate(cells)
        if cell.strip() and line not in table.header_lines
        if not (line in paths and column in (table.columns["path"], table.columns.get("label")))
        if not (column == table.columns.get("chosen") and cell in _REASONS)
    }
