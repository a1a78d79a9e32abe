"""What every kind of input has in common."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, compress
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.marks import Texts as Texts
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.logs import logger

if TYPE_CHECKING:
    from neural_harmonics.data.scan import HeaderStats

LABEL_COLUMNS = ("label", "labels", "fine_label")

# More unusable files than both of these suggest a fault in the set, not in a few files.
_TOLERATED_COUNT, TOLERATED_SHARE = 5, 0.1


@dataclass
class Source(ABC):
    """Images in a fixed order. Labels are read only on request, so the loss never sees one.

    Attributes:
        name: What messages call the source.
        ids: One for each image.
        files: The files that the images come from. Empty if they are not worth caching.
        reading: The options that made images of those files. Without them nothing is cached.
        scanned: The headers that have been read, where there are no files to cache them by.
    """

    name: str
    ids: Sequence[str]
    files: Sequence[Path]
    reading: DataOptions | None = field(default=None, kw_only=True)
    scanned: "dict[ReadOptions, HeaderStats]" = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def images(self) -> Iterator[RawImage]: ...

    @abstractmethod
    def labels(self) -> Texts:
        """Return the name of each image's class."""

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        """Return the images at `rows`. This makes a whole pass, which subclasses can avoid."""
        wanted = set(rows)
        found = {row: image for row, image in enumerate(self.images()) if row in wanted}
        return [found[row] for row in rows]

    def pieces(self) -> "list[Source]":
        """Return the sources whose images, one after another, are exactly this one's."""
        return [self]

    def block_order(self, rng: np.random.Generator) -> NDArray[np.intp] | None:
        """Return a random sort key for each row that keeps blocks together, if there are any."""
        return None

    def groups(self) -> Texts:
        """Return the patient, slide or scene that each image belongs to."""
        return [None] * len(self.ids)

    def chosen(self) -> Sequence[bool]:
        """Whether each image was picked for labelling, and so is no random sample."""
        return [False] * len(self.ids)

    def confirmed(self) -> Texts:
        """Return any confirmed predictions. `labels` lacks them, so that no score can see one."""
        return [None] * len(self.ids)


@dataclass
class StoredSource(Source):
    """A source that reads its labels from where they are stored, among marks for no label.

    Attributes:
        is_by_hand: Whether the labels are the names of folders.
    """

    is_by_hand: bool = field(default=False, kw_only=True)
    _unmarked: Callable[[], Texts] | None = field(default=None, kw_only=True)

    @abstractmethod
    def written_labels(self) -> Texts: ...

    def labels(self) -> Texts:
        return (self._unmarked or self.written_labels)()

    def without(self, marks: Marks) -> Self:
        return replace(self, _unmarked=marks.join(self.written_labels, self.is_by_hand))


@dataclass
class Subset(Source):
    """Some rows of one or more sources, in order. Each part is a source and a mask of its rows."""

    parts: Sequence[tuple[Source, Sequence[bool]]]

    @classmethod
    def of(cls, name: str, parts: Iterable[tuple[Source, Sequence[bool]]]) -> Self:
        parts = list(parts)
        rows = [np.flatnonzero(mask) for _, mask in parts]
        starts = [0, *accumulate(map(len, rows))]

        def id_of(row: int) -> str:
            part = bisect_right(starts, row) - 1
            return parts[part][0].ids[rows[part][row - starts[part]]]

        return cls(name, LazySequence(starts[-1], id_of), (), parts)

    @classmethod
    def of_rows(cls, source: Source, rows: Iterable[int]) -> Self:
        mask = [False] * len(source.ids)
        for row in rows:
            mask[row] = True
        return cls.of(source.name, [(source, mask)])

    def images(self) -> Iterator[RawImage]:
        for source, mask in self.parts:
            yield from compress(source.images(), mask)

    def pieces(self) -> list[Source]:
        if not all(all(mask) for _, mask in self.parts):
            return [self]
        return [piece for source, _ in self.parts for piece in source.pieces()]

    def labels(self) -> Texts:
        return [label for source, mask in self.parts for label in compress(source.labels(), mask)]

    def groups(self) -> Texts:
        return [group for source, mask in self.parts for group in compress(source.groups(), mask)]

    def chosen(self) -> Sequence[bool]:
        return [mark for source, mask in self.parts for mark in compress(source.chosen(), mask)]

    def confirmed(self) -> Texts:
        return [name for source, mask in self.parts for name in compress(source.confirmed(), mask)]


def labels_if_readable(source: Source) -> Texts:
    """Return the labels, for work that can do without them. If they are bad, only warn."""
    try:
        return [label or None for label in source.labels()]
    except ValueError as error:
        logger.warning(f"This goes on without labels. {error}")
        return [None] * len(source.ids)


def spans(rows: Iterable[int], column: Texts) -> bool:
    """Whether these rows have several values in `column`, such as two splits or two labels."""
    return len({column[row] for row in rows} - {None}) > 1


def is_too_many(unusable: int, total: int) -> bool:
    return unusable == total or unusable > max(_TOLERATED_COUNT, TOLERATED_SHARE * total)


def choose_column(
    owner: str, columns: Sequence[str], stated: str | None, usual: Iterable[str]
) -> str | None:
    """Return the column that an option names, or else the first of the usual names that exists."""
    if stated is not None and stated not in columns:
        raise HarmonicsError(f"{owner}: {unknown('column', stated, columns)}")
    return stated or next((name for name in usual if name in columns), None)


def label_text(value: object) -> str | None:
    """Write a label as text. Classes match by name, so 1, 1.0 and b"1" all become "1"."""
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
