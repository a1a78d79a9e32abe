"""What the readers share: their options, their results, and the meaning of axes and alpha."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from neural_harmonics.data.formats.image_file import ImageFile
from neural_harmonics.errors import require

Pixels = NDArray[Any]  # channels last

StackAs = Literal["bands", "images"]

EIGHT_BIT = "8-bit"
MOSTLY_MISSING = "tiles that are mostly no data"
# The orientations that swap height and width.
TRANSPOSING = (5, 6, 7, 8)


class Pictured(np.ndarray[Any, Any]):
    """Pixels with the Pillow image that has the same values, which saves making one to resize.

    No view or result of the array has the `picture`.
    """

    picture: Image | None = None

    @classmethod
    def of(cls, pixels: Pixels, picture: Image) -> "Pictured":
        view = cast(Pictured, pixels.view(cls))
        view.picture = picture
        return view


class UnreadableError(Exception):
    """One file cannot be used. The message is the reason."""


class NoImageError(UnreadableError):
    """Nothing is wrong, but there is no image to give. The message names such things."""


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Options that settle how files are read.

    Args:
        stack: What a file's pages or frames are, where it does not say: bands or images.
        alpha: white lays transparent images on white, and band keeps alpha as data.
        no_data: A value that marks missing pixels, besides NaN and -9999.
        max_megapixels: The largest image to read. A run remembers the value that it was made with.
    """

    stack: StackAs | None = None
    alpha: Literal["white", "band"] = "white"
    no_data: float | None = None
    max_megapixels: float = 150.0

    def __post_init__(self) -> None:
        limit, mark = self.max_megapixels, self.no_data
        require(0 < limit < math.inf, "max_megapixels", limit, "above 0")
        require(mark is None or math.isfinite(mark), "no_data", mark, "a finite number")


class Header(NamedTuple):
    """What one image will be, once read. Values of the same `depth` share a scale."""

    height: int
    width: int
    channels: int
    depth: str
    flattened: bool = False  # It has alpha, and is laid on white.
    may_have_gaps: bool = False  # The file has a mark for no data.
    notice: str = ""  # What the user should hear of such images.


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Wanted(NamedTuple):
    """What the pixels are for.

    Attributes:
        size: The side that they are needed at, which lets a large JPEG decode faster.
        channels: The encoder's bands, which settle a file that could be read in two ways.
        in_windows: The image is a scene to cut into tiles, so what is transparent is no data. Give
            `crop` if the format allows. The limit on pixels then does not apply.
    """

    size: int | None = None
    channels: int | None = None
    in_windows: bool = False


class OpenedImages(NamedTuple):
    """The images of one file, in order. Each header is given with the number that it stands for.

    Attributes:
        crop: Gives a window of each image, even after the file is closed.
        raster: The file that may have coordinates, and the name of GDAL's driver for it.
        orientation: Gives the tag by which the stored pixels were turned upright.
    """

    headers: list[tuple[Header, int]]
    frames: Iterator[Pixels]
    crop: Callable[[Window], Iterator[Pixels]] | None = None
    raster: tuple[ImageFile, str] | None = None
    orientation: Callable[[], object] = lambda: None


def depth_of(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return "float"
    if dtype.kind == "b":
        return "1-bit"
    return f"{8 * dtype.itemsize}-bit{' signed' * (dtype.kind == 'i')}"


class Stack(NamedTuple):
    """A plan for turning an array into images (N, H, W, C)."""

    order: list[int]
    shape: tuple[int, int, int, int]

    @classmethod
    def plan(cls, shape: tuple[int, ...], axes: str, stack: str | None) -> "Stack":
        """Plan by tifffile's `axes`. Y and X are sides, S, C and E are bands, Q and I unknown."""
        band_axes = "SCE"
        others = [i for i, axis in enumerate(axes) if axis not in "YX"]
        is_colour = any(axes[i] in band_axes and shape[i] > 1 for i in others)
        if stack is None and not is_colour:
            for i in others:
                if axes[i] in "QI" and shape[i] > 1:
                    raise ambiguous_stack(shape[i])
        if stack == "images":
            band_axes = "S"
        bands = [i for i in others if stack == "bands" or axes[i] in band_axes]
        frames = [i for i in others if i not in bands]
        rows, columns = axes.index("Y"), axes.index("X")
        count, channels = (math.prod(shape[i] for i in group) for group in (frames, bands))
        return cls([*frames, rows, columns, *bands], (count, shape[rows], shape[columns], channels))

    def images(self, array: Pixels) -> Pixels:
        return array.transpose(self.order).reshape(self.shape)


def ambiguous_stack(pages: int) -> UnreadableError:
    return UnreadableError(
        f"it has {pages:,} pages and does not say what they are; "
        "pass --stack bands or --stack images"
    )


def bare_axes(shape: tuple[int, ...], stack: str | None) -> str:
    """Name the axes of an array that came with no names, as far as its shape shows them."""
    if len(shape) not in (2, 3, 4) or 0 in shape:
        raise UnreadableError(f"it has shape {shape}, and an image has (H, W) or (H, W, C)")
    if len(shape) == 2:
        return "YX"
    first, middle, last = shape[-3:]
    small = last <= 4 < min(first, middle) or 4 * last <= min(first, middle)
    bands_last = middle != last and (first == middle or (small and last < first))
    if len(shape) == 4:
        return "QYXS" if bands_last or last <= first else "QSYX"
    if stack == "bands":
        return "YXS" if bands_last or (middle != last and last < first) else "QYX"
    return "YXS" if bands_last and (stack is None or last <= 4) else "QYX"


def as_bands(opened: OpenedImages) -> OpenedImages:
    """Join all the images of a file into the bands of one."""
    if len({(header.height, header.width, header.depth) for header, _ in opened.headers}) > 1:
        raise UnreadableError("its pages differ in size or depth, so they cannot be bands")

    def joined(frames: Iterator[Pixels]) -> Iterator[Pixels]:
        yield np.dstack(list(frames))

    channels, crop = sum(header.channels * count for header, count in opened.headers), opened.crop
    return opened._replace(
        headers=[(opened.headers[0][0]._replace(channels=channels), 1)],
        frames=joined(opened.frames),
        crop=(lambda window: joined(crop(window))) if crop else None,
    )


def with_gaps(pixels: Pixels, gaps: Pixels) -> Pixels:
    """Put NaN in the gaps. If they are for other bands, a pixel must be missing in all of those."""
    if gaps.shape[2] not in (1, pixels.shape[2]):
        gaps = np.asarray(gaps.all(2, keepdims=True))
    return np.where(gaps, np.float32("nan"), pixels) if gaps.any() else pixels


def on_white(pixels: Pixels, white: float, premultiplied: bool = False) -> Pixels:
    """Drop the last channel, which is alpha, after laying the others on white."""
    opacity = pixels[..., -1:].astype(np.float32) / white
    colour = pixels[..., :-1] if premultiplied else pixels[..., :-1] * opacity
    laid = (colour + white * (1 - opacity)).clip(max=white)
    return laid if pixels.dtype.kind == "f" else laid.round().astype(pixels.dtype)


def upright(pixels: Pixels, orientation: object) -> Pixels:
    """Undo an EXIF or TIFF orientation tag."""
    if orientation in TRANSPOSING:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def stored_way_up(pixels: Pixels, orientation: object) -> Pixels:
    """Undo `upright`. Apart from the two quarter turns, each orientation is its own inverse."""
    return upright(pixels, 8 if orientation == 6 else 6 if orientation == 8 else orientation)
