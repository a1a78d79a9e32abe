"""Finding a table's header, and the column that has each role."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Literal

from neural_harmonics.data.labels.one_hot import are_one_hot, holds_flags
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.listing import IMAGE_SUFFIXES
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.logs import logger
from neural_harmonics.tables.cells import Row
from neural_harmonics.tables.reading import plain_name

Role = Literal["path", "label", "group", "split", "chosen"]

# The names that mark each role's column, in order of preference.
_NAMES: dict[Role, list[str]] = {
    "path": [
        "path", "filepath", "imagepath", "imgpath", "filename", "file", "imagefile", "imagename",
        "fname", "image", "img", "photo", "picture", "imageid", "id", "name", "imageindex",
        "idcode",
    ],
    "label": [
        "label", "labels", "class", "classname", "category", "target", "diagnosis", "classid", "dx",
        "findinglabels", "choice",
    ],
    "group": [
        unit + ending
        for unit in ("group", "patient", "subject", "slide")
        for ending in ("", "id", "no", "nr", "number")
    ] + ["lesionid"],
    "split": ["split", "set", "subset", "partition"],
    "chosen": ["chosenas"],
}  # fmt: skip
LABEL_NAMES = _NAMES["label"]
KNOWN_NAMES = {name for names in _NAMES.values() for name in names}

JOIN_THE_LISTS = "If another list gives the path of each number, join the lists into one table."

_ROWS_SEARCHED_FOR_HEADER = 50
_SUFFIXES = "|".join(map(re.escape, [*IMAGE_SUFFIXES, ".npy"]))
_FILE_NAME = re.compile(rf".({_SUFFIXES})\s*$", re.IGNORECASE)
_UP_TO_A_FILE_NAME = re.compile(rf"(.+?(?:{_SUFFIXES}))\s+(.*)", re.IGNORECASE)


def find_columns(
    path: Path, rows: Sequence[Row], options: DataOptions, may_be_empty: bool
) -> tuple[Row, list[Row], dict[Role, int]]:
    """Return the header, the rows below it, and the column of each role.

    A table with no header is given one that numbers its columns.
    """
    given = {
        "path": options.path_column,
        "label": options.label_column,
        "group": options.group_column,
    }
    stated: dict[Role, str] = {role: name for role in _NAMES if (name := given.get(role))}
    if "," in stated.get("label", ""):  # `find_labels` reads a list of columns.
        del stated["label"]
    if stated.get("path", "").isdigit():
        comments = sum(1 for _ in takewhile(lambda row: _is_comment(row.cells[0]), rows))
        rows = rows[comments:] or rows
        if all(len(row.cells) == 1 for row in rows):
            rows = [Row(line, _split_at_spaces(cell)) for line, (cell,) in rows]
    named = {role: name for role, name in stated.items() if not name.isdigit()}
    # A title above the header may hold one known word, but the header holds the most.
    header = max(rows[:_ROWS_SEARCHED_FOR_HEADER], key=lambda row: _score(row, named))
    if not _score(header, named):
        if not stated:
            are_numbers = all(map(str.isdigit, " ".join(rows[0].cells).split()))
            raise HarmonicsError(
                f"{path} has no header with a column of paths; it starts {rows[0].cells[:5]}.\n"
                "Pass --path-column and --label-column, each with a name or a position from 1."
                + f" {JOIN_THE_LISTS}"
                * are_numbers
            )
        header = rows[0] if named else Row(-1, [str(n + 1) for n in range(len(rows[0].cells))])
    body = [
        row
        for row in rows
        if row.line > header.line and (header.line < 0 or row.cells != header.cells)
    ]
    if not (body or may_be_empty):
        raise HarmonicsError(f"{path} has no rows below its header.")
    places = {role: _place(name, header.cells) for role, name in stated.items()}
    if len({*places.values()}) < len(places):
        raise HarmonicsError(f"Two options name the same column of {path}.")
    columns = _roles(header.cells, taken={*places.values()}) | places
    if "path" not in columns:
        raise HarmonicsError(
            f"Cannot tell which column of {path} holds the paths. Pass --path-column."
        )
    if body and "path" not in stated:
        _prefer_file_names(columns, header, body[0])
    return header, body, {role: columns[role] for role in _NAMES if role in columns}


def names_the_paths(cell: str, stated: str | None) -> bool:
    """Whether a cell would head the column of paths. Any cell might, if that has a position."""
    if stated:
        return stated.isdigit() or plain_name(cell) == plain_name(stated)
    return plain_name(cell) in _NAMES["path"]


def find_labels(
    path: Path,
    names: Sequence[str],
    rows: Sequence[Row],
    columns: dict[Role, int],
    options: DataOptions,
) -> tuple[dict[Role, int], list[int]]:
    """Return the column of each role, and the columns of flags if those hold the labels.

    A column of flags is a class even if it has the name of a role, as photo or slide does.
    """
    if options.label_column and "," not in options.label_column:
        return columns, []
    given: dict[Role, str | None] = {"path": options.path_column, "group": options.group_column}
    stated = {role: columns[role] for role, name in given.items() if name}
    if listed := options.label_column:
        is_one = plain_name(listed) in map(plain_name, names) and not listed[0].isdigit()
        parts = [listed] if is_one else listed.split(",")
        flags = [_place(part.strip(), names) for part in parts]
    else:
        flags = _flag_columns(path, names, rows, columns.get("label"), {*stated.values()})
    others = _roles(names, taken={*flags, *stated.values()})
    if columns["path"] in flags and "path" not in others:  # A very short table's ids are 0 and 1.
        flags.remove(columns["path"])
    if listed or len(flags) > 1:
        kept = {role: column for role, column in columns.items() if column not in flags}
        found = others | kept
        found.pop("label", None)
        return (found, flags) if len(flags) > 1 else (found | {"label": flags[0]}, [])
    rest = [
        column
        for column, name in enumerate(map(plain_name, names))
        if name and column not in columns.values() and (column in flags or name not in KNOWN_NAMES)
    ]
    return columns | ({"label": rest[0]} if "label" not in columns and len(rest) == 1 else {}), []


def _flag_columns(
    path: Path, names: Sequence[str], rows: Sequence[Row], label: int | None, taken: set[int]
) -> list[int]:
    if label is not None and not holds_flags(rows, label):
        return []
    flags = [
        column
        for column, name in enumerate(names)
        if plain_name(name) and column not in taken and holds_flags(rows, column)
    ]
    # A label of 0 and 1 may stand beside other facts of that kind, such as is_valid.
    if label is None or (len(flags) > 1 and are_one_hot(rows, flags)):
        return flags
    if len(flags) > 2:
        listed = ",".join(names[column] for column in flags)
        logger.warning(
            f'Of the columns of 0 and 1 in {path}, only "{names[label]}" is read. If each is a '
            f'tag, pass --label-column "{listed}".'
        )
    return []


def _roles(names: Sequence[str], taken: set[int]) -> dict[Role, int]:
    plain = ["" if place in taken else plain_name(name) for place, name in enumerate(names)]
    found = {role: [plain.index(n) for n in names if n in plain] for role, names in _NAMES.items()}
    return {role: at[0] for role, at in found.items() if at}


def _score(row: Row, named: dict[Role, str]) -> int:
    """Count the roles that `row` would name as a header. Without a column of paths, it is 0."""
    plain = set(map(plain_name, row.cells))
    roles = {
        *_roles(row.cells, set()),
        *(role for role in named if plain_name(named[role]) in plain),
    }
    return len(roles) if "path" in roles else 0


def _place(name: str, header: Sequence[str]) -> int:
    positions = [str(place + 1) for place in range(len(header))]
    for spellings, wanted in [
        ([cell.strip() for cell in header], name),
        (positions, name),
        ([*map(plain_name, header)], plain_name(name)),
    ]:
        if wanted in spellings:
            return spellings.index(wanted)
    raise unknown("column", name, header)


def _prefer_file_names(columns: dict[Role, int], header: Row, first: Row) -> None:
    """Take the paths from a column of file names, since a column called id may only count rows."""
    cells = first.cells[: len(header.cells)]
    named = [column for column, cell in enumerate(cells) if _FILE_NAME.search(cell)]
    is_vague = plain_name(header.cells[columns["path"]]) in ("id", "name")
    if is_vague and len(named) == 1 and named[0] not in columns.values():
        columns["path"] = named[0]


def _is_comment(cell: str) -> bool:
    return cell.startswith("#") and not re.search(_SUFFIXES, cell, re.IGNORECASE)


def _split_at_spaces(line: str) -> list[str]:
    """Split a line into cells at its spaces, apart from those in a leading file name."""
    match = _UP_TO_A_FILE_NAME.fullmatch(line.strip())
    return [match[1], *match[2].split()] if match else line.split()
