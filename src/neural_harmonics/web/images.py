"""The images behind the page, and their features as they are read."""

import threading
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from neural_harmonics.array_types import Floats, Mask
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import log_findings
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.logs import quiet_thread
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.economy import economical


class NoSuchImageError(Exception):
    """The number is out of range."""


class Images:
    """They are numbered through all the splits in turn. A file of several frames is its first.

    Attributes:
        is_tried: Which rows have been decoded, with or without success.
        is_read: Which rows of `features`, `plain`, `thumbnails` and `digests` are filled in.
        faulty: The rows that could not be used. Any others that were tried hold no image.
    """

    def __init__(self, contents: Contents, encoder: BaseEncoder) -> None:
        self.name, self._whole, self._encoder = contents.name, contents.whole(), encoder
        self.ids, count = self._whole.ids, len(self._whole.ids)
        self.is_tried, self.is_read = np.zeros(count, bool), np.zeros(count, bool)
        self.digests, self.faulty = np.zeros(count, np.int64), list[int]()
        self.features = self.plain = self.thumbnails = np.zeros((count, 0), np.float32)
        self._parts, self._index = list[Subset](), ImageIndex()
        self._choosing = threading.Lock()

    @property
    def is_usable(self) -> Mask:
        """As far as is known. `is_tried` is set last, so it is looked at first."""
        return ~self.is_tried | self.is_read

    def encoder(self) -> BaseEncoder:
        """Choosing its precision may take seconds, so the page opens first."""
        with self._choosing:
            self._encoder = economical(self._encoder, self._whole)
            return self._encoder

    def read(self, rows: Rows, count: Callable[[int], None]) -> None:
        """`count` is told the size of each batch."""
        extractor, rows = self._extractor, np.unique(rows)

        def thumbnails(pixels: Pixels) -> Floats:
            count(len(pixels))
            return extractor.thumbnails(pixels)

        part = Subset.of_rows(self._whole, rows.tolist())
        with quiet_thread():
            found = extractor.extract(part, thumbnails=thumbnails, part_of=len(self.ids))
        self._index.extend(found.index, int(self.is_tried.sum()))
        self._parts.append(part)
        self.faulty += [int(rows[row]) for row, _ in found.index.skipped]
        files, firsts = np.unique(found.index.rows, return_index=True)
        if len(read := rows[files]):
            if not self.is_read.any():
                self.features = self.plain = self._room_for(found.values)
                self.thumbnails = self._room_for(found.thumbnails)
                if found.plain is not found.values:
                    self.plain = self._room_for(found.plain)
            self.features[read], self.plain[read] = found.values[firsts], found.plain[firsts]
            self.thumbnails[read] = found.thumbnails[firsts]
            self.digests[read] = np.asarray(found.index.digests)[firsts]
        self.is_read[read] = True
        self.is_tried[rows] = True

    def report(self) -> None:
        """Say what was skipped in all the reading, or raise an error if that was too much."""
        parts = [each for part in self._parts for each in part.parts]
        log_findings(Subset.of(self.name, parts), self._index)

    def id_of(self, image: int) -> str:
        if not 0 <= image < len(self.ids):
            raise NoSuchImageError("there is none with that number")
        return self.ids[image]

    def rows_of(self, ids: Iterable[str]) -> list[int]:
        return [self._rows[each] for each in ids if each in self._rows]

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {image_id: row for row, image_id in enumerate(self.ids)}

    @cached_property
    def _extractor(self) -> FeatureExtractor:
        return self.encoder().extractor()

    def _room_for(self, some: Floats) -> Floats:
        return np.zeros((len(self.ids), *some.shape[1:]), some.dtype)
