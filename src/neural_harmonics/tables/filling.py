"""Writing a table again with its gaps filled, and everything else where it stood."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from neural_harmonics.array_types import Matrix
from neural_harmonics.files import atomic_write
from neural_harmonics.tables.cells import StoredNumber
from neural_harmonics.tables.numeric import NumericTable
from neural_harmonics.tables.reading import TEXT_SUFFIXES, usual_delimiter
from neural_harmonics.tables.workbooks import escaped
from neural_harmonics.tables.writing import write_delimited

# The values to write, by line and column.
Fills = dict[tuple[int, int], float]

# A filled value is written to this many digits of its column's deviation.
_DIGITS = 6
_FEWEST_TO_SHOW_A_KIND = 8


class Guess(TypedDict):
    """A filled cell that the data hardly determines."""

    line: int
    column: str


class Completion(TypedDict):
    """What `complete` did. An array's lines and columns count from 1, as a table's do.

    Attributes:
        error: The model's, on `held_out` cells, in standard deviations of a column.
        baseline_error: That of the columns' means, on the same cells.
        unfilled: For each column of text, the number of gaps that stay in it.
        values: The numbers of `columns` with their gaps filled, if no file was written.
    """

    format: int
    rows: int
    columns: list[str]
    filled: int
    rank: int
    held_out: int
    error: float | None
    baseline_error: float | None
    guesses: list[Guess]
    empty_lines: list[int]
    empty_columns: list[str]
    unfilled: dict[str, int]
    values: NotRequired[Matrix]


def suffixes_for(source: Path) -> list[str]:
    """A table can be written as its own kind, or as text."""
    return list(dict.fromkeys([source.suffix.lower(), ".csv", ".tsv"]))


def like_the_known(known: Matrix, completed: Matrix) -> Matrix:
    """Keep each column to its kind: two values, whole numbers, or no value below zero."""
    result = completed.copy()
    for given, filled in zip(known.T, result.T, strict=True):
        if len(seen := given[~np.isnan(given)]) < _FEWEST_TO_SHOW_A_KIND:
            continue
        if len(values := np.unique(seen)) == 2:
            filled[filled < values.mean()], filled[filled >= values.mean()] = values
        if (values == values.round()).all():
            filled[:] = filled.round() + 0.0  # Not −0.
        if values[0] >= 0:
            filled[filled < 0] = 0
    return result


def write_filled(path: Path, table: NumericTable, completed: Matrix) -> None:
    fills: Fills = {}
    for place, known, values in zip(table.used, table.values.T, completed.T, strict=True):
        if len(gaps := np.flatnonzero(np.isnan(known) & ~np.isnan(values))):
            spread = max(np.nanstd(known), 1e-9 * np.nanmax(np.abs(known))) or 1
            decimals = max(0, _DIGITS - math.ceil(math.log10(spread)))
            fills |= {
                (int(table.rows.lines[i]), place): round(float(values[i]), decimals) for i in gaps
            }
    suffix = path.suffix.lower()
    with atomic_write(path) as scratch:
        if suffix in TEXT_SUFFIXES:
            is_alike = suffix == table.sheet.path.suffix.lower()
            delimiter = table.sheet.delimiter if is_alike else usual_delimiter(path)
            write_delimited(scratch, _filled_rows(table, fills), delimiter)
        else:
            (_write_workbook if suffix == ".xlsx" else _write_parquet)(scratch, table, fills)


def _filled_rows(table: NumericTable, fills: Fills) -> Iterable[list[str]]:
    sheet = table.sheet
    rows = {
        line: [c.replace(".", table.mark) if isinstance(c, StoredNumber) else c for c in cells]
        for line, cells in sorted([*sheet.rows, *sheet.blank_rows])
    }
    for (line, place), value in fills.items():
        rows[line] += [""] * (place + 1 - len(rows[line]))
        rows[line][place] = _written(value, table)
    return rows.values()


def _written(value: float, table: NumericTable) -> str:
    return repr(value).removesuffix(".0").replace(".", table.mark)


def _write_workbook(path: Path, table: NumericTable, fills: Fills) -> None:
    import openpyxl

    # openpyxl would save a formula without its result, which other programs read as a gap.
    book = openpyxl.load_workbook(table.sheet.path, data_only=True)
    sheet = book[table.sheet.title]
    for (line, place), value in fills.items():
        sheet.cell(line, place + 1, value)
    for cell in (cell for each in book.worksheets for row in each for cell in row):
        if cell.data_type == "s" and "_x" in cell.value:  # openpyxl writes no escapes.
            cell.value = escaped(cell.value.replace("_x005F_", "_"))
            cell.data_type = "s"
    book.save(path)


def _write_parquet(path: Path, table: NumericTable, fills: Fills) -> None:
    stored = pq.read_table(table.sheet.path)
    for place in {place for _, place in fills}:
        column, lines = stored.column(place), range(2, len(stored) + 2)
        added = [fills.get((line, place)) for line in lines]
        if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
            added, kind = [v if v is None else _written(v, table) for v in added], column.type  # type: ignore[misc]
        else:
            kind = column.type if pa.types.is_floating(column.type) else pa.float64()
        filled = pc.coalesce(pa.array(added, kind), column.cast(kind, safe=False))
        stored = stored.set_column(place, stored.field(place).with_type(kind), filled)
    if described := stored.schema.pandas_metadata:
        # pandas would turn a column that was whole back into integers, and fail.
        widened = {field.name for field in stored.schema if field.type == pa.float64()}
        for column in described["columns"]:
            if column["field_name"] in widened and "int" in column["pandas_type"]:
                column.update(pandas_type="float64", numpy_type="float64")
        metadata = {**stored.schema.metadata, b"pandas": json.dumps(described)}
        stored = stored.replace_schema_metadata(metadata)
    pq.write_table(stored, path)
