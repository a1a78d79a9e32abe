"""A table that lists images by path, perhaps with a label, a group and a split for each."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from neural_harmonics.data.labels.columns import Role, find_columns, find_labels, names_the_paths
from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.one_hot import OneHot
from neural_harmonics.data.labels.records import JSON_SUFFIXES, SHAPE_SUFFIXES, read_records
from neural_harmonics.data.labels.tags import TagList, as_labels
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.splits import split_word
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.tables.cells import Row
from neural_harmonics.tables.reading import (
    names_a_total,
    plain_name,
    read_sheet,
    require_no_overflow,
)
from neural_harmonics.tables.writing import unguarded

Image = TypeVar("Image", bound=Hashable)

# How `suggest` and the page say why an image is listed. A blank counts as random.
CHOSEN_COLUMN, RANDOM, CONFIRMED = "chosen_as", "random", "confirmed"

# What a failed lookup leaves in a spreadsheet.
_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
# How Label Studio's CSV holds several choices.
_CHOICES = '{"choices"'
_FEWEST_GROUPS, _LEAST_PURITY = 10, 0.95


class PathTable:
    """A table of images. Its cells stay text, so 007 keeps its zeros, and NA is only a name."""

    def __init__(
        self, path: Path, options: DataOptions = NO_OPTIONS, may_be_empty: bool = False
    ) -> None:
        if path.suffix.lower() in SHAPE_SUFFIXES:
            raise HarmonicsError(f"Only fit takes the points and polygons of {path}, as --labels.")
        self.path = path
        is_json = path.suffix.lower() in JSON_SUFFIXES
        is_telling = partial(names_the_paths, stated=options.path_column)
        self.sheet = sheet = None if is_json else read_sheet(path, options.sheet, is_telling)
        rows = list(sheet.rows) if sheet else read_records(path)
        header, self.rows, self.columns = find_columns(path, rows, options, may_be_empty)
        self.names = [name.strip() for name in header.cells]
        self.header_line = header.line  # It is negative if there is no header.
        # The header and its repeats.
        self.header_lines = [r.line for r in rows if r.cells == header.cells and header.line > 0]
        if sheet and sheet.delimiter:
            require_no_overflow(sheet, header, self.rows)
        # A row of units has no path, and one of totals is the last. Neither holds flags.
        paths = self.columns["path"]
        filled = [row if row.cell(paths).strip() else Row(row.line, []) for row in self.rows]
        if filled and names_a_total(filled[-1].cell(paths)):
            filled[-1] = Row(filled[-1].line, [])
        self.columns, flags = find_labels(path, self.names, filled, self.columns, options)
        plain = [plain_name(name) for name in self.names]
        for column in self.columns.values():
            if plain[column] and plain.count(plain[column]) > 1:
                raise HarmonicsError(
                    f"{path} has two columns named {self.names[column]}. Keep one."
                )
        self._one_hot = OneHot(path, self.names, filled, flags, options.uncertain)
        self.share(Marks(options.no_label))
        self.has_labels = "label" in self.columns or bool(flags)
        self._unused = [
            i
            for i, name in enumerate(self.names)
            if name and i not in {*self.columns.values(), *flags}
        ]

        used = ", ".join(f'{role} from "{self.names[i]}"' for role, i in self.columns.items())
        if flags:
            used += f", a label from each of {abbreviate([self.names[i] for i in flags])}"
        rest = [self.names[column] for column in self._unused]
        logger.info(f"Reading {path}: {used}." + f" Not used: {abbreviate(rest)}." * bool(rest))
        if "chosen" in self.columns and any(map(is_confirmed, self.cells("chosen"))):
            logger.info("Its confirmed predictions can teach a classifier, but never judge one.")

    @property
    def origin(self) -> str:
        return f"The labels come from {self.path}." if self.has_labels else "It has no labels."

    def likely_group(self) -> str | None:
        """Name an unused column that may mark patients: it has many values, each of one class."""
        labels = self.cells("label")
        fewest = max(_FEWEST_GROUPS, 2 * len({*labels}))
        for column in self._unused * ("group" not in self.columns):
            cells = (row.cell(column).strip() for row in self.rows)
            pairs = [pair for pair in zip(cells, labels, strict=True) if all(pair)]
            sizes = Counter(cell for cell, _ in pairs)
            repeats = len(sizes) >= fewest and len(pairs) >= 1.2 * len(sizes)
            is_pure = len(sizes) >= _LEAST_PURITY * len({*pairs})
            if repeats and (is_pure or plain_name(self.names[column]).endswith("id")):
                return self.names[column]
        return None

    def share(self, marks: Marks) -> None:
        """Judge this table's marks for no label together with those of the other labels."""
        self._labels = marks.join(partial(self.written, "label"), is_by_hand=True)

    def cells(self, role: Role) -> list[str]:
        """Return the column that has `role`, or blanks if none has. A mark is a blank too."""
        return [label or "" for label in self._labels()] if role == "label" else self.written(role)

    def written(self, role: Role) -> list[str]:
        """As `cells`, with any marks for no label."""
        if role == "label" and self.has_labels and role not in self.columns:
            return self._one_hot.labels
        column = self.columns.get(role)
        cells = []
        for row in self.rows:
            cell = row.cell(column)
            cell = cell if isinstance(cell, TagList) else cell.strip()
            if "\n" in cell or "\r" in cell:
                raise HarmonicsError(
                    f"The {role} on line {row.line} of {self.path} runs over several lines. "
                    "Check its quotation marks."
                )
            cells.append("" if is_spreadsheet_error(cell) else unguarded(cell))
        if role == "label" and any(cell.startswith(_CHOICES) for cell in cells):
            with suppress(ValueError):
                return as_labels([*map(_choices, cells)])
        return [cell.replace("\\", "/") for cell in cells] if role == "path" else cells

    def by_image(self, role: Role, images: Sequence[Image | None]) -> dict[Image, str]:
        """Return the value of each image that has one. `images` has the image of each row."""
        values: dict[Image, str] = {}
        lines: dict[Image, int] = {}
        spellings: dict[str, str] = {}
        cells = (
            cell if isinstance(cell, TagList) else unicodedata.normalize("NFC", cell)
            for cell in self.cells(role)
        )
        for row, image, cell in zip(self.rows, images, cells, strict=True):
            if image is None or not cell:
                continue
            value = cell if role == "label" else spellings.setdefault(cell.casefold(), cell)
            if role == "split" and not (
                value := split_word(unicodedata.normalize("NFKC", cell)) or ""
            ):
                raise HarmonicsError(
                    f"Line {row.line} of {self.path} has the split {cell!r}. "
                    "Use train, val or test."
                )
            if values.setdefault(image, value) != value:
                raise HarmonicsError(
                    f"{self.path} gives {row.cells[self.columns['path']]} two {role}s: "
                    f"{values[image]!r} on line {lines[image]} and {cell!r} on line {row.line}. "
                    "Keep one." + " Tags go in one cell, as in a; b." * (role == "label")
                )
            lines.setdefault(image, row.line)
        if role == "label":
            require_one_spelling(self.path, set(values.values()))
        return values

    def labels(self, images: Sequence[Image | None]) -> tuple[dict[Image, str], dict[Image, str]]:
        """Return a person's own labels, and apart from those the predictions that one confirmed."""
        own, marks = self.by_image("label", images), zip(images, self.cells("chosen"), strict=True)
        agreed = {image for image, mark in marks if image in own and is_confirmed(mark)}
        return own, {image: own.pop(image) for image in agreed if image is not None}

    def groups(self, images: Sequence[Image | None]) -> dict[Image, str]:
        """Return each image's group. A labelled one needs it, since a blank may hide a patient."""
        groups = self.by_image("group", images)
        for row, image, label in zip(self.rows, images, self.cells("label"), strict=True):
            if groups and label and image is not None and image not in groups:
                raise HarmonicsError(
                    f"Line {row.line} of {self.path} has no {self.names[self.columns['group']]}. "
                    "Give every labelled image its group."
                )
        return groups

    def chosen(self, images: Sequence[Image | None]) -> set[Image]:
        marks = zip(images, self.cells("chosen"), strict=True)
        return {i for i, mark in marks if i is not None and is_chosen(mark)}


def require_one_spelling(path: Path, labels: set[str]) -> None:
    spellings: dict[str, str] = {}
    for label in sorted(labels):
        if spellings.setdefault(plain := plain_label(label), label) != label:
            raise HarmonicsError(
                f"{path} has the labels {spellings[plain]!r} and {label!r}. "
                "Spell one class one way, or give two classes clearly different names."
            )


def plain_label(label: str) -> str:
    """Strip a label of its case and spacing. Labels that then agree are one class, misspelt."""
    folded = unicodedata.normalize("NFKC", label).casefold()
    visible = "".join(c for c in folded if c.isspace() or c.isprintable())
    return re.sub(r"(?<=\d)[.,]0+$", "", " ".join(visible.split()))


def is_chosen(reason: str) -> bool:
    """Whether a cell of the column chosen_as says that its image was not drawn at random."""
    return reason.casefold() not in ("", RANDOM)


def is_confirmed(reason: str) -> bool:
    return reason.casefold() == CONFIRMED


def is_spreadsheet_error(cell: str) -> bool:
    return bool(_ERROR.fullmatch(cell))


def _choices(cell: str) -> list[str] | None:
    if cell.startswith(_CHOICES):
        return [*map(str, json.loads(cell)["choices"])]
    return [cell] if cell else None
