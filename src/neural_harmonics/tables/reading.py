"""From a table's file to rows of text. Nothing here guesses at what a cell means."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import webencodings

from neural_harmonics.errors import HarmonicsError

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet")
MOST_BYTES = 500_000_000
MOST_CELLS = 50_000_000

# A comma also occurs inside numbers and names, so it loses a tie.
_DELIMITERS = "\t;|,"
_ROWS_SAMPLED = 200


class StoredNumber(str):
    """A cell that the file holds as a number, so that its point is surely a decimal point."""


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """A table's file, as text.

    Attributes:
        rows: Every row that is not blank, titles and header included.
        delimiter: What separates the cells of a text file, and empty for other kinds.
        keys: The positions of the columns that the file marks as an index or as categories.
    """

    path: Path
    rows: list[Row]
    blank_rows: list[Row]
    delimiter: str = ""
    keys: Sequence[int] = ()


def read_sheet(path: Path) -> Sheet:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise HarmonicsError(f"No such file: {path}. Give a CSV, TSV, xlsx or Parquet table.")
    if suffix not in TABLE_SUFFIXES:
        raise HarmonicsError(f"Cannot read {path}. Save it as .csv, .tsv, .xlsx or .parquet.")
    _require_within(path, path.stat().st_size, MOST_BYTES, "bytes")
    if suffix == ".xlsx":
        return Sheet(path, *_sorted(path, _workbook(path)))
    if suffix == ".parquet":
        return Sheet(path, *_sorted(path, _parquet(path)), keys=_keys(pq.read_schema(path)))
    try:
        text, _ = webencodings.decode(path.read_bytes(), "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise HarmonicsError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error
    delimiter = max(_DELIMITERS, key=lambda candidate: _regularity(path, text, candidate))
    if not _regularity(path, text, delimiter):
        delimiter = ","
    return Sheet(path, *_sorted(path, _delimited(path, text, delimiter)), delimiter)


def plain_name(header: str) -> str:
    """A column's name without case, spaces or punctuation: "File Name" is "filename"."""
    return re.sub(r"[\W_]", "", header.casefold())


def require_no_overflow(sheet: Sheet, header: Row, rows: Iterable[Row]) -> None:
    width = len(header.cells)
    for line, cells in rows:
        if any(map(str.strip, cells[width:])):
            raise HarmonicsError(
                f"Line {line} of {sheet.path} has {len(cells)} cells, and its header has {width}. "
                "Put quotes round a value that holds the separator."
            )


def _sorted(path: Path, rows: Iterable[Row]) -> tuple[list[Row], list[Row]]:
    """The rows that hold something, and the blank ones."""
    filled: list[Row] = []
    blank: list[Row] = []
    cells = 0
    for row in rows:
        _require_within(path, cells := cells + max(1, len(row.cells)), MOST_CELLS, "cells")
        (filled if any(map(str.strip, row.cells)) else blank).append(row)
    if not filled:
        raise HarmonicsError(f"{path} is empty. Give a table with a header and some rows.")
    return filled, blank


def _require_within(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise HarmonicsError(f"{path} is over the limit of {limit:,} {unit} for a table. Split it.")


def _delimited(path: Path, text: str, delimiter: str, strict: bool = True) -> Iterator[Row]:
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise HarmonicsError(
            f"Cannot read line {line} of {path}: {error}. Check its quotation marks."
        ) from error


def _regularity(path: Path, text: str, delimiter: str) -> int:
    """How many of the first rows `delimiter` splits into one and the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(HarmonicsError):
        for row in islice(_delimited(path, text[:2_000_000], delimiter, False), _ROWS_SAMPLED):
            widths[len(row.cells)] += len(row.cells) > 1
    return max(widths.values(), default=0)


def _workbook(path: Path) -> Iterator[Row]:
    import openpyxl  # Imported late, because it is slow to load and few tables need it.

    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        _require_within(path, unpacked, MOST_BYTES, "unpacked bytes")
        with (
            warnings.catch_warnings(action="ignore"),  # They concern styles, which are not read.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
            closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
        ):
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some writers store a size that cuts rows off.
            filled = [sheet for sheet in sheets if any(map(any, sheet.values))]
            if len(filled) > 1:
                names = ", ".join(sheet.title for sheet in filled)
                raise HarmonicsError(f"{path} has several sheets ({names}). Save one alone.")
            for sheet in filled:
                (typed := formulas[sheet.title]).reset_dimensions()
                for line, pair in enumerate(zip(sheet.rows, typed.rows, strict=True), 1):
                    yield Row(line, [_result(path, *cells) for cells in zip(*pair, strict=True)])
    except HarmonicsError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise HarmonicsError(f"{path} is damaged or is not xlsx. Save it again.") from error


def _result(path: Path, shown: Any, typed: Any) -> str:
    if typed.data_type == "f" and shown.value is None and shown.data_type == "n":
        raise HarmonicsError(
            f"The formula in {typed.coordinate} of {path} has no stored result. "
            "Open it in a spreadsheet, and save it again."
        )
    return _text(shown.value)


def _parquet(path: Path) -> Iterator[Row]:
    try:
        with pq.ParquetFile(path) as table:
            names = table.schema_arrow.names
            _require_within(path, table.metadata.num_rows * len(names), MOST_CELLS, "cells")
            yield Row(1, names)
            batches = ([column.to_pylist() for column in part] for part in table.iter_batches())
            rows = (values for columns in batches for values in zip(*columns, strict=True))
            for line, values in enumerate(rows, 2):
                yield Row(line, [_text(value) for value in values])
    except pa.ArrowException as error:
        raise HarmonicsError(f"{path} is damaged or is not Parquet. Save it again.") from error


def _keys(schema: pa.Schema) -> list[int]:
    pandas = schema.pandas_metadata or {"index_columns": [], "columns": []}
    names = pandas["index_columns"] + [
        column["field_name"]
        for column in pandas["columns"]
        if column["pandas_type"] == "categorical"
    ]
    return [place for place, name in enumerate(schema.names) if name in names]


def _text(value: Any) -> str:
    """A typed cell as a spreadsheet shows it, so that 1.0 and "1" name one class."""
    if value is None or value != value:
        return ""
    if isinstance(value, float | Decimal):
        return StoredNumber(
            int(value) if isinstance(value, float) and value.is_integer() else value
        )
    return str(value)
