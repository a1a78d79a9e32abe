"""Images in arrays: in memory, in .npy and .npz files, or from HDF5."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neural_harmonics.array_types import slices
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.one_hot import flagged_columns
from neural_harmonics.data.labels.tags import as_labels
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import (
    Source,
    StoredSource,
    Texts,
    choose_column,
    label_text,
)
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.lazy import numbered_ids
from neural_harmonics.data.sources.splits import SPLIT_NAMES, UNSPLIT
from neural_harmonics.errors import HarmonicsError, abbreviate, unless_damaged

_IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "arr_0")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_1")
_SPLIT_IN_KEY = re.compile(f"(?:^|[_/])({'|'.join(SPLIT_NAMES)})(?:_set)?(?:$|[_/])")
_BYTES_AT_ONCE = 2**25


@dataclass
class ArraySource(StoredSource):
    """The images of one array. `pixels` may also be an HDF5 dataset, which stays on disk."""

    pixels: Any
    read_labels: Callable[[], ArrayLike] | None

    def images(self) -> Iterator[NDArray[Any]]:
        each = math.prod(self.pixels.shape[1:]) * self.pixels.dtype.itemsize
        for part in slices(len(self.ids), 1 + _BYTES_AT_ONCE // each):
            with _reading(self.name):
                block = self.pixels[part]
            yield from map(np.atleast_3d, block)

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        with _reading(self.name):
            return [np.atleast_3d(self.pixels[row]) for row in rows]

    def written_labels(self) -> Texts:
        if self.read_labels is None:
            return [None] * len(self.ids)
        with _reading(self.name):
            labels = np.asarray(self.read_labels())
        if labels.shape[:1] == (len(self.ids),) and labels.size == len(labels):
            return [*map(label_text, labels.ravel().tolist())]
        is_table = labels.ndim == 2 and len(labels) == len(self.ids) and labels.dtype.kind in "buif"
        if is_table and (lists := flagged_columns(labels)) is not None:
            return as_labels([None if row is None else [*map(str, row)] for row in lists])
        raise HarmonicsError(
            f"The labels of {self.name} have shape {labels.shape}. Give one class for each of its "
            f"{len(self.ids):,} images, or a column of 0 and 1 for each class."
        )


def open_array(
    images: Any,
    name: str,
    files: Sequence[Path] = (),
    read_labels: Callable[[], ArrayLike] | None = None,
    split: str = UNSPLIT,
) -> ArraySource:
    with _reading(name):
        # HDF5 stays on the disk.
        pixels = images if hasattr(images, "read_direct") else np.asarray(images)
        if problem := _problem(pixels):
            raise HarmonicsError(
                f"{name} has shape {pixels.shape} and type {pixels.dtype}. {problem}"
            )
    return ArraySource(name, numbered_ids(len(pixels), split), files, pixels, read_labels)


def open_named_arrays(
    arrays: Mapping[str, Any], name: str, files: Sequence[Path], options: DataOptions
) -> Contents:
    """Pair keys such as `images` and `labels`, or `x_train` and `y_train`, by split."""
    roles = {key: split_and_role(key) for key in arrays}
    names = sorted({role for _, role in roles.values()})

    def keys_by_split(stated: str | None, usual: Sequence[str]) -> dict[str, str]:
        role = choose_column(name, names, stated and split_and_role(stated)[1], ())
        found: dict[str, str] = {}
        for key, (split, own) in roles.items():
            is_wanted = own == role if role else own in usual
            is_second = is_wanted and found.setdefault(split, key) != key
            if is_second and arrays[found[split]] is not arrays[key]:
                raise HarmonicsError(f"{name} holds both {found[split]} and {key}. Keep one.")
        return found

    label_keys = keys_by_split(options.label_column, _LABEL_KEYS)
    lone = [role for role in names if len(arrays) == 1 and role not in _LABEL_KEYS]
    if not (image_keys := keys_by_split(options.path_column, [*_IMAGE_KEYS, "", *lone])):
        raise HarmonicsError(
            f"No images in {name}, whose keys are {abbreviate([*arrays])}. Name the arrays images "
            "and labels, or pass --path-column and --label-column."
        )
    sources: dict[str, Source] = {}
    for split, key in image_keys.items():
        labels = partial(arrays.__getitem__, label_keys[split]) if split in label_keys else None
        with _reading(name):
            images = arrays[key]
        sources[split] = open_array(images, f"{name}[{key}]", files, labels, split)
    if label_keys:
        keys = abbreviate([*label_keys.values()])
        return Contents(name, sources, f"The labels come from {keys}.")
    if others := [key for key in arrays if key not in image_keys.values()]:
        return Contents(name, sources, f"If {others[0]} holds labels, pass it as --label-column.")
    return Contents(name, sources)


def open_array_file(path: Path, options: DataOptions) -> Contents:
    with _reading(str(path)):
        stored = np.load(path, mmap_mode="r")
    if isinstance(stored, np.ndarray):
        return Contents(str(path), {UNSPLIT: open_array(stored, str(path), [path])})
    return open_named_arrays(stored, str(path), [path], options)


def split_and_role(key: str) -> tuple[str, str]:
    match = _SPLIT_IN_KEY.search(key.lower())
    return match[1] if match else UNSPLIT, _SPLIT_IN_KEY.sub("", key.lower()).rpartition("/")[2]


def _reading(name: str) -> AbstractContextManager[None]:
    return unless_damaged(name, "holds Python objects or images of mixed sizes")


def _problem(pixels: NDArray[Any]) -> str | None:
    shape = pixels.shape
    if pixels.ndim not in (3, 4) or pixels.dtype.kind not in "buif" or 0 in shape:
        return "Images must be numbers of shape (N, H, W) or (N, H, W, C), with none of these 0."
    if pixels.ndim == 3 and shape[2] <= 4 < shape[1]:
        return "That looks like one image: add a first axis with array[None]."
    if pixels.ndim == 4 and shape[1] < min(shape[2:]) and (shape[1] <= 4 or shape[2] == shape[3]):
        return "That looks like (N, C, H, W): put channels last with numpy.moveaxis(array, 1, -1)."
    return None
