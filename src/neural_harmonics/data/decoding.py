"""From one stored file to images of a set size and channel count."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    Header,
    Pictured,
    Pixels,
    ReadOptions,
    UnreadableError,
    Wanted,
)
from neural_harmonics.data.formats.opening import RawImage, opened
from neural_harmonics.data.resizing import EvalTransform, Fit, make_square

# The lowest and highest value of each depth.
Ranges = Mapping[str, Sequence[float]]

LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_USUAL_NO_DATA = -9999
# Beyond this lie infinity and the ±3.4e38 that GIS programs write for no data.
_LARGEST_VALUE = 1e30
_SMALLEST_SCENE, _MOST_SHRUNK = 1500, 6
_SHRUNK = (
    "are large, and each is shrunk to one small square. If they are scenes or slides, "
    "--tile N cuts them into tiles"
)


class MisfitError(UnreadableError):
    """The file is sound, but is unlike the other images or those that the encoder knows."""


@dataclass(frozen=True)
class DecodeSpec:
    """What images are decoded to.

    Attributes:
        ranges: Only for a set that mixes depths: the values of each that become 0 and 1.
        scales_each: Bring each image that is not of 8 bits from its own range to that of 8 bits.
    """

    size: int
    channels: int
    fit: Fit = "stretch"
    reading: ReadOptions = field(default_factory=ReadOptions)
    ranges: Ranges = field(default_factory=dict)
    transform: EvalTransform | None = None
    scales_each: bool = False


class DecodedImage(NamedTuple):
    """One decoded image, and facts about it from before it was resized.

    Its pixels are uint8 or else float32, in which NaN marks no data and −∞ padding.
    """

    pixels: Pixels
    depth: str
    extremes: tuple[float, float]
    missing: int
    digest: int
    is_converted: bool
    notice: str


def read_headers(
    stored: RawImage, reading: ReadOptions, channels: int | None = None
) -> list[tuple[Header, int]]:
    with opened(stored, reading, Wanted(channels=channels)) as images:
        return images.headers


def decode(stored: RawImage, spec: DecodeSpec) -> list[DecodedImage]:
    """Return each image of a file, upright and of shape (size, size, channels)."""
    return [_prepare(pixels, header, spec) for pixels, header in _frames(stored, spec)]


def are_compatible(channels: int, others: int) -> bool:
    """Grey and RGB convert to each other. Other channel counts must match."""
    return channels == others or {channels, others} == {1, 3}


def gaps_in(pixels: Pixels, reading: ReadOptions) -> Pixels:
    """Which values are no data."""
    values = pixels.astype(np.float32, copy=False)
    gaps = ~(np.abs(values) < _LARGEST_VALUE) | (values == _USUAL_NO_DATA)
    return gaps if reading.no_data is None else gaps | (values == reading.no_data)


def _frames(stored: RawImage, spec: DecodeSpec) -> Iterator[tuple[Pixels, Header]]:
    """A generator, so that a fault in what is done with a frame is not taken for a damaged file."""
    with opened(stored, spec.reading, Wanted(spec.size, spec.channels)) as images:
        for header, _ in images.headers:
            _require_fit(header, spec)
        headers = [header for header, count in images.headers for _ in range(count)]
        for done, header in enumerate(headers):
            if (pixels := next(images.frames, None)) is None:
                raise UnreadableError(f"it is truncated, with {done} of its {len(headers)} frames")
            yield pixels, header


def _require_fit(header: Header, spec: DecodeSpec) -> None:
    if not are_compatible(header.channels, spec.channels):
        bands = f"{header.channels} band{'s' * (header.channels > 1)}"
        raise MisfitError(f"it has {bands}, and the training images have {spec.channels}")
    if spec.ranges and header.depth not in spec.ranges:
        known = " and ".join(spec.ranges)
        raise MisfitError(f"it is {header.depth}, and the training images are {known}")


def _stretched(pixels: Pixels) -> Pixels:
    """Red, green and blue share a scale, or colours would shift. Other bands need not."""
    axes = None if pixels.shape[2] == 3 else (0, 1)
    low, high = np.fmin.reduce(pixels, axes), np.fmax.reduce(pixels, axes)
    return (pixels - low) * (255 / np.where(high > low, high - low, 1))


def _prepare(pixels: Pixels, header: Header, spec: DecodeSpec) -> DecodedImage:
    missing, depth = 0, header.depth
    if pixels.dtype != np.uint8 or spec.reading.no_data is not None or spec.ranges:
        with np.errstate(over="ignore"):
            pixels = pixels.astype(np.float32)
        gaps = gaps_in(pixels, spec.reading)
        pixels[gaps], missing = np.nan, int(gaps.sum())
        if missing == pixels.size:
            raise UnreadableError("every pixel is marked as no data")
    picture = pixels.picture if isinstance(pixels, Pictured) else None
    pixels = np.ascontiguousarray(pixels)
    digest = hashlib.sha1(str(pixels.shape).encode(), usedforsecurity=False)
    digest.update(pixels.data)
    extremes = float(np.fmin.reduce(pixels, None)), float(np.fmax.reduce(pixels, None))

    if spec.scales_each and depth != EIGHT_BIT:
        pixels = _stretched(pixels)
    pixels = make_square(pixels, spec.size, spec.fit, spec.transform, picture)
    if spec.ranges:
        low, high = spec.ranges[depth]
        pixels = (pixels - low) / (high - low or 1)
    is_converted = pixels.shape[2] != spec.channels
    if (pixels.shape[2], spec.channels) == (3, 1):
        grey = pixels @ LUMA[:, None]
        pixels = grey.round().astype(np.uint8) if pixels.dtype == np.uint8 else grey
    elif is_converted:
        pixels = pixels.repeat(spec.channels, 2)
    fingerprint = int.from_bytes(digest.digest()[:8], signed=True)
    is_a_scene = min(header.height, header.width) >= max(_SMALLEST_SCENE, _MOST_SHRUNK * spec.size)
    notice = header.notice or _SHRUNK * is_a_scene
    return DecodedImage(pixels, depth, extremes, missing, fingerprint, is_converted, notice)
