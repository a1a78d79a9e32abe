"""From one stored file to images of a set size and channel count."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neural_harmonics.data.formats.common import Header, Pixels, Reading, UnreadableError
from neural_harmonics.data.formats.opening import Stored, opened
from neural_harmonics.data.resizing import Fit, make_square

# The lowest and highest value of each depth.
Ranges = Mapping[str, Sequence[float]]

_LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_USUAL_NO_DATA = -9999
# Beyond this lie infinity and the ±3.4e38 that GIS programs write for no data.
_LARGEST_VALUE = 1e30


class MisfitError(UnreadableError):
    """The file is sound, but is unlike the other images or those that the encoder knows."""


@dataclass(frozen=True)
class Layout:
    """What images are decoded to.

    Attributes:
        ranges: Only for a set that mixes depths: the values of each that become 0 and 1.
    """

    size: int
    channels: int
    fit: Fit = "stretch"
    reading: Reading = field(default_factory=Reading)
    ranges: Ranges = field(default_factory=dict)


class Picture(NamedTuple):
    """One decoded image, and facts about it from before it was resized.

    Its pixels are uint8 or else float32, in which NaN marks no data and −∞ padding.
    """

    pixels: Pixels
    depth: str
    extremes: tuple[float, float]
    missing: int
    digest: int
    is_converted: bool


def read_headers(stored: Stored, reading: Reading) -> list[tuple[Header, int]]:
    with opened(stored, reading) as images:
        return images.headers


def decode(stored: Stored, layout: Layout) -> list[Picture]:
    """Return each image of a file, upright and of shape (size, size, channels)."""
    with opened(stored, layout.reading, layout.size) as images:
        for header, _ in images.headers:
            _require_fit(header, layout)
        depths = [header.depth for header, count in images.headers for _ in range(count)]
        frames = list(map(_picture, images.frames, depths, [layout] * len(depths)))
    if len(frames) < len(depths):
        raise UnreadableError(f"it is truncated, with {len(frames)} of its {len(depths)} frames")
    return frames


def are_compatible(channels: int, others: int) -> bool:
    """Grey and RGB convert to each other. Other channel counts must match."""
    return channels == others or {channels, others} == {1, 3}


def _require_fit(header: Header, layout: Layout) -> None:
    if not are_compatible(header.channels, layout.channels):
        bands = f"{header.channels} band{'s' * (header.channels > 1)}"
        raise MisfitError(f"it has {bands}, and the training images have {layout.channels}")
    if layout.ranges and header.depth not in layout.ranges:
        known = " and ".join(layout.ranges)
        raise MisfitError(f"it is {header.depth}, and the training images are {known}")


def _picture(pixels: Pixels, depth: str, layout: Layout) -> Picture:
    missing, mark = 0, layout.reading.no_data
    if pixels.dtype != np.uint8 or mark is not None or layout.ranges:
        with np.errstate(over="ignore"):
            pixels = pixels.astype(np.float32)
        gaps = ~(np.abs(pixels) < _LARGEST_VALUE) | (pixels == _USUAL_NO_DATA)
        if mark is not None:
            gaps |= pixels == mark
        pixels[gaps], missing = np.nan, int(gaps.sum())
        if missing == pixels.size:
            raise UnreadableError("every pixel is marked as no data")
    pixels = np.ascontiguousarray(pixels)
    digest = hashlib.sha1(str(pixels.shape).encode(), usedforsecurity=False)
    digest.update(pixels.data)
    extremes = float(np.fmin.reduce(pixels, None)), float(np.fmax.reduce(pixels, None))

    pixels = make_square(pixels, layout.size, layout.fit)
    if layout.ranges:
        low, high = layout.ranges[depth]
        pixels = (pixels - low) / (high - low or 1)
    is_converted = pixels.shape[2] != layout.channels
    if (pixels.shape[2], layout.channels) == (3, 1):
        grey = pixels @ _LUMA[:, None]
        pixels = grey.round().astype(np.uint8) if pixels.dtype == np.uint8 else grey
    elif is_converted:
        pixels = pixels.repeat(layout.channels, 2)
    fingerprint = int.from_bytes(digest.digest()[:8], signed=True)
    return Picture(pixels, depth, extremes, missing, fingerprint, is_converted)
