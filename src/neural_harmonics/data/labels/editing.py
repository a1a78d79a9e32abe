"""Writing labels into a user's own table, one change at a time, and losing none."""

import csv
import io
import shutil
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from neural_harmonics.data.labels.columns import KNOWN_NAMES, Role
from neural_harmonics.data.labels.matching import Place, match_rows, values_by_row
from neural_harmonics.data.labels.table import CHOSEN_COLUMN, PathTable
from neural_harmonics.data.labels.tags import are_tags
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import atomic_write, require_writable
from neural_harmonics.tables.reading import TEXT_SUFFIXES, opened_text, plain_name, read_sheet
from neural_harmonics.tables.writing import guarded, unguarded

_ADDED_COLUMNS: dict[Role, str] = {"path": "path", "label": "label", "chosen": CHOSEN_COLUMN}


class Change(NamedTuple):
    """`label` is None to remove one. `reason` says how the image came to be labelled."""

    label: str | None
    reason: str = ""


class LabelFile:
    """Only the rows that change are written anew. Every other line keeps its own text.

    Images are numbered through all the splits in turn. It is not safe for several threads.

    Attributes:
        values: For the label, the group, the split and the reason, each image that has one.
        names: The labels in the order that the table has them, as it was last read.
        restored: How many labels were put back, after a stale copy was saved over the file.
    """

    def __init__(self, path: Path, dataset: Contents, options: DataOptions) -> None:
        if path.suffix.lower() not in TEXT_SUFFIXES:
            raise HarmonicsError(
                f"Labels are written one by one, which needs CSV or TSV. Save {path} as that."
            )
        self.path, self._dataset, self._options = path, dataset, options
        require_writable(path.resolve().parent, "Choose another --labels.")
        self._sources = list(dataset.splits.values())
        self._starts = dataset.starts()
        self._ids = dataset.whole().ids
        self.values: dict[Role, dict[int, str]] = defaultdict(dict)
        self.version = self.restored = 0
        self.names: list[str] = []
        # For each image changed here, what it has now and what it had before.
        self._made: dict[int, tuple[Change, set[str | None]]] = {}
        self._delimiter, self._newline = "\t" if path.suffix.lower() == ".tsv" else ",", "\n"
        self._encoding = "utf-8"
        self._columns: dict[Role, int] = {}
        self._records: list[str] = [self._newline]
        self._header, self._width = 0, 0
        self._body: list[int] = []
        self._rows_of: dict[int, list[int]] = {}
        self._stamp: tuple[int, ...] | None = None
        self.sync()

    @property
    def labels(self) -> dict[int, str]:
        return self.values["label"]

    def sync(self) -> None:
        """Take in what another program has saved, and put back any of our labels that it lacks."""
        while (stamp := _stamp(self.path)) != self._stamp:
            if not stamp or not stamp[0]:  # It is gone or empty, so what is held here stands.
                if self._body:
                    self._save(self._records)
                break
            self._load()
            self._stamp = stamp
        for image, (change, earlier) in list(self._made.items()):
            if (now := self.labels.get(image)) != change.label and now not in earlier:
                del self._made[image]  # A new label from elsewhere wins.
        lost = {
            i: change for i, (change, _) in self._made.items() if self.labels.get(i) != change.label
        }
        if lost:
            self.write(lost)
            self.restored += len(lost)

    def write(self, changes: Mapping[int, Change]) -> None:
        """When this returns, the labels are on the disk. If it raises, nothing has changed."""
        records, columns, width = self._with_our_columns()
        rows_of, added = {}, []
        for image, (label, reason) in changes.items():
            if not (rows := self._rows_of.get(image)):
                rows_of[image] = rows = [len(records)]
                added += rows
                blank = [
                    self._ids[image] if place == columns["path"] else "" for place in range(width)
                ]
                records.append(self._record([*map(guarded, blank)]))
            for row in rows:
                cells = self._cells(records[row], width)
                # A correction does not change how the image was chosen.
                if not (cells[columns["label"]].strip() or cells[columns["chosen"]].strip()):
                    cells[columns["chosen"]] = reason
                cells[columns["label"]] = guarded(label or "")
                records[row] = self._record(cells)
        self._save(records)
        self._columns, self._width = columns, width
        self._rows_of |= rows_of
        self._body += added
        for image, change in changes.items():
            first, earlier = self._made.get(image, (change, set()))
            self._made[image] = (
                change._replace(reason=first.reason),
                earlier | {self.labels.get(image)},
            )
            if image not in self.labels:
                self.values["chosen"].setdefault(image, change.reason)
            self.labels.pop(image, None)
            if change.label:
                self.labels[image] = change.label

    def rename(self, old: str, new: str) -> None:
        """In every row, including those of whole scenes and of images that are not in the data."""
        records, place = list(self._records), self._columns["label"]
        for row in self._body:
            if unguarded((cells := self._cells(records[row], self._width))[place].strip()) == old:
                cells[place] = guarded(new)
                records[row] = self._record(cells)
        self._save(records)
        for image in [image for image, label in self.labels.items() if label == old]:
            first, earlier = self._made.get(image, (Change(new), set()))
            self._made[image], self.labels[image] = (
                (first._replace(label=new), earlier | {old}),
                new,
            )

    def _load(self) -> None:
        table = PathTable(self.path, self._options, may_be_empty=True)
        self._require_editable(table)
        places = match_rows(table, self._sources, self._dataset.doubts) if table.rows else []
        roles: tuple[Role, ...] = ("label", "group", "split")
        values = {role: self._by_number(table.by_image(role, places)) for role in roles}
        marks = zip(places, table.cells("chosen"), strict=True)
        values["chosen"] = self._by_number({place: mark for place, mark in marks if place and mark})
        sheet = read_sheet(self.path)
        with opened_text(self.path) as file:
            lines, encoding = file.readlines(), file.encoding
        firsts = sorted([*sheet.rows.lines.tolist(), *(row.line for row in sheet.blank_rows)])
        number = {line: row for row, line in enumerate(firsts)}

        self.values, self._columns, self._width = (
            defaultdict(dict, values),
            table.columns,
            len(table.names),
        )
        self._delimiter = sheet.delimiter if sheet.rows.widths.max() > 1 else self._delimiter
        self._newline = lines[0][len(lines[0].rstrip("\r\n")) :] or "\n"
        with self.path.open("rb") as raw:
            self._encoding = (
                "utf-8" if encoding == "utf-8-sig" and raw.read(1) != b"\xef" else encoding
            )
        self._records = [
            "".join(lines[a - 1 : b - 1]) for a, b in pairwise([*firsts, len(lines) + 1])
        ]
        self._records[-1] = self._records[-1].rstrip("\r\n") + self._newline
        self._header, self._body = (
            number[table.header_line],
            [number[row.line] for row in table.rows],
        )
        self.names = list(dict.fromkeys(table.by_image("label", places).values()))
        self._rows_of = defaultdict(list)
        for row, place in zip(self._body, places, strict=True):
            if place and place[1] >= 0:
                self._rows_of[self._starts[place[0]] + place[1]].append(row)
        self.version += 1

    def _require_editable(self, table: PathTable) -> None:
        column = table.columns.get("label")
        if table.header_line < 0:
            raise HarmonicsError(f"{self.path} has no header. Add one, such as path,label.")
        if (table.has_labels and column is None) or are_tags(filter(None, table.cells("label"))):
            raise HarmonicsError(
                f"{self.path} holds tags, or a column for each class. The page needs one column, "
                "with one class an image."
            )
        is_guessed = column is not None and plain_name(table.names[column]) not in KNOWN_NAMES
        if column is not None and is_guessed and not self._options.label_column:
            raise HarmonicsError(
                f'If labels belong in the column "{table.names[column]}" of {self.path}, name it '
                "with --label-column. If not, add a column named label."
            )

    def _by_number(self, values: Mapping[Place, str]) -> dict[int, str]:
        return {
            row: value
            for index, source in enumerate(self._sources * bool(values))
            for row, value in enumerate(values_by_row(values, index, source), self._starts[index])
            if value
        }

    def _with_our_columns(self) -> tuple[list[str], dict[Role, int], int]:
        records, columns = list(self._records), dict(self._columns)
        if not (missing := [role for role in _ADDED_COLUMNS if role not in columns]):
            return records, columns, self._width
        columns |= {role: place for place, role in enumerate(missing, self._width)}
        header, width = records[self._header], self._width + len(missing)
        names = self._record(
            [*self._cells(header, self._width), *map(_ADDED_COLUMNS.__getitem__, missing)]
        )
        for row in self._body:
            records[row] = (
                records[row].rstrip("\r\n") + self._delimiter * len(missing) + self._newline
            )
        return [names if record == header else record for record in records], columns, width

    def _cells(self, record: str, width: int) -> list[str]:
        lines = io.StringIO(record, newline="")
        cells = next(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True), [])
        return cells + [""] * (width - len(cells))

    def _record(self, cells: list[str]) -> str:
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerow(cells)
        return text.getvalue().removesuffix("\r\n") + self._newline

    def _save(self, records: list[str]) -> None:
        target = self.path.resolve()  # A link stays a link.
        with atomic_write(target) as scratch:
            scratch.write_bytes("".join(records).encode(self._encoding))
            if target.exists():
                shutil.copymode(target, scratch)
            stamp = _stamp(scratch)
        self._records, self._stamp, self.version = records, stamp, self.version + 1


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ino
