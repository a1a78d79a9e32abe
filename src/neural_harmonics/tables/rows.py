"""A table's cells as text, in little more memory than the text itself."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from neural_harmonics.tables.cells import Row, StoredNumber

_ROWS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Rows(Sequence[Row]):
    """The rows of a table. Indexing by a slice or a mask gives `Rows` that share the cells.

    Attributes:
        cells: The cells of every row, one after another.
        is_stored: Whether each is a `StoredNumber`. It is empty if none can be.
    """

    cells: pa.StringArray
    is_stored: NDArray[np.bool_]
    lines: NDArray[np.int64]
    starts: NDArray[np.int64]
    widths: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Iterator[Row], is_typed: bool) -> Self:
        # The buffers grow in place, since joining Arrow arrays would need the memory twice.
        text, offsets, is_stored = bytearray(), array("i", [0]), bytearray()
        lines, widths = array("q"), array("q")
        while batch := list(islice(rows, _ROWS_AT_ONCE)):
            cells = list(chain.from_iterable(row.cells for row in batch))
            _, ends, characters = pa.array(cells, pa.string()).buffers()
            offsets.frombytes((np.frombuffer(ends, np.int32, len(cells), 4) + len(text)).tobytes())
            text.extend(characters)
            lines.extend(row.line for row in batch)
            widths.extend(len(row.cells) for row in batch)
            if is_typed:
                is_stored.extend(isinstance(cell, StoredNumber) for cell in cells)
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

    def packed_column(self, place: int) -> pa.StringArray:
        """Return one column's cells. A row that is too short gives a blank."""
        at = pa.array(self.starts + place, mask=self.widths <= place)
        return pc.fill_null(self.cells.take(at), "")

    def column(self, place: int) -> list[str]:
        cells = self.packed_column(place).to_pylist()
        if not len(self.is_stored):
            return cells
        is_stored = self.is_stored.take(self.starts + place, mode="clip") & (self.widths > place)
        return _typed(cells, is_stored)


def _typed(cells: list[str], is_stored: NDArray[np.bool_]) -> list[str]:
    for place in np.flatnonzero(is_stored):
        cells[place] = StoredNumber(cells[place])
    return cells
