"""From a table's file to rows of text. Nothing here guesses at what a cell means."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import webencodings

from neural_harmonics.errors import HarmonicsError, unknown, unless_damaged
from neural_harmonics.tables.cells import Row, cell_text

if TYPE_CHECKING:
    from neural_harmonics.tables.rows import Rows

TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".xlsx", ".parquet")
MOST_BYTES = 500_000_000
MOST_CELLS = 50_000_000

Telling = Callable[[str], bool]

# A comma also occurs inside numbers and names, so it loses a tie.
_DELIMITERS = "\t;|,"
_ROWS_SAMPLED, _CHARACTERS_SAMPLED = 200, 2_000_000
_MOST_TEXT = 2**31 - 2**27


@dataclass(frozen=True)
class Sheet:
    """A table's file, as text.

    Attributes:
        rows: Every row that is not blank, titles and header included.
        delimiter: What separates the cells of a text file, and empty for other kinds.
        keys: The positions of the columns that the file marks as an index or as categories.
        title: The name of the sheet, if the file is a workbook.
        content: A text file's bytes, so that what is edited is surely what was read.
    """

    path: Path
    rows: "Rows"
    blank_rows: list[Row]
    delimiter: str = ""
    keys: Sequence[int] = ()
    title: str = ""
    content: bytes = b""


def read_sheet(
    path: Path, title: str | None = None, is_telling: Telling = bool, may_be_edited: bool = True
) -> Sheet:
    """Read a table as text.

    Args:
        path: The file.
        title: The name of a workbook's sheet.
        is_telling: Whether a cell shows that its sheet is the table, and not one of notes.
        may_be_edited: Whether to keep a text file's bytes.
    """
    suffix = path.suffix.lower()
    require_table(path, TABLE_SUFFIXES)
    if title is not None and suffix != ".xlsx":
        raise HarmonicsError(f"--sheet is for a workbook, and {path} is not one. Leave it out.")
    if suffix == ".xlsx":
        with unless_damaged(path, "is not xlsx"), warnings.catch_warnings(action="ignore"):
            return _read_workbook(path, title, is_telling)
    if suffix == ".parquet":
        from neural_harmonics.tables.parquet import count_cells, key_columns, read_rows

        with unless_damaged(path, "is not Parquet"):
            _require_within(path, count_cells(path), MOST_CELLS, "cells")
            rows, blank_rows = _split_off_blanks(path, read_rows(path))
            return Sheet(path, rows, blank_rows, keys=key_columns(path))
    if path.stat().st_size > MOST_CELLS:
        _require_few_cells(path)
    text, _ = decoded(content := path.read_bytes(), path)
    if not may_be_edited:
        content = b""
    delimiter = _delimiter_of(path, text[:_CHARACTERS_SAMPLED])
    rows, blank_rows = _split_off_blanks(path, _delimited(path, text, delimiter), is_typed=False)
    return Sheet(path, rows, blank_rows, delimiter, content=content)


def require_table(path: Path, suffixes: Sequence[str]) -> None:
    if not path.is_file():
        raise HarmonicsError(f"No such file: {path}. Give a table, such as a CSV or xlsx file.")
    if path.suffix.lower() not in suffixes:
        raise HarmonicsError(f"Cannot read {path}. Save it as .csv, .tsv, .xlsx or .parquet.")
    _require_within(path, path.stat().st_size, MOST_BYTES, "bytes")


def decoded(content: bytes, file: object) -> tuple[str, str]:
    """Return the text and its encoding, which is UTF-8 unless a byte-order mark says UTF-16."""
    with _as_text(file):
        text, encoding = webencodings.decode(content, "utf-8", errors="strict")
    return text, encoding.name


@contextmanager
def _as_text(file: object) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise HarmonicsError(
            f"{file} is not UTF-8 text. Save it again as UTF-8 (in Excel, CSV UTF-8)."
        ) from error


def _require_few_cells(path: Path) -> None:
    """Count a large file's cells piece by piece, so that refusing it takes little memory."""
    cells, delimiter = 0, ""
    with path.open("rb") as file, _as_text(path):
        chunks = iter(partial(file.read, _CHARACTERS_SAMPLED), b"")
        for text in webencodings.iter_decode(chunks, "utf-8", errors="strict")[0]:
            delimiter = delimiter or _delimiter_of(path, text)
            cells += text.count(delimiter) + (text.count("\n") or text.count("\r"))
            _require_within(path, cells, MOST_CELLS, "cells")


def lines_of(text: str) -> Iterator[str]:
    """Yield each line with its ending. `str.splitlines` would also split at a form feed."""
    return map(re.Match.group, re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))


def usual_delimiter(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def names_a_total(cell: str) -> bool:
    return plain_name(cell) in ("total", "totals", "subtotal", "grandtotal")


def plain_name(header: str) -> str:
    """Strip a column's name of case, spaces and punctuation: "File Name" becomes "filename"."""
    return re.sub(r"[\W_]", "", header.casefold())


def require_no_overflow(sheet: Sheet, header: Row, rows: Iterable[Row]) -> None:
    width = len(header.cells)
    for line, cells in rows:
        if any(map(str.strip, cells[width:])):
            raise HarmonicsError(
                f"Line {line} of {sheet.path} has {len(cells)} cells, and its header has {width}. "
                "Put quotes round a value that holds the separator."
            )


def _split_off_blanks(
    path: Path, rows: Iterable[Row], is_typed: bool = True
) -> "tuple[Rows, list[Row]]":
    """Separate the rows that hold something from the blank ones, within the limits on size."""
    from neural_harmonics.tables.rows import Rows

    blank: list[Row] = []

    def filled() -> Iterator[Row]:
        cells = size = 0
        for row in rows:
            _require_within(path, cells := cells + max(1, len(row.cells)), MOST_CELLS, "cells")
            text = "".join(row.cells)
            _require_within(path, size := size + len(text.encode()), _MOST_TEXT, "bytes of text")
            if text.strip():
                yield row
            else:
                blank.append(row)

    if not (kept := Rows.of(filled(), is_typed)):
        raise HarmonicsError(f"{path} is empty. Give a table with a header and some rows.")
    return kept, blank


def _require_within(path: Path, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise HarmonicsError(f"{path} is over the limit of {limit:,} {unit} for a table. Split it.")


def _delimited(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    # pyarrow.csv refuses a title row, and silently joins all the rows after a stray quotation mark.
    reader = csv.reader(lines_of(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise HarmonicsError(
            f"Cannot read line {line} of {path}: {error}. Check its quotation marks."
        ) from error


def _delimiter_of(path: Path, text: str) -> str:
    """Pick the delimiter that gives most rows one width. csv.Sniffer splits decimal commas."""

    def even_rows(delimiter: str) -> int:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            rows = csv.reader(lines_of(text), delimiter=delimiter, skipinitialspace=True)
            widths.update(len(row) for row in islice(rows, _ROWS_SAMPLED) if len(row) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS, key=even_rows)
    return best if even_rows(best) else usual_delimiter(path)


def _read_workbook(path: Path, title: str | None, is_telling: Telling) -> Sheet:
    import openpyxl  # Imported late, because it is slow to load and few tables need it.

    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    _require_within(path, unpacked, MOST_BYTES, "unpacked bytes")
    with (
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as results,
        closing(openpyxl.load_workbook(path, read_only=True)) as formulas,
    ):
        for sheet in results.worksheets + formulas.worksheets:
            sheet.reset_dimensions()  # Some writers store a size that cuts rows off.
        if title is None:
            title = _only_sheet(path, results.worksheets, is_telling)
        if title not in results.sheetnames:
            raise unknown("sheet", title, results.sheetnames)
        rows = (
            Row(line, [_result(path, *cells) for cells in zip(*pair, strict=True)])
            for line, pair in enumerate(zip(results[title], formulas[title], strict=True), 1)
        )
        return Sheet(path, *_split_off_blanks(path, rows), title=title)


def _only_sheet(path: Path, sheets: Sequence[Any], is_telling: Telling) -> str:
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(map(any, sheet.values))]
    if len(filled) > 1:
        cells = ((s, filter(None, map(cell_text, chain.from_iterable(s.values)))) for s in filled)
        filled = [sheet for sheet, texts in cells if any(map(is_telling, texts))] or filled
    if len(filled) > 1:
        names = ", ".join(sheet.title for sheet in filled)
        raise HarmonicsError(f"{path} has several sheets ({names}). Name one with --sheet.")
    return (filled or visible)[0].title


def _result(path: Path, shown: Any, typed: Any) -> str:
    if typed.data_type == "f" and shown.value is None and shown.data_type == "n":
        raise HarmonicsError(
            f"The formula in {typed.coordinate} of {path} has no stored result. "
            "Open it in a spreadsheet, and save it again."
        )
    if isinstance(shown.value, str):  # openpyxl undoes this escape only in shared strings.
        return shown.value.replace("_x005F_", "_")
    return cell_text(shown.value)
