"""A table's cell as text, and a row of them."""

from decimal import Decimal
from typing import Any, NamedTuple


class StoredNumber(str):
    """A cell that the file holds as a number, so that its point is surely a decimal point."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, place: int | None) -> str:
        """Return the cell at `place`, or a blank if the row has none there."""
        return self.cells[place] if place is not None and place < len(self.cells) else ""


def cell_text(value: Any) -> str:
    """Write a typed cell as a spreadsheet shows it, so that 1.0 and "1" name one class."""
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return StoredNumber(int(value))
    return StoredNumber(value) if isinstance(value, float | Decimal) else str(value)
