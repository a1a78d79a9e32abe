"""Reading part of a TIFF page, from only the tiles or strips that it touches."""

from collections.abc import Callable
from functools import lru_cache
from itertools import product
from typing import Any, BinaryIO

import numpy as np

from neural_harmonics.data.formats.common import Pixels, Window

# Neighbouring windows share segments, so those of about one row of windows are kept.
_BYTES_KEPT = 200_000_000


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
        size = self._rows * self._columns * self._samples * key.dtype.itemsize
        most_kept = max(self._planes * len(pages), _BYTES_KEPT // size)
        self._segment = lru_cache(most_kept)(self._read_segment)

    @property
    def pixels_at_once(self) -> int:
        """The number of pixels that must be decoded to read any one of them."""
        return 1 if self._is_raw else self._rows * self._columns

    def __call__(self, window: Window) -> Pixels:
        """Return the window's values, of shape (pages, planes, height, width, samples)."""
        shape = len(self._places), self._planes, window.height, window.width, self._samples
        result = np.full(shape, self._key.nodata, self._key.dtype)
        for page, plane in np.ndindex(shape[:2]):
            fill = self._fill_raw if self._is_raw else self._fill_decoded
            fill(result[page, plane], page, plane, window)
        return result

    def _fill_raw(self, result: Pixels, page: int, plane: int, window: Window) -> None:
        stored = result.dtype.newbyteorder(self._key.parent.byteorder)
        with self._reopen() as file:
            for row, values in enumerate(result, plane * self._height + window.top):
                skipped = (row * self._width + window.left) * self._samples * stored.itemsize
                file.seek(self._places[page][0][0] + skipped)
                values[:] = np.frombuffer(file.read(values.nbytes), stored).reshape(values.shape)

    def _fill_decoded(self, result: Pixels, page: int, plane: int, window: Window) -> None:
        (top, left, height, width), rows, columns = window, self._rows, self._columns
        down, across = -(-self._height // rows), -(-self._width // columns)
        for y, x in product(
            range(top - top % rows, top + height, rows),
            range(left - left % columns, left + width, columns),
        ):
            segment = self._segment(page, (plane * down + y // rows) * across + x // columns)
            if segment is not None:  # A sparse file leaves out those with no data.
                strip = segment[max(top - y, 0) : top + height - y]
                part = strip[:, max(left - x, 0) : left + width - x]
                place = result[max(y - top, 0) :, max(x - left, 0) :]
                place[: part.shape[0], : part.shape[1]] = part

    def _read_segment(self, page: int, index: int) -> Pixels | None:
        offset, count = (column[index] for column in self._places[page])
        if not (offset and count):
            return None
        with self._reopen() as file:
            file.seek(offset)
            data = file.read(count)
        key = self._key
        return self._decode(data, index, jpegtables=key.jpegtables, jpegheader=key.jpegheader)[0][0]
