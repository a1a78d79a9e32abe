"""A torch or Hugging Face Dataset as DATA. Neither library is imported."""

import io
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.values import as_texts, named_flags, plain, with_names
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import (
    LABEL_COLUMNS,
    StoredSource,
    Texts,
    choose_column,
)
from neural_harmonics.data.sources.lazy import numbered_ids
from neural_harmonics.errors import HarmonicsError

_IMAGE_COLUMNS = ("image", "img", "images", "pixel_values", "jpg", "png")
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_ITEMS_SAMPLED = 16


@dataclass
class ObjectSource(StoredSource):
    """A data set whose items are images, pairs of an image and a label, or mappings.

    Attributes:
        names: Those of the classes, if the labels are their numbers.
        all_labels: The labels, if the data set can give them without reading every image.
    """

    items: Any
    options: DataOptions
    names: Sequence[str] = ()
    all_labels: Sequence[Any] | None = None

    def images(self) -> Iterator[RawImage]:
        return map(self._image, range(len(self.ids)))

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        return [self._image(int(row)) for row in rows]

    def written_labels(self) -> Texts:
        return self._labels

    @cached_property
    def _labels(self) -> Texts:
        values = self.all_labels
        if values is None:
            values = [self._parts(row)[1] for row in range(len(self.ids))]
        cells = named_flags([*map(self._cell, values)])
        return as_texts([with_names(cell, self.names) for cell in cells])

    def _cell(self, label: Any) -> Any:
        """Return a label as a plain value or a list. A mask is neither."""
        if not (hasattr(label, "shape") or isinstance(label, Image.Image)):
            return plain(label)
        if (values := np.asarray(label).squeeze()).ndim > 1:
            raise HarmonicsError(
                f"The labels of {self.name} have shape {values.shape}. Give one for each image."
            )
        return values.tolist()

    def _parts(self, row: int) -> tuple[Any, Any]:
        item, options = self.items[row], self.options
        if isinstance(item, Mapping):
            image = choose_column(self.name, [*item], options.path_column, _IMAGE_COLUMNS)
            if image is None:
                raise HarmonicsError(
                    f"Cannot tell which of {[*item]} holds the images. Name it with path_column."
                )
            label = choose_column(self.name, [*item], options.label_column, LABEL_COLUMNS)
            return item[image], item.get(label)
        image, label, *_ = (*item, None) if isinstance(item, tuple | list) else (item, None)
        return image, label

    def _image(self, row: int) -> RawImage:
        image = self._stored(row)
        if isinstance(image, np.ndarray) and self._is_from_bytes and _are_bytes(image):
            return (255 * image).round().astype(np.uint8)
        return image

    @cached_property
    def _is_from_bytes(self) -> bool:
        """Whether ToTensor divided 8-bit pixels by 255, which is then undone."""
        first = map(self._stored, range(min(_ITEMS_SAMPLED, len(self.ids))))
        return all(isinstance(image, np.ndarray) and _are_bytes(image) for image in first)

    def _stored(self, row: int) -> RawImage:
        image = self._parts(row)[0]
        if isinstance(image, Mapping):  # Hugging Face's, before it is decoded.
            image = image.get("bytes") or image.get("path")
        if image is None or isinstance(image, bytes):
            return image or b""
        if isinstance(image, str | os.PathLike):
            return Path(image)
        if isinstance(image, Image.Image):
            kind = "PNG" if image.mode in _PNG_MODES else "TIFF"
            image.save(file := io.BytesIO(), kind, compress_level=0)
            return file.getvalue()
        is_tensor = hasattr(image, "detach")
        pixels = np.asarray(image.detach().cpu() if is_tensor else image)
        if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "buif":
            raise HarmonicsError(
                f"Item {row} of {self.name} has shape {pixels.shape} and type {pixels.dtype}. Give "
                "a PIL image, a path, a tensor (C, H, W) or an array (H, W, C)."
            )
        if pixels.ndim == 2:
            return pixels[..., None]
        first, middle, last = pixels.shape
        are_bands_last = last <= 4 < first or (first == middle != last)
        are_bands_first = first <= 4 < last or (first != middle == last)
        if are_bands_first or (is_tensor and not are_bands_last):
            return np.moveaxis(pixels, 0, 2)
        return pixels


def is_dataset_object(data: object) -> bool:
    libraries = {base.__module__.partition(".")[0] for base in type(data).__mro__}
    is_array = hasattr(data, "__array__") or isinstance(data, Mapping | Sequence)
    return not is_array and (
        bool(libraries & {"torch", "datasets"}) or hasattr(data, "__getitem__")
    )


def open_object(data: Any, split: str, options: DataOptions) -> ObjectSource:
    name = f"the {type(data).__name__}" + f" ({split})" * bool(split)
    is_iterable = any(
        "Iterable" in base.__name__ and base.__module__.startswith(("torch", "datasets"))
        for base in type(data).__mro__
    )
    if is_iterable or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise HarmonicsError(f"{name} cannot be indexed. Give a Dataset with a length and items.")
    ids = numbered_ids(len(data), split)
    if hasattr(data, "cast_column"):
        return _open_hugging_face(data, name, ids, options)
    source, whole, rows = ObjectSource(name, ids, (), data, options), data, range(len(data))
    while hasattr(whole, "dataset") and hasattr(whole, "indices"):  # torch's Subset
        whole, rows = whole.dataset, [whole.indices[row] for row in rows]  # type: ignore[assignment]
    if getattr(whole, "target_transform", None) is None:
        source.names = list(getattr(whole, "classes", ()))
        if len(targets := getattr(whole, "targets", ())) == len(whole):
            source.all_labels = [targets[row] for row in rows]
    return source


def _open_hugging_face(
    data: Any, name: str, ids: Sequence[str], options: DataOptions
) -> ObjectSource:
    kinds = {column: type(feature).__name__ for column, feature in data.features.items()}
    pictures = [column for column, kind in kinds.items() if kind == "Image"]
    # A list of classes has its names one level down.
    inner = {column: getattr(kind, "feature", kind) for column, kind in data.features.items()}
    classes = [column for column, kind in inner.items() if type(kind).__name__ == "ClassLabel"]
    image = choose_column(name, [*kinds], options.path_column, (*_IMAGE_COLUMNS, *pictures))
    label = choose_column(name, [*kinds], options.label_column, (*LABEL_COLUMNS, *classes))
    data = data.with_format(None)
    if image in pictures:  # Our readers keep 16 bits, and decode on several threads.
        data = data.cast_column(image, type(data.features[image])(decode=False))
    items = data.select_columns([image] if image else [*kinds])
    options = DataOptions(path_column=image)
    names = inner[label].names if label in classes else ()
    labels = [with_names(cell, names) for cell in data[label]] if label else [None] * len(ids)
    return ObjectSource(name, ids, (), items, options, all_labels=labels)


def _are_bytes(pixels: Pixels) -> bool:
    if pixels.dtype.kind != "f" or not 0 <= pixels.min() <= pixels.max() <= 1:
        return False
    return bool(np.abs(255 * pixels - (255 * pixels).round()).max() < 1e-3)
