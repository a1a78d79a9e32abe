"""Labels in a table or an array that has a column of 0 and 1 for each class or tag."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.labels.marks import value_of
from neural_harmonics.data.labels.tags import as_labels
from neural_harmonics.data.options import Uncertain
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.tables.cells import Row
from neural_harmonics.tables.numbers import is_missing

_WORDS = {"true": 1, "false": 0}
# These also answer questions such as "reviewed", so they are flags only in columns that are named.
_ANSWERS = {"yes": 1, "no": 0, "y": 1, "n": 0, "x": 1}
_FLAGS_FOR_EACH_SLIP = 9
# The flag of a cell such as NA.
_UNKNOWN = 2


class OneHot:
    """The labels that some `columns` of flags give. A blank is a 0, and −1 or NA is uncertain."""

    def __init__(
        self,
        path: Path,
        names: Sequence[str],
        rows: Sequence[Row],
        columns: Sequence[int],
        uncertain: Uncertain | None,
    ) -> None:
        self._path, self._names, self._rows, self._uncertain = path, names, rows, uncertain
        self.columns = columns

    @cached_property
    def labels(self) -> list[str]:
        """The labels are classes if each row that is filled in has one 1, and otherwise tags."""
        names = [unicodedata.normalize("NFC", self._names[column]) for column in self.columns]
        rows = list(zip(*map(self._flags, self.columns), strict=True))
        uncertain = self._uncertain or self._meaning_of_minus_one(rows)
        present = (1, -1, _UNKNOWN) if uncertain == "present" else (1,)
        lists = [
            None
            if {*row} <= {None, _UNKNOWN} or (uncertain == "unlabelled" and {*row} & {-1, _UNKNOWN})
            else [name for name, flag in zip(names, row, strict=True) if flag in present]
            for row in rows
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
        elif [] in lists and all(len(tags) < 2 for tags in lists if tags):
            logger.warning(
                f"No row of {self._path} has two 1s, and {lists.count([]):,} have none. Those "
                "count as labels with no tag. If they are unlabelled, leave their cells blank."
            )
        return as_labels(lists)

    def _flags(self, column: int) -> list[int | None]:
        cells = [row.cell(column).strip() for row in self._rows]
        known = {cell: _ANSWERS.get(cell.lower(), _flag(cell)) for cell in set(cells)}
        flags = [*map(known.get, cells)]
        for row, cell, flag in zip(self._rows, cells, flags, strict=True):
            if cell and flag is None:
                raise HarmonicsError(
                    f"Line {row.line} of {self._path} has {cell!r} under {self._names[column]}, "
                    "where the other rows have 0 or 1. Correct it."
                )
        return flags

    def _meaning_of_minus_one(self, rows: Sequence[tuple[int | None, ...]]) -> Uncertain:
        """As with any labels, −1 is the opposite of 1 if they are all, and alone it is no label."""
        kinds = {kind for kind in map(frozenset, rows) if kind - {None, _UNKNOWN}}
        if frozenset().union(*kinds) == {-1, 1}:
            return "absent"
        for row, flags in zip(self._rows, rows, strict=True):
            if (kind := frozenset(flags)) in kinds and kind & {-1, _UNKNOWN} and kind != {-1}:
                column = self.columns[flags.index(min(kind & {-1, _UNKNOWN}, key=str))]
                raise HarmonicsError(
                    f"Line {row.line} of {self._path} has {row.cell(column).strip()} under "
                    f"{self._names[column]}. Say what that means, with "
                    "--uncertain absent, present or unlabelled.\n"
                    "A blank counts as absent, unless all the flags of its row are blank."
                )
        return "unlabelled"


def holds_flags(rows: Sequence[Row], column: int) -> bool:
    """Whether a column holds flags. A few slips do not hide it, so that they can be named."""
    flags = slips = 0
    for cell, count in Counter(row.cell(column).strip() for row in rows).items():
        flags += count * (_flag(cell) in (-1, 0, 1))
        slips += count * (_flag(cell) is None and bool(cell))
        if (_FLAGS_FOR_EACH_SLIP + 1) * slips > len(rows):
            return False
    return 0 < flags >= _FLAGS_FOR_EACH_SLIP * slips


def are_one_hot(rows: Sequence[Row], columns: Sequence[int]) -> bool:
    """Whether every row that is filled in has exactly one 1."""
    cells = ([row.cell(column).strip() for column in columns] for row in rows)
    return all([*map(_flag, row)].count(1) == 1 for row in cells if not all(map(is_missing, row)))


def flagged_columns(flags: NDArray[Any]) -> list[list[int] | None] | None:
    """Return the columns that hold a 1 in each row of an array, or None if it is not of flags.

    A row that is all −1 or NaN has no label, but −1 is the opposite of 1 if there is no 0.
    """
    is_unlabelled, minus = (flags != flags).all(1), flags == -1
    if not ((flags == 1).any() and np.isin(flags[~is_unlabelled], (-1, 1)).all()):
        is_unlabelled |= minus.all(1)
        if not np.isin(flags[~is_unlabelled], (0, 1)).all():
            return None
    rows = zip(flags == 1, is_unlabelled, strict=True)
    return [None if is_blank else np.flatnonzero(row).tolist() for row, is_blank in rows]


def _flag(cell: str) -> int | None:
    if cell and is_missing(cell):
        return _UNKNOWN
    value = _WORDS.get(cell.lower(), value_of(cell))
    return int(value) if value is not None and value in (-1, 0, 1) else None
