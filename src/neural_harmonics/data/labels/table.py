"""A table that lists images by path, perhaps with a label, a group and a split for each."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from neural_harmonics.data.sources.base import HELD_OUT_NAMES, TRAIN_NAMES
from neural_harmonics.data.sources.folders import IMAGE_SUFFIXES
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.tables.reading import plain_name, read_sheet, require_no_overflow
from neural_harmonics.tables.rows import Row
from neural_harmonics.tables.writing import unguarded

Role = Literal["path", "label", "group", "split", "chosen"]
Image = TypeVar("Image", bound=Hashable)

# The names that mark each role's column, in order of preference.
_NAMES: dict[Role, list[str]] = {
    "path": [
        "path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename",
        "fname", "image", "img", "photo", "picture", "imageid", "id", "name",
    ],
    "label": ["label", "labels", "class", "classname", "category", "target", "diagnosis"],
    "group": [
        unit + ending
        for unit in ("group", "patient", "subject", "slide")
        for ending in ("", "id", "no", "nr", "number")
    ],
    "split": ["split", "set", "subset", "partition"],
    "chosen": ["chosenas"],
}  # fmt: skip
_ROWS_SEARCHED_FOR_HEADER = 50
_SUFFIXES = "|".join(map(re.escape, [*IMAGE_SUFFIXES, ".npy"]))
_FILE_NAME = re.compile(rf".({_SUFFIXES})\s*$", re.IGNORECASE)
# What a failed lookup leaves in a spreadsheet.
_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")

_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
_FLAGS_FOR_EACH_SLIP = 9

NO_TAGS = "none"
# How `suggest` says why it lists an image. A blank counts as random.
CHOSEN_COLUMN, RANDOM = "chosen_as", "random"


class TagList(str):
    """A label that is surely a list of tags, since the table has a column for each."""

    tags: Sequence[str]

    def __new__(cls, tags: Sequence[str]) -> Self:
        label = super().__new__(cls, "; ".join(tags) or NO_TAGS)
        label.tags = tags
        return label

    def __getnewargs__(self) -> tuple[Sequence[str]]:  # type: ignore[override]
        return (self.tags,)


class PathTable:
    """Cells are text throughout: 007 keeps its zeros, and NA is a name like any other."""

    def __init__(self, path: Path) -> None:
        self.path = path
        sheet = read_sheet(path)
        # A title above the header may hold one known word, but the header holds the most.
        header = max(sheet.rows[:_ROWS_SEARCHED_FOR_HEADER], key=lambda row: len(_roles(row)))
        self.names, self.columns = [name.strip() for name in header.cells], _roles(header)
        if not self.columns:
            raise HarmonicsError(
                f"{path} has no header with a column of paths; it starts {sheet.rows[0].cells[:5]}."
                "\nName that column path, and separate cells with commas, semicolons or tabs."
            )
        self.rows = [r for r in sheet.rows if r.line > header.line and r.cells != header.cells]
        if not self.rows:
            raise HarmonicsError(f"{path} has no rows below its header.")
        if sheet.delimiter:
            require_no_overflow(sheet, header, self.rows)
        self._prefer_file_names()
        plain = [plain_name(name) for name in self.names]
        for column in self.columns.values():
            if plain.count(plain[column]) > 1:
                raise HarmonicsError(
                    f"{path} has two columns named {self.names[column]}. Keep one."
                )
        known = {name for names in _NAMES.values() for name in names}
        others = [column for column, name in enumerate(plain) if name and name not in known]
        others = [column for column in others if column != self.columns["path"]]
        if "label" not in self.columns and len(others) == 1:
            self.columns["label"] = others[0]
        self._slip, self._has_warned = "", False
        self._flags = [] if "label" in self.columns else [*filter(self._holds_flags, others)]
        self.has_labels = "label" in self.columns or len(self._flags) > 1
        used = ", ".join(f'{role} from "{self.names[i]}"' for role, i in self.columns.items())
        if self.has_labels and self._flags:
            used += f", a label from each of {abbreviate([self.names[i] for i in self._flags])}"
        taken = {*self.columns.values(), *self._flags * self.has_labels}
        rest = [name for i, name in enumerate(self.names) if name and i not in taken]
        logger.info(f"Reading {path}: {used}." + f" Not used: {abbreviate(rest)}." * bool(rest))

    def cells(self, role: Role) -> list[str]:
        """The column that has `role`, or blanks if none has."""
        if role == "label" and self.has_labels and self._flags:
            return self._flagged()
        column = self.columns.get(role)
        cells = []
        for line, row in self.rows:
            cell = row[column].strip() if column is not None and column < len(row) else ""
            if "\n" in cell or "\r" in cell:
                raise HarmonicsError(
                    f"The {role} on line {line} of {self.path} runs over several lines. "
                    "Check its quotation marks."
                )
            cells.append("" if _ERROR.fullmatch(cell) else unguarded(cell))
        return [cell.replace("\\", "/") for cell in cells] if role == "path" else cells

    def by_image(self, role: Role, images: Sequence[Image | None]) -> dict[Image, str]:
        """The value of each image that has one. `images` says which image each row names."""
        values: dict[Image, str] = {}
        lines: dict[Image, int] = {}
        cells = (
            cell if isinstance(cell, TagList) else unicodedata.normalize("NFC", cell)
            for cell in self.cells(role)
        )
        for row, image, cell in zip(self.rows, images, cells, strict=True):
            if image is None or not cell:
                continue
            value = cell if role == "label" else cell.casefold()
            if role == "split" and value not in TRAIN_NAMES + HELD_OUT_NAMES:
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
            self._require_one_spelling(set(values.values()))
        return values

    def groups(self, images: Sequence[Image | None]) -> dict[Image, str]:
        """As `by_image`, but a labelled image needs one: a blank might hide a shared patient."""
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
        return {i for i, mark in marks if i is not None and mark.casefold() not in ("", RANDOM)}

    def _flag_cells(self, column: int) -> list[str]:
        return ["".join(row.cells[column : column + 1]).strip().lower() for row in self.rows]

    def _holds_flags(self, column: int) -> bool:
        """A column that is nearly all flags has a slip in it, and must not be passed over."""
        cells = self._flag_cells(column)
        slips = [i for i, cell in enumerate(cells) if cell and cell not in _FLAGS]
        flags = sum(cell in _FLAGS for cell in cells)
        if slips and flags >= _FLAGS_FOR_EACH_SLIP * len(slips):
            self._slip = (
                f"Line {self.rows[slips[0]].line} of {self.path} has {cells[slips[0]]!r} under "
                f"{self.names[column]}, where the other rows have 0 or 1. Correct it."
            )
        return flags > 0 and not slips

    def _flagged(self) -> list[str]:
        """Classes if each row that is filled in has exactly one 1, and otherwise tags."""
        if self._slip:
            raise HarmonicsError(self._slip)
        names = [unicodedata.normalize("NFC", self.names[column]) for column in self._flags]
        lists = [
            [name for name, cell in zip(names, cells, strict=True) if _FLAGS.get(cell)]
            if any(cells)
            else None
            for cells in zip(*map(self._flag_cells, self._flags), strict=True)
        ]
        odd = [i for i, tags in enumerate(lists) if tags is not None and len(tags) != 1]
        if not odd:
            return [tags[0] if tags else "" for tags in lists]
        if _FLAGS_FOR_EACH_SLIP * len(odd) < len(lists) and not self._has_warned:
            self._has_warned, lines = True, abbreviate([self.rows[i].line for i in odd])
            logger.warning(
                f"The columns of {self.path} are read as tags, and not as classes, only because "
                f"these lines do not have exactly one 1: {lines}."
            )
        return ["" if tags is None else TagList(tags) for tags in lists]

    def _prefer_file_names(self) -> None:
        """An id that counts rows could match files named by number, and be wrong for each."""
        first = self.rows[0].cells[: len(self.names)]
        named = [column for column, cell in enumerate(first) if _FILE_NAME.search(cell)]
        is_vague = plain_name(self.names[self.columns["path"]]) in ("id", "name")
        if is_vague and len(named) == 1 and named[0] not in self.columns.values():
            self.columns["path"] = named[0]

    def _require_one_spelling(self, labels: set[str]) -> None:
        spellings: dict[str, str] = {}
        for label in sorted(labels):
            plain = re.sub(r"(?<=\d)[.,]0+$", "", " ".join(label.casefold().split()))
            if spellings.setdefault(plain, label) != label:
                raise HarmonicsError(
                    f"{self.path} has the labels {spellings[plain]!r} and {label!r}. "
                    "Spell one class one way, or give two classes clearly different names."
                )


def _roles(row: Row) -> dict[Role, int]:
    """The columns that `row` would name as a header. One without paths names none."""
    plain = [plain_name(cell) for cell in row.cells]
    found = {role: [plain.index(n) for n in names if n in plain] for role, names in _NAMES.items()}
    return {role: at[0] for role, at in found.items() if at} if found["path"] else {}
