"""Labels in a table that has a column of 0 and 1 for each class or tag."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from neural_harmonics.data.labels.tags import as_labels
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.tables.rows import Row

_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
_FLAGS_FOR_EACH_SLIP = 9


class OneHot:
    """Labels from columns of flags. `columns` are those of `candidates` that hold only flags."""

    def __init__(
        self, path: Path, names: Sequence[str], rows: Sequence[Row], candidates: Sequence[int]
    ) -> None:
        self._path, self._names, self._rows, self._slip = path, names, rows, ""
        self.columns = [*filter(self._holds_flags, candidates)]

    @cached_property
    def labels(self) -> list[str]:
        """The labels are classes if each row that is filled in has one 1, and otherwise tags."""
        if self._slip:
            raise HarmonicsError(self._slip)
        names = [unicodedata.normalize("NFC", self._names[column]) for column in self.columns]
        lists = [
            [name for name, cell in zip(names, cells, strict=True) if _FLAGS.get(cell)]
            if any(cells)
            else None
            for cells in zip(*map(self._cells, self.columns), strict=True)
        ]
        odd = [
            self._rows[i].line
            for i, tags in enumerate(lists)
            if tags is not None and len(tags) != 1
        ]
        if 0 < _FLAGS_FOR_EACH_SLIP * len(odd) < len(lists):
            logger.warning(
                f"The columns of {self._path} are read as tags, and not as classes, only because "
                f"these lines do not have exactly one 1: {abbreviate(odd)}."
            )
        return as_labels(lists)

    def _cells(self, column: int) -> list[str]:
        return [row.cell(column).strip().lower() for row in self._rows]

    def _holds_flags(self, column: int) -> bool:
        """Whether a column holds only flags. If it nearly does, note the slip for `labels`."""
        cells = self._cells(column)
        slips = [i for i, cell in enumerate(cells) if cell and cell not in _FLAGS]
        flags = sum(cell in _FLAGS for cell in cells)
        if slips and flags >= _FLAGS_FOR_EACH_SLIP * len(slips):
            self._slip = (
                f"Line {self._rows[slips[0]].line} of {self._path} has {cells[slips[0]]!r} under "
                f"{self._names[column]}, where the other rows have 0 or 1. Correct it."
            )
        return flags > 0 and not slips
