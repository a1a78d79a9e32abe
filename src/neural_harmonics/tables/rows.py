"""A table's cells as text, in little more memory than the text itself."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_CELLS_AT_ONCE = 2**16


class StoredNumber(str):
    """A cell that the file holds as a number, so that its point is surely a decimal point."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True, eq=False)
class Rows(Sequence[Row]):
    """A slice or a mask gives other `Rows`, which share the cells.

    Attributes:
        cells: Those of every row, one after another.
        is_stored: Whether each is a `StoredNumber`. It is empty if none can be.
    """

    cells: pa.StringArray
    is_stored: NDArray[np.bool_]
    lines: NDArray[np.int64]
    starts: NDArray[np.int64]
    widths: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Iterable[Row], is_typed: bool) -> Self:
        text, offsets, is_stored = bytearray(), array("i", [0]), bytearray()
        lines, widths, waiting = array("q"), array("q"), list[str]()

        def store() -> None:
            _, ends, characters = pa.array(waiting, pa.string()).buffers()
            moved = np.frombuffer(ends, np.int32)[1 : len(waiting) + 1] + np.int32(len(text))
            offsets.frombytes(moved.tobytes())
            text.extend(characters)
            if is_typed:
                is_stored.extend(isinstance(cell, StoredNumber) for cell in waiting)
            waiting.clear()

        for line, cells in rows:
            lines.append(line)
            widths.append(len(cells))
            waiting += cells
            if len(waiting) >= _CELLS_AT_ONCE:
                store()
        store()
        flat = pa.StringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))
        starts = np.cumsum(widths, dtype=np.int64) - widths
        return cls(flat, np.frombuffer(is_stored, bool), np.array(lines), starts, np.array(widths))

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, at: Any) -> Any:
        line, start, width = self.lines[at], self.starts[at], self.widths[at]
        if np.ndim(line):
            return replace(self, lines=line, starts=start, widths=width)
        places = slice(start, start + width)
        return Row(int(line), _typed(self.cells[places].to_pylist(), self.is_stored[places]))

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def where(self, keeps: Callable[[Row], bool], among: Iterable[object]) -> Self:
        """Without the rows that fail `keeps`. Only those that `among` marks are asked."""
        return self[
            np.array([not is_asked or keeps(self[i]) for i, is_asked in enumerate(among)], bool)
        ]

    def packed_column(self, place: int) -> pa.StringArray:
        """A row that is too short has a blank."""
        at = pa.array(self.starts + place, mask=self.widths <= place)
        return pc.fill_null(self.cells.take(at), "")

    def column(self, place: int) -> list[str]:
        cells = self.packed_column(place).to_pylist()
        if not len(self.is_stored):
            return cells
        return _typed(
            cells, self.is_stored.take(self.starts + place, mode="clip") & (self.widths > place)
        )


def _typed(cells: list[str], is_stored: NDArray[np.bool_]) -> list[str]:
    for place in np.flatnonzero(is_stored):
        cells[place] = StoredNumber(cells[place])
    return cells
