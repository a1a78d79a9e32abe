"""Labels and groups that are given from Python, in the order of the images or by their ids."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import pairwise, starmap
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from neural_harmonics.data.labels.joining import Relabelled, with_origin
from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.records import JSON_SUFFIXES
from neural_harmonics.data.labels.values import as_texts, named_flags, plain
from neural_harmonics.data.sources.base import Texts, label_text
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.tiles import TileSource
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.tables.reading import TABLE_SUFFIXES

Column = ArrayLike | Mapping[str, Any]


def names_tables(labels: object) -> bool:
    """A list may hold the paths of tables, or the name of each image's class."""

    def is_table(item: object) -> bool:
        if not isinstance(item, str):
            return isinstance(item, os.PathLike)
        return item.lower().endswith(TABLE_SUFFIXES + JSON_SUFFIXES) or (
            "." in item and os.path.isfile(Path(item).expanduser())  # noqa: PTH113
        )

    if isinstance(labels, list | tuple):
        return bool(labels) and all(map(is_table, labels))
    return isinstance(labels, str | os.PathLike)


def with_columns(
    contents: Contents, labels: Column | None, groups: Column | None, no_label: str | None
) -> Contents:
    """Give the images these labels and groups in place of their own."""
    whole = contents.whole()
    if labels is None:
        texts, confirmed = whole.labels(), whole.confirmed()
    else:
        texts = Marks(no_label).applied_to(texts_of(labels, contents, "labels"))
        confirmed = [None] * len(texts)
    owners = whole.groups() if groups is None else texts_of(groups, contents, "groups")
    for image_id, label, group in zip(whole.ids, texts, owners, strict=True):
        if groups is not None and label and not group:
            raise HarmonicsError(f"{image_id} has a label and no group. Give it one.")
    splits = {
        split: Relabelled.of(source, texts[rows], owners[rows], source.chosen(), confirmed[rows])
        for (split, source), rows in zip(
            contents.splits.items(), starmap(slice, pairwise(contents.starts())), strict=True
        )
    }
    contents = replace(contents, splits=splits)
    return contents if labels is None else with_origin(contents, "Its labels were given with it.")


def label_values(labels: Column) -> dict[str, float]:
    """If the labels are numbers or booleans, the one that each class's name stands for."""
    cells = _cells(labels)
    rows = cells.values() if isinstance(cells, dict) else cells
    values = [value for row in rows for value in (row if isinstance(row, list) else [row])]
    named = {name: value for value in values if (name := label_text(value))}
    return named if all(isinstance(value, int | float) for value in named.values()) else {}


def texts_of(given: Column, contents: Contents, kind: str) -> Texts:
    cells, whole = _cells(given), contents.whole()
    if isinstance(cells, dict):
        if strangers := cells.keys() - set(whole.ids):
            raise HarmonicsError(
                f"The {kind} name {min(strangers)}, which is no image of {contents.name}. An id is "
                f"like {whole.ids[0]}. To give them in the images' order, use a list."
            )
        cells = [*map(cells.get, whole.ids)]
    if isinstance(whole, TileSource) and len(cells) == len(whole.scenes.ids):
        cells = whole.for_each_tile(cells)
    if len(cells) != len(whole.ids):
        raise HarmonicsError(
            f"{contents.name} has {len(whole.ids):,} images, and there are {len(cells):,} {kind}. "
            "Give one for each image, with None where there is none."
        )
    return as_texts(cells)


def _cells(given: Any) -> list[Any] | dict[str, Any]:
    """Plain Python values, in order or by id. A list among them holds an image's tags."""
    names, ids = getattr(given, "columns", None), None
    if isinstance(given, Mapping):
        ids, given = given.keys(), given.values()
    elif hasattr(given, "isna"):  # pandas has several marks of its own for a missing value.
        ids = given.index if given.index.inferred_type == "string" else None
        given = given.astype(object).where(~given.isna(), None).to_numpy()
    if not isinstance(given := plain(given), Iterable):
        raise HarmonicsError(f"Give a table's path or one value for each image, not {given!r}.")
    cells = named_flags([*map(plain, given)], names)
    return cells if ids is None else dict(zip(map(str, ids), cells, strict=True))
