"""Which images of a source are usable, and what decoding found, in a few bytes an image."""

import json
from array import array
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO, Self

import numpy as np

from neural_harmonics.data.decoding import DecodedImage
from neural_harmonics.data.formats.common import EIGHT_BIT
from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.lazy import LazySequence

_COLUMNS = ("rows", "digests", "depths", "peaks")


@dataclass
class ImageIndex:
    """What decoding found. The first four fields have an entry for each usable image.

    Attributes:
        rows: The image's row in the source. A file of several images gives its row several times.
        depths: The image's depth, as a position among the keys of `ranges`.
        peaks: The largest magnitude in an image beyond 8 bits, and otherwise 0.
        passed_over: How many rows of each kind rightly hold no image, such as empty tiles.
        notices: How many images each notice is about.
        checksum: That of the decoded pixels, if the image cache has them.
    """

    rows: "array[int]" = field(default_factory=partial(array, "q"))
    digests: "array[int]" = field(default_factory=partial(array, "q"))
    depths: "array[int]" = field(default_factory=partial(array, "B"))
    peaks: "array[float]" = field(default_factory=lambda: array("f"))
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    converted: int = 0
    missing_values: int = 0
    images_with_gaps: int = 0
    unreadable: list[tuple[int, str]] = field(default_factory=list)
    misfits: list[tuple[int, str]] = field(default_factory=list)
    passed_over: dict[str, int] = field(default_factory=dict)
    notices: dict[str, int] = field(default_factory=dict)
    checksum: str = ""

    @property
    def skipped(self) -> list[tuple[int, str]]:
        return sorted(self.unreadable + self.misfits)

    def add(self, row: int, image: DecodedImage) -> None:
        self.rows.append(row)
        self.digests.append(image.digest)
        self.depths.append(self._widen(image.depth, image.extremes))
        self.peaks.append(0 if image.depth == EIGHT_BIT else max(map(abs, image.extremes)))
        self.converted += image.is_converted
        self.missing_values += image.missing
        self.images_with_gaps += image.missing > 0
        if image.notice:
            self.notices[image.notice] = self.notices.get(image.notice, 0) + 1

    def extend(self, later: Self, first_row: int) -> None:
        """Add the index of the part of the source that starts at `first_row`."""
        depths = [self._widen(depth, span) for depth, span in later.ranges.items()]
        self.rows.extend(first_row + row for row in later.rows)
        self.digests.extend(later.digests)
        self.depths.extend(depths[depth] for depth in later.depths)
        self.peaks.extend(later.peaks)
        self.converted += later.converted
        self.missing_values += later.missing_values
        self.images_with_gaps += later.images_with_gaps
        self.unreadable += [(first_row + row, reason) for row, reason in later.unreadable]
        self.misfits += [(first_row + row, reason) for row, reason in later.misfits]
        self.passed_over = Counter(self.passed_over) + Counter(later.passed_over)
        self.notices = Counter(self.notices) + Counter(later.notices)

    def remarks(self) -> list[str]:
        """Return sentences on what the user should know, apart from the skipped files."""
        passed = [f"Passed over: {kind} ({count:,})." for kind, count in self.passed_over.items()]
        return passed + [f"{n:,} of the images {notice}." for notice, n in self.notices.items()]

    def lines_up_with(self, source: Source) -> bool:
        """Whether the images need no ids: there is one for each row, or all are from one file."""
        return len(source.ids) == 1 or np.array_equal(self.rows, np.arange(len(source.ids)))

    def frame(self, image: int) -> int:
        """Return the position of an image within its file."""
        return image - bisect_left(self.rows, self.rows[image])

    def ids(self, source: Source) -> Sequence[str]:
        """Return each image's id. It is its file's, with #0, #1, … if the file holds several."""

        def id_of(image: int) -> str:
            row = self.rows[image]
            is_alone = bisect_right(self.rows, row) - bisect_left(self.rows, row) == 1
            return source.ids[row] + ("" if is_alone else f"#{self.frame(image)}")

        return LazySequence(len(self.rows), id_of)

    def write(self, file: BinaryIO) -> None:
        """Write a line of JSON, and then the bytes of each column."""
        facts = {name: value for name, value in vars(self).items() if name not in _COLUMNS}
        file.write(json.dumps([len(self.rows), facts]).encode() + b"\n")
        for name in _COLUMNS:
            getattr(self, name).tofile(file)

    @classmethod
    def read(cls, file: BinaryIO) -> Self:
        count, facts = json.loads(file.readline())
        index = cls(**facts)
        for name in _COLUMNS:
            getattr(index, name).fromfile(file, count)
        return index

    def _widen(self, depth: str, values: Any) -> int:
        known = (*self.ranges.get(depth, ()), *values)
        self.ranges[depth] = min(known), max(known)
        return list(self.ranges).index(depth)
