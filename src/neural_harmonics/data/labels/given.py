"""Labels and groups that are given from Python, in the order of the images or by their ids."""

import os
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neural_harmonics.data.labels.joining import Relabelled, with_origin
from neural_harmonics.data.labels.records import JSON_SUFFIXES
from neural_harmonics.data.labels.tags import as_labels
from neural_harmonics.data.sources.arrays import array_labels
from neural_harmonics.data.sources.base import Texts, label_text, without_marks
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
    texts = whole.labels() if labels is None else texts_of(labels, contents, "labels")
    texts = texts if labels is None else without_marks(texts, no_label)
    owners = whole.groups() if groups is None else texts_of(groups, contents, "groups")
    for image_id, label, group in zip(whole.ids, texts, owners, strict=True):
        if groups is not None and label and not group:
            raise HarmonicsError(f"{image_id} has a label and no group. Give it one.")
    splits = {
        split: Relabelled.of(source, texts[start:end], owners[start:end], source.chosen())
        for (split, source), (start, end) in zip(
            contents.splits.items(), pairwise(contents.starts()), strict=True
        )
    }
    contents = replace(contents, splits=splits)
    return contents if labels is None else with_origin(contents, "Its labels were given with it.")


def label_values(labels: Column) -> dict[str, float]:
    """If the labels are numbers or booleans, the one that each class's name stands for."""
    array = _as_array([*labels.values()] if isinstance(labels, Mapping) else labels)
    found = range(array.shape[1]) if array.ndim == 2 and array.shape[1] > 1 else array.ravel()
    values = [value.item() if isinstance(value, np.generic) else value for value in found]
    named = {name: value for value in values if (name := label_text(value))}
    return named if all(isinstance(value, int | float) for value in named.values()) else {}


def texts_of(given: Column, contents: Contents, kind: str) -> Texts:
    ids = contents.whole().ids
    if isinstance(given, Mapping):
        by_id = {str(key): value for key, value in given.items()}
        if strangers := by_id.keys() - set(ids):
            raise HarmonicsError(
                f"The {kind} name {min(strangers)}, which is no image of {contents.name}. "
                f"An id is like {ids[0]}."
            )
        array = _as_array([*map(by_id.get, ids)])
    else:
        array = _as_array(given)
    tiled = contents.whole()
    if isinstance(tiled, TileSource) and len(array) == len(tiled.scenes.ids):
        array = array[tiled.for_each_tile(range(len(array)))]
    if array.shape[:1] != (len(ids),):
        raise HarmonicsError(
            f"{contents.name} has {len(ids):,} images, and there are {len(array):,} {kind}. "
            "Give one for each image, with None where there is none."
        )
    if array.dtype == object and any(_is_a_list(cell) for cell in array):
        return as_labels([[*map(str, cell)] if _is_a_list(cell) else None for cell in array])
    return array_labels(array, len(ids), contents.name)


def _as_array(given: Any) -> NDArray[Any]:
    """A list stays one of objects, or NumPy would spell its NaN as a class and refuse its tags."""
    if hasattr(given, "isna"):  # pandas has several marks of its own for a missing value.
        return given.astype(object).where(~given.isna(), None).to_numpy()
    if not isinstance(given, list | tuple):
        return np.atleast_1d(given)
    if all(_is_a_list(row) and row and {*row} <= {0, 1} for row in given):
        return np.array(given, object)
    return np.fromiter(given, object, len(given))


def _is_a_list(cell: object) -> bool:
    return isinstance(cell, list | tuple | set)
