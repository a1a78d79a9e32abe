"""Changing cells of a CSV or TSV file, and keeping every other byte of it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Self

from neural_harmonics.tables.reading import Sheet, decoded, lines_of, usual_delimiter
from neural_harmonics.tables.writing import guarded


@dataclass
class TextTable:
    """A CSV or TSV file, held as the text of each row. Columns count from 0.

    Attributes:
        records: Each row's own text and line ending, by the line that it starts on.
        mark: The byte-order mark, if the file has one.
    """

    records: dict[int, str]
    delimiter: str
    newline: str = "\n"
    encoding: str = "utf-8"
    mark: bytes = b""

    @classmethod
    def of(cls, sheet: Sheet) -> Self:
        text, encoding = decoded(sheet.content, sheet.path)
        lines = list(lines_of(text))
        firsts = sorted([*sheet.rows.lines.tolist(), *(row.line for row in sheet.blank_rows)])
        records = {a: "".join(lines[a - 1 : b - 1]) for a, b in pairwise([*firsts, len(lines) + 1])}
        newline = _ending(records[1]) or "\n"
        if not _ending(lines[-1]):
            records[firsts[-1]] += newline
        mark = sheet.content.removesuffix(text.encode(encoding))
        return cls(records, sheet.delimiter, newline, encoding, mark)

    @classmethod
    def new(cls, path: Path, rows: Iterable[Sequence[str]]) -> Self:
        table = cls({}, usual_delimiter(path))
        for line, row in enumerate(rows, 1):
            table.records[line] = table.delimiter.join(map(table._quoted, row)) + table.newline
        return table

    @property
    def last_line(self) -> int:
        return next(reversed(self.records), 0)

    def copy(self) -> Self:
        return replace(self, records=dict(self.records))

    def get(self, line: int, column: int) -> str:
        cell = "".join(self._cells(line)[column : column + 1]).strip()
        return cell[1:-1].replace('""', '"').strip() if cell.startswith('"') else cell

    def put(self, line: int, column: int, text: str) -> None:
        """Write a cell. A line after the last one is added, and a short line is made longer."""
        cells = self._cells(line)
        cells += [""] * (column + 1 - len(cells))
        cells[column] = self._quoted(text)
        ending = _ending(self.records.get(line, self.newline))
        self.records[line] = self.delimiter.join(cells) + ending

    def name_column(self, headers: Sequence[int], column: int, name: str) -> None:
        """Name a new column on each line of `headers`, and give every row a cell in it."""
        for line, record in self.records.items():
            if line in headers or (line > headers[0] and record.strip()):
                self.put(line, column, name if line in headers else "")

    def to_bytes(self) -> bytes:
        return self.mark + "".join(self.records.values()).encode(self.encoding, "backslashreplace")

    def _cells(self, line: int) -> list[str]:
        """Return a line's cells as they are written, with their spaces and quotation marks."""
        record, end = self.records.get(line, "").rstrip("\r\n"), re.escape(self.delimiter)
        return re.findall(rf'( *"(?:[^"]|"")*"|[^{end}]*){end}', record + self.delimiter)

    def _quoted(self, text: str) -> str:
        text = guarded(text)
        if text.startswith(" ") or {*text} & {self.delimiter, '"', "\r", "\n"}:
            return '"' + text.replace('"', '""') + '"'
        return text


def _ending(record: str) -> str:
    return record[len(record.rstrip("\r\n")) :]
