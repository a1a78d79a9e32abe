"""TIFF of any depth and band count, with stacks split as their metadata says."""

import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    Header,
    OpenedImages,
    Pixels,
    ReadOptions,
    Stack,
    UnreadableError,
    ambiguous_stack,
    bare_axes,
    depth_of,
    on_white,
    upright,
)

_COLOURS = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_GDAL_NO_DATA = 42113


def open_tiff(file: BinaryIO, reading: ReadOptions) -> OpenedImages:
    tiff = TiffFile(file)
    _require_whole(tiff)
    # Thumbnails, masks and the smaller levels of a pyramid repeat the main image.
    series = [s for s in tiff.series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
    parts = [_open_series(one, reading) for one in series or tiff.series[:1]]
    headers = [header for part in parts for header in part.headers]
    frames = chain.from_iterable(part.frames for part in parts)
    is_grey = all(header.channels == 1 for header, _ in headers)
    if len(parts) > 1 and reading.stack is None and is_grey and not tiff.is_ome:
        raise ambiguous_stack(sum(count for _, count in headers))
    return OpenedImages(headers, frames)


def _open_series(series: TiffPageSeries, reading: ReadOptions) -> OpenedImages:
    page: Any = series.keyframe
    axes = series.axes
    # tifffile stores an array that was given no axis names as pages, whatever its shape means.
    if series.kind == "shaped" and axes == "QYX":
        axes = bare_axes(series.shape, reading.stack)
    stack = Stack.plan(series.shape, axes, reading.stack)
    count, height, width, channels = stack.shape

    space = page.photometric
    if space == PHOTOMETRIC.YCBCR and page.compression.name.endswith("JPEG"):
        space = PHOTOMETRIC.RGB  # The JPEG decoder converts it.
    if space not in _COLOURS:
        raise UnreadableError(f"its colour space, {getattr(space, 'name', space)}, is unsupported")
    is_whole = series.dtype.kind in "bu"
    white = 2**page.bitspersample - 1 if is_whole else 1
    depth = f"{max(8, page.bitspersample)}-bit" if is_whole else depth_of(series.dtype)
    is_palette = space == PHOTOMETRIC.PALETTE and channels == 1
    is_cmyk = space == PHOTOMETRIC.SEPARATED and channels == 4
    # Writers tag any fourth band as plain alpha. Beyond 8 bits it is far more often data.
    premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)
    plain_alpha = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,) and depth == EIGHT_BIT
    has_alpha = (premultiplied or plain_alpha) and channels == _COLOURS[space] + 1 <= 4
    flattened = has_alpha and reading.alpha == "white"

    def frames() -> Iterator[Pixels]:
        for pixels in stack.images(series.asarray(maxworkers=1)):
            pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
            if is_palette:
                colours = page.colormap.T
                colours = colours >> 8 if colours.max() > 255 else colours
                pixels = colours.astype(np.uint8)[pixels[..., 0]]
            elif is_cmyk:
                light = (white - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(white))
                pixels = (light.round() if is_whole else light).astype(pixels.dtype)
            elif space == PHOTOMETRIC.MINISWHITE:
                grey, alpha = np.split(pixels, [channels - has_alpha], axis=2)
                pixels = np.dstack([white - grey, alpha])
            if flattened:
                pixels = on_white(pixels, white, premultiplied)
            if page.bitspersample < 8 and not is_palette:
                pixels = (pixels * (255 / white)).round().astype(np.uint8)
            if _GDAL_NO_DATA in page.tags and depth != EIGHT_BIT:
                pixels = np.where(pixels == page.nodata, np.float32("nan"), pixels)
            yield upright(pixels, page.tags.valueof("Orientation"))

    shown = 3 if is_palette or is_cmyk else channels - flattened
    header = Header(height, width, shown, EIGHT_BIT if is_palette else depth, flattened)
    return OpenedImages([(header, count)], frames())


def _require_whole(tiff: TiffFile) -> None:
    """tifffile only logs a cut file, and returns the pages or strips that are left."""
    if not len(tiff.pages):
        raise UnreadableError("it is truncated or holds no image")
    handle, last = tiff.filehandle, tiff.pages[-1]
    handle.seek(tiff.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, handle.read(tiff.tiff.offsetsize))
    ends = np.add(last.dataoffsets, last.databytecounts)
    if next_page >= handle.size or ends.max() > handle.size:
        raise UnreadableError("it is truncated")
