"""From one stored image to pixels of a set size and channel count."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from neural_harmonics.data.source import Stored

Fit = Literal["stretch", "crop", "pad"]
Pixels = NDArray[Any]  # channels last; uint8 for 8-bit images and float32 for all others

_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")
_GREY_MODES = ("1", "L", "LA", *_DEEP_MODES)
_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)


class UnreadableError(Exception):
    """One image cannot be used. The message is the reason."""


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    eight_bit: bool


@dataclass(frozen=True)
class Layout:
    """The square shape that images are decoded to, and how other shapes are made to fit it."""

    size: int
    channels: int
    fit: Fit


def read_header(stored: Stored) -> Header:
    if isinstance(stored, np.ndarray):
        height, width, channels = stored.shape
        return Header(height, width, channels, stored.dtype == np.uint8)
    with _opened(stored) as image:
        channels = 1 if image.mode in _GREY_MODES else 3
        return Header(image.height, image.width, channels, image.mode not in _DEEP_MODES)


def decode(stored: Stored, layout: Layout) -> Pixels:
    """Return the image upright, with shape (size, size, channels)."""
    pixels = stored if isinstance(stored, np.ndarray) else _read_file(stored, layout.size)
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32)
        if not np.isfinite(pixels).all():
            raise UnreadableError("it holds NaN or infinite values")
    pixels = _resize(pixels, layout)
    if (pixels.shape[2], layout.channels) == (3, 1):
        grey = pixels @ _LUMA[:, None]
        return grey.round().astype(np.uint8) if pixels.dtype == np.uint8 else grey
    return np.broadcast_to(pixels, (layout.size, layout.size, layout.channels))


@contextmanager
def _opened(stored: Any) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(stored) if isinstance(stored, bytes) else stored) as image:
            _refuse_partial_reads(image)
            yield image
    except UnidentifiedImageError as error:
        raise UnreadableError("it is empty, damaged or in an unsupported format") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error


def _refuse_partial_reads(image: Image.Image) -> None:
    """Pillow drops extra pages, bands and bits without a word."""
    # A phone's JPEG (MPO) carries previews as extra frames.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise UnreadableError("it has several pages or frames")
    deep = image.format == "PNG" and ";16" in str(getattr(image, "tile", ""))
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        deep = max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8
        if image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > len(image.getbands()):
            raise UnreadableError("it has more bands than RGB; save it in a .npy array")
    if deep and image.mode not in _DEEP_MODES:
        raise UnreadableError("it has colour or alpha of more than 8 bits; save it in a .npy array")


def _read_file(stored: Stored, size: int) -> Pixels:
    with _opened(stored) as image:
        # A JPEG decodes faster at a reduced scale; at three times the size, the result is alike.
        image.draft(None, (3 * size, 3 * size))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode in _DEEP_MODES:
            return np.asarray(image)[..., None]
        mode = "L" if image.mode in _GREY_MODES else "RGB"
        if image.has_transparency_data:
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _resize(pixels: Pixels, layout: Layout) -> Pixels:
    size = layout.size
    height, width, _ = pixels.shape
    if height == width == size:
        return pixels
    box, target = (0.0, 0.0, float(width), float(height)), (size, size)
    if layout.fit == "crop":
        side = min(height, width)
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    elif layout.fit == "pad":
        scale = size / max(height, width)
        target = (max(1, round(width * scale)), max(1, round(height * scale)))

    # Pillow holds 8-bit RGB as one image, and anything else only a band at a time.
    is_rgb = pixels.dtype == np.uint8 and pixels.shape[2] == 3
    planes = [pixels] if is_rgb else np.moveaxis(pixels, 2, 0)
    images = (Image.fromarray(p).resize(target, Image.Resampling.BILINEAR, box) for p in planes)
    resized = np.dstack([np.asarray(image) for image in images])
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in resized.shape[:2]]
    return np.pad(resized, [*margins, (0, 0)]) if layout.fit == "pad" else resized
