"""Writing labels into a user's own table, one change at a time, and losing none."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from neural_harmonics.data.labels.columns import KNOWN_NAMES, Role
from neural_harmonics.data.labels.matching import Place, match_rows, values_by_row
from neural_harmonics.data.labels.table import CHOSEN_COLUMN, PathTable
from neural_harmonics.data.labels.tags import are_tags
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import replace_bytes, require_writable, stamp_of
from neural_harmonics.tables.reading import TEXT_SUFFIXES, plain_name
from neural_harmonics.tables.text import TextTable
from neural_harmonics.tables.writing import unguarded

_ADDED_COLUMNS: dict[Role, str] = {"path": "path", "label": "label", "chosen": CHOSEN_COLUMN}


class Change(NamedTuple):
    """A new label, or None to remove one. `reason` says how the image came to be labelled.

    A correction does not change that, so an earlier reason stays unless this one `overrules` it.
    """

    label: str | None
    reason: str = ""
    overrules: bool = False


class LabelFile:
    """A table of labels that is being edited. Every cell that does not change keeps its text.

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
        self.path, self._dataset, self.options = path, dataset, options
        require_writable(path.resolve().parent, "Choose another --labels.")
        self._sources = list(dataset.splits.values())
        self._starts = dataset.starts()
        self._ids = dataset.whole().ids
        self.values: dict[Role, dict[int, str]] = defaultdict(dict)
        self.version = self.restored = 0
        self.names: list[str] = []
        # For each image changed here, what it has now and what it had before.
        self._made: dict[int, tuple[Change, set[str | None]]] = {}
        self._text = TextTable.new(path, [[]])
        self._columns: dict[Role, int] = {}
        self._headers, self._width = [1], 0
        self._body: list[int] = []
        self._rows_of: dict[int, list[int]] = {}
        self._stamp: tuple[int, ...] | None = None
        self.sync()

    @property
    def labels(self) -> dict[int, str]:
        return self.values["label"]

    def sync(self) -> None:
        """Take in what another program has saved, and put back any of our labels that it lacks."""
        while (stamp := stamp_of(self.path)) != self._stamp:
            if not stamp or not stamp[0]:  # It is gone or empty, so what is held here stands.
                if self._body:
                    self._save(self._text)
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
        """Save these labels to the disk. If this raises an error, nothing has changed."""
        text, columns, width = self._with_our_columns()
        rows_of, added = {}, []
        for image, (label, reason, overrules) in changes.items():
            if not (rows := self._rows_of.get(image)):
                rows_of[image] = rows = [text.last_line + 1]
                added += rows
                text.put(rows[0], width - 1, "")
                text.put(rows[0], columns["path"], self._ids[image])
            for row in rows:
                had_label = image in self.labels and text.get(row, columns["label"])
                if overrules or not (had_label or text.get(row, columns["chosen"])):
                    text.put(row, columns["chosen"], reason)
                text.put(row, columns["label"], label or "")
        self._save(text)
        self._columns, self._width = columns, width
        self._rows_of |= rows_of
        self._body += added
        for image, change in changes.items():
            reason = unguarded(text.get(self._rows_of[image][0], columns["chosen"]))
            self._remember(image, change._replace(reason=reason), self.labels.get(image))
            self.values["chosen"][image] = reason
            self.labels.pop(image, None)
            if change.label:
                self.labels[image] = change.label

    def rename(self, old: str, new: str, paths: Collection[str] | None = None) -> set[str]:
        """Replace a label in every row, even those of whole scenes or of absent images.

        Return the paths of those rows. Given as `paths`, they let the change be taken back.
        """
        text, changed, columns = self._text.copy(), set(), self._columns
        for row in self._body if "label" in columns else ():
            if unicodedata.normalize("NFC", unguarded(text.get(row, columns["label"]))) == old:
                path = text.get(row, columns["path"])
                if paths is None or path in paths:
                    text.put(row, columns["label"], new)
                    changed.add(path)
        if changed:
            before = self.labels
            self._save(text)
            self._load()
            for image, _ in before.items() ^ self.labels.items():
                change = Change(self.labels.get(image), self.values["chosen"].get(image, ""))
                self._remember(image, change, before.get(image))
        return changed

    def _remember(self, image: int, change: Change, was: str | None) -> None:
        first, earlier = self._made.get(image, (change, set()))
        overrules = first.overrules or change.overrules
        self._made[image] = change._replace(overrules=overrules), earlier | {was}

    def _load(self) -> None:
        table = PathTable(self.path, self.options, may_be_empty=True)
        self._require_editable(table)
        places = match_rows(table, self._sources, self._dataset.doubts) if table.rows else []
        roles: tuple[Role, ...] = ("label", "group", "split")
        by_place = {role: table.by_image(role, places) for role in roles}
        values = {role: self._by_number(by_place[role]) for role in roles}
        marks = zip(places, table.cells("chosen"), strict=True)
        values["chosen"] = self._by_number({place: mark for place, mark in marks if place and mark})
        assert table.sheet
        self._text, self.values = TextTable.of(table.sheet), defaultdict(dict, values)
        self._columns, self._width = table.columns, len(table.names)
        self._headers, self._body = table.header_lines, [row.line for row in table.rows]
        self.names = list(dict.fromkeys(by_place["label"].values()))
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
        if column is not None and is_guessed and not self.options.label_column:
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

    def _with_our_columns(self) -> tuple[TextTable, dict[Role, int], int]:
        """Return a copy of the table with all our columns, their places, and its width."""
        text, columns = self._text.copy(), dict(self._columns)
        missing = [role for role in _ADDED_COLUMNS if role not in columns]
        for place, role in enumerate(missing, self._width):
            columns[role] = place
            text.name_column(self._headers, place, _ADDED_COLUMNS[role])
        return text, columns, self._width + len(missing)

    def _save(self, text: TextTable) -> None:
        self._stamp = replace_bytes(self.path, text.to_bytes())
        self._text, self.version = text, self.version + 1
