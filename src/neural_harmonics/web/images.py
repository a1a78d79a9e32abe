"""The images behind the page: their features as they are read, and their pictures on request."""

import io
import threading
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from PIL import Image

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.decoding import decode, read_headers
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.display.pictures import as_rgb
from neural_harmonics.models.base import BaseEncoder


class NoSuchImageError(Exception):
    """The number is out of range, or its image has not been read."""


class Images:
    """They are numbered through all the splits in turn. A file of several frames is its first.

    Attributes:
        is_read: Which rows of `features`, `plain`, `thumbnails` and `digests` are filled in.
    """

    def __init__(self, dataset: Contents, encoder: BaseEncoder) -> None:
        self.name, self._extractor = dataset.name, encoder.extractor()
        self._spec = replace(self._extractor.spec, fit="pad", transform=None)
        self._whole, self._parts = dataset.whole(), list(dataset.splits.values())
        self._starts = dataset.starts()
        self._fetching = threading.Lock()
        self.ids, count = self._whole.ids, self._starts[-1]
        self.splits = dataset.row_splits()
        self.is_read, self.digests = np.zeros(count, bool), np.zeros(count, np.int64)
        self.features = self.plain = self.thumbnails = np.zeros((count, 0), np.float32)

    def read(self, rows: Rows, count: Callable[[int], None]) -> None:
        """`count` is told the size of each batch."""

        def thumbnails(pixels: Pixels) -> Floats:
            count(len(pixels))
            return self._extractor.thumbnails(pixels)

        rows = np.unique(rows)
        part = Subset.of_rows(self._whole, rows.tolist())
        found = self._extractor.extract(part, thumbnails=thumbnails)
        files, firsts = np.unique(found.index.rows, return_index=True)
        if not self.is_read.any():
            self.features, self.thumbnails = map(self._room_for, (found.values, found.thumbnails))
            self.plain = (
                self.features if found.plain is found.values else self._room_for(found.plain)
            )
        read = rows[files]
        self.features[read], self.plain[read] = found.values[firsts], found.plain[firsts]
        self.thumbnails[read] = found.thumbnails[firsts]
        self.digests[read] = np.asarray(found.index.digests)[firsts]
        self.is_read[read] = True

    def require_read(self, image: int) -> int:
        if not (0 <= image < len(self.ids) and self.is_read[image]):
            raise NoSuchImageError("there is none with that number")
        return image

    def picture(self, image: int, side: int) -> bytes:
        """Return a JPEG of the whole image, which is never enlarged."""
        part = bisect_right(self._starts, self.require_read(image)) - 1
        with self._fetching:
            (stored,) = self._parts[part].fetch([image - self._starts[part]])
        header = read_headers(stored, self._spec.reading, self._spec.channels)[0][0]
        longest = max(header.height, header.width)
        size = min(side, longest)
        pixels = decode(stored, replace(self._spec, size=size))[0].pixels
        height, width = (max(1, round(length * size / longest)) for length in header[:2])
        pixels = pixels[(size - height) // 2 :, (size - width) // 2 :][:height, :width]
        runtime = self._extractor.runtime
        picture = Image.fromarray(
            as_rgb(runtime.to_unit(np.stack([pixels]))[0], runtime.preprocessing)
        )
        picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return file.getvalue()

    def _room_for(self, some: Floats) -> Floats:
        return np.zeros((len(self.ids), *some.shape[1:]), some.dtype)
