"""Reading part of an image, from only the tiles or strips that it touches."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any, BinaryIO

import numpy as np

from neural_harmonics.data.formats.common import Pixels, Window

_FEWEST_BYTES_KEPT, _MOST_BYTES_KEPT = 64_000_000, 200_000_000
# Thin strips are joined, or each window would be put together from hundreds of them.
_FEWEST_ROWS = 32

# From a layer, a top and a left to that block (H, W, C). A sparse file gives None for no data.
BlockReader = Callable[[int, int, int], Pixels | None]


class Blocks:
    """Fills windows from an image's blocks. Several threads may call it.

    Neighbouring windows share blocks, so those of about two rows of windows are kept.
    """

    def __init__(
        self, read: BlockReader, block: tuple[int, int], width: int, layers: int = 1
    ) -> None:
        self._read, (self._rows, self._columns), self._layers = read, block, layers
        self._across = -(-width // self._columns)
        self._kept: tuple[int, BlockReader] = 0, read

    def fill(self, result: Pixels, window: Window, layer: int = 0) -> None:
        (top, left, height, width), rows, columns = window, self._rows, self._columns
        if self._kept[0] != height:
            self._kept = height, lru_cache(self._room(height, result[0, 0].nbytes))(self._read)
        for y, x in product(
            range(top - top % rows, top + height, rows),
            range(left - left % columns, left + width, columns),
        ):
            if (block := self._kept[1](layer, y, x)) is not None:
                strip = block[max(top - y, 0) : top + height - y]
                part = strip[:, max(left - x, 0) : left + width - x]
                place = result[max(y - top, 0) :, max(x - left, 0) :]
                place[: part.shape[0], : part.shape[1]] = part

    def _room(self, height: int, pixel_bytes: int) -> int:
        each = self._rows * self._columns * pixel_bytes
        useful = self._layers * self._across * (2 * height // self._rows + 2)
        affordable = min(max(useful, _FEWEST_BYTES_KEPT // each), _MOST_BYTES_KEPT // each)
        return max(self._layers, affordable)


class PageWindows:
    """Reads windows of some pages. It keeps no file open, and several threads may call it.

    `pages` are tifffile's, and share a shape.
    """

    def __init__(self, pages: list[Any], reopen: Callable[[], BinaryIO]) -> None:
        self._key = key = pages[0].keyframe
        self._places = [(page.dataoffsets, page.databytecounts) for page in pages]
        self._reopen, self._decode = reopen, key.decode
        self._planes, _, self._height, self._width, self._samples = key.shaped
        self._is_raw = (
            not key.is_tiled and all(page.is_contiguous for page in pages) and key.is_final
        )
        self._rows = key.tilelength or min(key.rowsperstrip, self._height)
        self._columns = key.tilewidth or self._width
        self._joined = 1 if key.is_tiled else max(1, _FEWEST_ROWS // self._rows)
        block, layers = (self._joined * self._rows, self._columns), self._planes * len(pages)
        self._blocks = Blocks(self._read_block, block, self._width, layers)

    @property
    def pixels_at_once(self) -> int:
        """The number of pixels that must be decoded to read any one of them."""
        return 1 if self._is_raw else self._rows * self._columns

    def __call__(self, window: Window) -> Pixels:
        """Return the window's values, of shape (pages, planes, height, width, samples)."""
        shape = len(self._places), self._planes, window.height, window.width, self._samples
        result = np.full(shape, self._key.nodata, self._key.dtype)
        for layer, values in enumerate(result.reshape(-1, *shape[2:])):
            (self._fill_raw if self._is_raw else self._blocks.fill)(values, window, layer)
        return result

    def _fill_raw(self, result: Pixels, window: Window, layer: int) -> None:
        page, plane = divmod(layer, self._planes)
        stored = result.dtype.newbyteorder(self._key.parent.byteorder)
        with self._reopen() as file:
            for row, values in enumerate(result, plane * self._height + window.top):
                skipped = (row * self._width + window.left) * self._samples * stored.itemsize
                file.seek(self._places[page][0][0] + skipped)
                values[:] = np.frombuffer(file.read(values.nbytes), stored).reshape(values.shape)

    def _read_block(self, layer: int, top: int, left: int) -> Pixels | None:
        (page, plane), key, rows = divmod(layer, self._planes), self._key, self._rows
        down, across = -(-self._height // rows), -(-self._width // self._columns)
        first = (plane * down + top // rows) * across + left // self._columns
        with self._reopen() as file:
            if self._joined == 1:
                return self._read_segment(file, page, first)
            height = min(self._joined * rows, self._height - top)
            block = np.full((height, self._width, self._samples), key.nodata, key.dtype)
            for index, row in enumerate(range(0, height, rows), first):
                if (strip := self._read_segment(file, page, index)) is not None:
                    block[row : row + rows] = strip[: height - row]
        return block

    def _read_segment(self, file: BinaryIO, page: int, index: int) -> Pixels | None:
        offset, count = (column[index] for column in self._places[page])
        if not (offset and count):
            return None
        file.seek(offset)
        data, key = file.read(count), self._key
        return self._decode(data, index, jpegtables=key.jpegtables, jpegheader=key.jpegheader)[0][0]
