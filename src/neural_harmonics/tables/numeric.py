"""Finding the numbers in a table: under its header, and apart from its ids and text."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neural_harmonics.array_types import Matrix
from neural_harmonics.errors import HarmonicsError, abbreviate, unknown
from neural_harmonics.logs import logger
from neural_harmonics.options import validate
from neural_harmonics.tables.cells import Row
from neural_harmonics.tables.numbers import Mark, decimal_mark, is_missing, is_number, number
from neural_harmonics.tables.reading import (
    Sheet,
    names_a_total,
    plain_name,
    read_sheet,
    require_no_overflow,
)
from neural_harmonics.tables.rows import Rows

_ROWS_SAMPLED = 500
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|code|key|date|timestamp))\W*$|[a-z](Id|ID)$"
    r"|(?i:^(index|no|nr|row|zip|postcode|label|class|species|target|split|group|unnamed: \d+))\W*$"
)
# Leading zeros, or more digits than a float holds.
_ID_VALUE = re.compile(r"0\d+|\d{16,}")
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"
_UNIT = re.compile(r"[-–—]|(?!inf)[^\d<>#+\-−.,].*", re.IGNORECASE)
_UNNAMED = re.compile(r"Unnamed: \d+")
_WHOLE = re.compile(r"-?\d+([.,]0{1,2})?")
_SUMMARIES = {"all", "sum", "mean", "average", "avg", "median", "sd", "std", "min", "max", "count"}
_FEWEST_IN_A_RUN = 5
_MARKS = {".": "point", ",": "comma"}


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table of numbers. Each is worked out from the table unless it is given.

    Args:
        columns: The columns to use, by name or position, separated by commas. In a file of
            several arrays, the array to use.
        ignore: Columns to keep as text, by name or position.
        header: Whether a row names the columns: true or false.
        decimal: The decimal mark: a point or a comma.
        sheet: The sheet to read, in a workbook that has several.
    """

    columns: str | list[str] | None = None
    ignore: str | list[str] | None = None
    header: bool | None = None
    decimal: Mark | None = None
    sheet: str | None = None


@dataclass(frozen=True)
class NumericTable:
    """The rows of data in a sheet.

    Attributes:
        names: The name of every column. Without a header, these are the positions, from 1.
        used: The positions of the columns in `values`, where a missing cell is NaN.
    """

    sheet: Sheet
    rows: Rows
    names: list[str]
    used: list[int]
    values: Matrix
    mark: Mark

    def texts(self) -> dict[str, list[str]]:
        """Return the columns that are not used as numbers and are not empty, by distinct names."""
        texts: dict[str, list[str]] = {}
        for place in sorted(set(range(len(self.names))) - set(self.used)):
            if any(cells := self.rows.column(place)):
                name = self.names[place]
                name = f"column {name}" if name == str(place + 1) else name
                texts[f"{name} ({place + 1})" if name in texts else name] = cells
        return texts


def read_numeric(path: Path, given: Mapping[str, object]) -> NumericTable:
    options = TableOptions(**validate(TableOptions, given, "option"))
    sheet = read_sheet(path, options.sheet, _starts_as_a_number, may_be_edited=False)
    header, rows = _split_header(sheet, options.header)
    rows = _without_summaries(rows)
    first = header or rows[0]
    require_no_overflow(sheet, first, rows[rows.widths > len(first.cells)])
    titles = header.cells if header else [""] * len(rows[0].cells)
    names = [title.strip() or str(place) for place, title in enumerate(titles, 1)]
    # pandas and R write their index first, under no name.
    has_index = header is not None and not titles[0].strip()
    read = (_plain(rows, place) for place in range(len(names)))
    # Each plain column, and whether it has a fraction. Keeping the values would take much memory.
    plain = {i: bool((column % 1 > 0).any()) for i, column in enumerate(read) if column is not None}
    used = _choose_columns(rows, names, plain, options, sheet.keys or [0] * has_index)
    if not used:
        raise HarmonicsError(f"{path} has no column of numbers, only {abbreviate(names)}.")

    telling = (pair for place in used for pair in _telling_cells(rows, place, place in plain))
    mark = options.decimal or decimal_mark(path, telling, sheet.delimiter)
    values = np.empty((len(rows), len(used)))
    for index, place in enumerate(used):
        in_bulk = _plain(rows, place) if mark == "." and place in plain else None
        values[:, index] = _numbers(path, rows, place, names, mark) if in_bulk is None else in_bulk
    table = NumericTable(sheet, rows, names, used, values, mark)
    kept = f" Not used as numbers: {abbreviate(list(texts))}." if (texts := table.texts()) else ""
    under = "" if header else ", with no header"
    taken = abbreviate([names[place] for place in used])
    logger.info(
        f"{path} has {len(rows):,} rows{under}, and numbers in these columns: {taken}.{kept}"
    )
    return table


def _starts_as_a_number(cell: str) -> bool:
    return cell.lstrip("+-−")[:1].isdigit()


def _plain(rows: Rows, place: int) -> Matrix | None:
    """Read a whole column at once, or return None unless all its cells are plain numbers."""
    cells = rows.packed_column(place)
    cells = pc.if_else(pc.equal(cells, ""), "nan", cells)
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.float64())  # Arrow takes long to refuse a whole column of text.
        values = cells.cast(pa.float64()).to_numpy()
        return None if np.isinf(values).any() else values
    return None


def _telling_cells(rows: Rows, place: int, is_plain: bool) -> Iterable[tuple[int, str]]:
    """Return the cells that can show the decimal mark, each after the number of its line."""
    if len(rows.is_stored) or not is_plain:
        return zip(rows.lines.tolist(), rows.column(place), strict=True)
    doubtful = pc.match_substring_regex(cells := rows.packed_column(place), _THOUSANDS)
    sure = pc.and_not(pc.match_substring(cells, "."), doubtful)
    firsts = (pc.index(mask, True).as_py() for mask in (sure, doubtful))
    return [(int(rows.lines[row]), cells[row].as_py()) for row in firsts if row >= 0]


def _numbers(path: Path, rows: Rows, place: int, names: list[str], mark: Mark) -> Matrix:
    numbers = [number(cell, mark) for cell in rows.column(place)]
    for row, value in enumerate(numbers):
        if value is None or abs(value) == np.inf:
            line, cells = rows[row]
            raise HarmonicsError(
                f"Line {line} of {path} has {cells[place][:40]!r} in column {names[place]}, "
                f"which is not a finite number with a decimal {_MARKS[mark]}.\n"
                "Correct or empty that cell, or pass the column to --ignore."
            )
    return np.array(numbers)


def _is_numeric(cells: Sequence[str]) -> bool:
    """A column in which a third are numbers is a damaged column of numbers, and not text."""
    known = [cell for cell in cells if not is_missing(cell)]
    return 3 * sum(map(is_number, known)) >= len(known) > 0


def _split_header(sheet: Sheet, has_header: bool | None) -> tuple[Row | None, Rows]:
    """Return the header, if any, and the data. Titles and repeats of the header are left out."""
    if has_header is False:
        return None, sheet.rows
    sample = sheet.rows[1:][-_ROWS_SAMPLED:]
    width = sample.widths.max(initial=0)
    numeric = [place for place in range(width) if _is_numeric(sample.column(place))]

    def is_title(row: Row) -> bool:
        filled = [place for place, cell in enumerate(row.cells) if cell.strip()]
        starts_with_text = number(row.cells[filled[0]], ".") is None
        return starts_with_text and 2 * len(set(filled) & set(numeric)) <= len(numeric) > 1

    start = next((index for index, row in enumerate(sheet.rows) if not is_title(row)), 0)
    first, rest = sheet.rows[start], sheet.rows[start + 1 :]
    if start and all(map(is_number, first.cells)) and len(sheet.rows[start - 1].cells) > 1:
        # Unquoted decimal commas widen every row, until the header looks like a title.
        require_no_overflow(sheet, sheet.rows[start - 1], [first])
    if not (has_header or not numeric or _is_header(sheet.path, first, rest, numeric, start > 0)):
        return None, sheet.rows[start:]
    if len(rest) > 1 and _holds_units(rest[0], numeric):
        logger.warning(f"Line {rest[0].line} is taken to hold units, and is not data.")
        rest = rest[1:]
    starts = enumerate(rest.column(0))
    is_data = [cell != first.cells[0] or rest[row].cells != first.cells for row, cell in starts]
    if not (rows := rest[np.array(is_data, bool)]):
        raise HarmonicsError(f"{sheet.path} has a header and no rows.")
    return first, rows


def _holds_units(row: Row, numeric: Sequence[int]) -> bool:
    """Whether a row has words or dashes above the columns of numbers, and nothing else."""
    filled = {place: text for place, cell in enumerate(row.cells) if (text := cell.strip())}
    return 2 * len(filled) > len(numeric) and all(
        place in numeric and _UNIT.fullmatch(text) and (text in "-–—" or not is_missing(text))
        for place, text in filled.items()
    )


def _without_summaries(rows: Rows) -> Rows:
    """Leave out totals, wherever they are, and any notes and statistics under the table."""

    def is_footer(row: Row) -> bool:
        first, *rest = filter(str.strip, row.cells)
        is_note = not rest and len(rows[0].cells) > 1 and not is_number(first)
        return is_note or names_a_total(first) or plain_name(first) in _SUMMARIES

    end = next((i for i in range(len(rows), 0, -1) if not is_footer(rows[i - 1])), len(rows))
    is_kept = [not names_a_total(cell) for cell in rows[:end].column(0)]
    kept = rows[:end][np.array(is_kept, bool)] or rows
    if dropped := np.setdiff1d(rows.lines, kept.lines).tolist():
        logger.warning(
            f"These lines hold totals or notes, and are not data: {abbreviate(dropped)}."
        )
    return kept


def _is_header(path: Path, first: Row, rest: Rows, numeric: list[int], titled: bool) -> bool:
    cells = [first.cell(place) for place in numeric]
    if not all(is_number(cell) or is_missing(cell) for cell in cells):
        return True
    steps = _steps(cells)
    rises = len(steps) >= 2 and min(steps) > 0
    # Years, wavelengths and positions name columns, and rise as the rows of data seldom do.
    others = [_steps([row.cell(place) for place in numeric]) for row in rest[:20]]
    stands_out = rises and 2 * sum(min(other, default=0) > 0 for other in others) < len(others)
    if stands_out and len(set(steps)) == 1 and all(c.strip().isdigit() for c in cells if c):
        return True
    has_text = not all(is_number(cell) or is_missing(cell) for cell in first.cells)
    if titled or has_text or (stands_out and len(cells) >= _FEWEST_IN_A_RUN):
        raise HarmonicsError(
            f"Line {first.line} of {path} could be a header or data. "
            "Pass --header true or --header false."
        )
    return False


def _steps(cells: Sequence[str]) -> list[float]:
    values = (number(cell, ".") or number(cell, ",") or 0 for cell in cells if is_number(cell))
    return [after - before for before, after in pairwise(values)]


def _choose_columns(
    rows: Rows,
    names: list[str],
    plain: Mapping[int, bool],
    options: TableOptions,
    keys: Sequence[int],
) -> list[int]:
    def is_data(place: int) -> bool:
        if plain.get(place):  # No id has a fraction.
            return place not in keys
        if all(map(is_missing, cells := rows.column(place))):
            # An empty column counts if it has a name.
            return names[place] != str(place + 1) and not _UNNAMED.fullmatch(names[place])
        return place not in keys and _is_numeric(cells) and not _is_id(names[place], cells, place)

    ignored = _named(options.ignore or [], names)
    chosen = (
        _named(options.columns, names) if options.columns else filter(is_data, range(len(names)))
    )
    return [place for place in chosen if place not in ignored]


def _is_id(name: str, cells: list[str], place: int) -> bool:
    if not all(_WHOLE.fullmatch(cell.strip()) or not is_number(cell) for cell in cells):
        return False
    counts_rows = len(cells) >= _FEWEST_IN_A_RUN and set(_steps(cells) if place == 0 else ()) == {1}
    is_code = any(_ID_VALUE.fullmatch(cell.strip()) for cell in cells)
    return counts_rows or is_code or bool(_ID_NAME.search(name))


def _named(wanted: str | list[str], names: list[str]) -> list[int]:
    places = set()
    for name in map(str.strip, wanted.split(",") if isinstance(wanted, str) else wanted):
        found = [place for place, own in enumerate(names) if own == name] or [
            place
            for place, own in enumerate(names)
            if plain_name(name) in (plain_name(own), str(place + 1))
        ]
        if not found:
            raise unknown("column", name, names)
        places.update(found)
    return sorted(places)
