"""An image that is already an array, or a .npy file that holds one."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from neural_harmonics.data.formats.common import (
    Header,
    OpenedImages,
    Pixels,
    ReadOptions,
    Stack,
    UnreadableError,
    Wanted,
    ambiguous_stack,
    bare_axes,
    depth_of,
)

_MOST_COLOURS = 4


def open_pixels(pixels: Pixels, reading: ReadOptions, wanted: Wanted) -> OpenedImages:
    """Open an array as an image. Its last axis holds bands, unless `reading` says otherwise."""
    first, middle, last = pixels.shape
    is_cube = first == middle == last > _MOST_COLOURS
    if is_cube and reading.stack is None and wanted.channels != last:
        raise ambiguous_stack(last)
    frames = pixels[None]
    if reading.stack == "images" and last > _MOST_COLOURS:
        frames = (pixels if is_cube else np.moveaxis(pixels, 2, 0))[..., None]
    count, height, width, channels = frames.shape
    header = Header(height, width, channels, depth_of(pixels.dtype))
    return OpenedImages([(header, count)], iter(frames))


def open_npy(file: BinaryIO, reading: ReadOptions) -> OpenedImages:
    is_first_version = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.kind not in "buif":
        raise UnreadableError(f"it holds {dtype} values, not real numbers")
    stack = Stack.plan(shape, bare_axes(shape, reading.stack), reading.stack)

    def frames() -> Iterator[Pixels]:
        file.seek(0)
        yield from stack.images(np.load(file))

    count, height, width, channels = stack.shape
    return OpenedImages([(Header(height, width, channels, depth_of(dtype)), count)], frames())
