"""Images in arrays: in memory, or in .npy and .npz files."""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.sources.base import (
    HELD_OUT_NAMES,
    TRAIN_NAMES,
    UNSPLIT,
    Source,
    label_text,
)
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import HarmonicsError

_IMAGE_KEYS = ("images", "image", "imgs", "x", "data", "arr_0")
_LABEL_KEYS = ("labels", "label", "y", "targets", "target", "arr_1")
_SPLIT_IN_KEY = re.compile("(?:^|_)({})(?:$|_)".format("|".join(TRAIN_NAMES + HELD_OUT_NAMES)))


@dataclass
class ArraySource(Source):
    pixels: NDArray[Any]
    read_labels: Callable[[], ArrayLike] | None

    def images(self) -> Iterator[NDArray[Any]]:
        return iter(self.pixels)

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        return [self.pixels[row] for row in rows]

    def labels(self) -> list[str | None]:
        if self.read_labels is None:
            return [None] * len(self.ids)
        with _reading(self.name):
            labels = np.asarray(self.read_labels())
        if labels.shape not in ((len(self.ids),), (len(self.ids), 1)):
            raise HarmonicsError(
                f"The labels of {self.name} have shape {labels.shape}. "
                f"Give one class for each of its {len(self.ids):,} images."
            )
        return [label_text(label) for label in labels.ravel().tolist()]


def open_array(
    images: ArrayLike,
    name: str,
    files: Sequence[Path] = (),
    read_labels: Callable[[], ArrayLike] | None = None,
    split: str = UNSPLIT,
) -> ArraySource:
    with _reading(name):
        pixels = np.asarray(images)
    if problem := _problem(pixels):
        raise HarmonicsError(f"{name} has shape {pixels.shape} and type {pixels.dtype}. {problem}")
    ids = LazySequence(len(pixels), lambda row: f"{split}:{row}" if split else str(row))
    pixels = pixels if pixels.ndim == 4 else pixels[..., None]
    return ArraySource(name, ids, files, pixels, read_labels)


def open_named_arrays(
    arrays: Mapping[str, ArrayLike], name: str, files: Sequence[Path] = ()
) -> dict[str, Source]:
    """Pair keys such as `images` and `labels`, or `x_train` and `y_train`, by split."""
    image_keys: dict[str, str] = {}
    label_keys = {}
    for key in arrays:
        match = _SPLIT_IN_KEY.search(key.lower())
        split, role = match[1] if match else UNSPLIT, _SPLIT_IN_KEY.sub("", key.lower())
        if role in _LABEL_KEYS:
            label_keys[split] = key
        elif role in _IMAGE_KEYS or not role or len(arrays) == 1:
            if split in image_keys:
                raise HarmonicsError(f"{name} holds both {image_keys[split]} and {key}. Keep one.")
            image_keys[split] = key
    if not image_keys:
        raise HarmonicsError(
            f"No images in {name}, whose keys are {list(arrays)}. "
            "Name the arrays images and labels."
        )
    sources: dict[str, Source] = {}
    for split, key in image_keys.items():
        labels = partial(arrays.__getitem__, label_keys[split]) if split in label_keys else None
        with _reading(name):
            images = arrays[key]
        sources[split] = open_array(images, f"{name}[{key}]", files, labels, split)
    return sources


def open_array_file(path: Path) -> dict[str, Source]:
    with _reading(str(path)):
        stored = np.load(path, mmap_mode="r")
    if isinstance(stored, np.ndarray):
        return {UNSPLIT: open_array(stored, str(path), [path])}
    return open_named_arrays(stored, str(path), [path])


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise HarmonicsError(
            f"Cannot read {name}: it is damaged, or holds Python objects or images of mixed "
            "sizes. Save plain arrays, or use a folder of image files."
        ) from error


def _problem(pixels: NDArray[Any]) -> str | None:
    shape = pixels.shape
    if pixels.ndim not in (3, 4) or pixels.dtype.kind not in "buif" or 0 in shape:
        return "Images must be numbers of shape (N, H, W) or (N, H, W, C), with none of these 0."
    if pixels.ndim == 3 and shape[2] <= 4 < shape[1]:
        return "That looks like one image: add a first axis with array[None]."
    if pixels.ndim == 4 and shape[1] < min(shape[2:]) and (shape[1] <= 4 or shape[2] == shape[3]):
        return "That looks like (N, C, H, W): put channels last with numpy.moveaxis(array, 1, -1)."
    return None
