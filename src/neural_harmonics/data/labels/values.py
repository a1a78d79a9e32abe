"""From plain Python values, one for each image, to labels as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neural_harmonics.data.labels.marks import Texts
from neural_harmonics.data.labels.one_hot import flagged_columns
from neural_harmonics.data.labels.tags import as_labels
from neural_harmonics.data.sources.base import label_text
from neural_harmonics.errors import HarmonicsError


def as_texts(cells: Sequence[Any]) -> Texts:
    """A list among the cells holds an image's tags."""
    if not any(isinstance(cell, list) for cell in cells):
        return [*map(label_text, cells)]
    return as_labels([*map(_tags, cells)])


def named_flags(cells: list[Any], names: Sequence[Any] | None = None) -> list[Any]:
    """Rows of one width are a table. One column is the labels, and several of 0 and 1 are flags."""
    widths = {len(cell) for cell in cells if isinstance(cell, list)}
    if widths == {1}:
        return [cell[0] if isinstance(cell, list) else cell for cell in cells]
    values = [value for cell in cells if isinstance(cell, list) for value in cell]
    are_flags = len(widths) == 1 and all(x in (None, -1, 0, 1) or x != x for x in values)
    if are_flags and values:
        table = [cell if isinstance(cell, list) else [None] * max(widths) for cell in cells]
        if (rows := flagged_columns(np.array(table, float))) is not None:
            return [row and [i if names is None else names[i] for i in row] for row in rows]
    if (are_flags and values) or names is not None or any(map(_is_no_tag, values)):
        raise HarmonicsError(
            "A table of labels must hold a column of 0 and 1 for each class, with -1 only in rows "
            "that have no label.\nOtherwise give one column, as in "
            "frame.set_index('path')['label']."
        )
    return cells


def with_names(cell: Any, names: Sequence[str]) -> Any:
    """Replace the numbers of classes by their names. No class has the number −1."""
    if isinstance(cell, list):
        named = [with_names(value, names) for value in cell]
        return None if named == [None] else named
    if not (names and isinstance(cell, int | float) and cell in range(-1, len(names))):
        return cell
    return None if cell == -1 else names[int(cell)]


def plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [*map(plain, value)] if isinstance(value, list | tuple | set) else value


def _is_no_tag(value: object) -> bool:
    return isinstance(value, float | list | dict) and value == value


def _tags(cell: object) -> list[str] | None:
    if isinstance(cell, list):
        return [*filter(None, map(label_text, cell))]
    return [name] if (name := label_text(cell)) else None
