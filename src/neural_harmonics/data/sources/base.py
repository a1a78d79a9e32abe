"""What every kind of input has in common."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.data.sources.splits import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT
from neural_harmonics.errors import HarmonicsError, abbreviate, counted, unknown
from neural_harmonics.files import require_not_replaced
from neural_harmonics.logs import logger

LABEL_COLUMNS = ("label", "labels", "fine_label")

# More unusable files than both of these suggest a fault in the set, not in a few files.
_TOLERATED_COUNT, TOLERATED_SHARE = 5, 0.1

# One text for each image, or None where it has none.
Texts = Sequence[str | None]


@dataclass
class Source(ABC):
    """Images in a fixed order. Labels are read only on request, so the loss never sees one.

    Attributes:
        name: What messages call the source.
        ids: One for each image.
        files: The files that the images come from. Empty if they are not worth caching.
    """

    name: str
    ids: Sequence[str]
    files: Sequence[Path]

    @abstractmethod
    def images(self) -> Iterator[RawImage]: ...

    @abstractmethod
    def labels(self) -> Texts:
        """The name of each image's class."""

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        """Some of `images`, in any order. Sources that training reads do this without a pass."""
        wanted = set(rows)
        found = {row: image for row, image in enumerate(self.images()) if row in wanted}
        return [found[row] for row in rows]

    def block_order(self, rng: np.random.Generator) -> NDArray[np.intp] | None:
        """If rows are stored in blocks, a random sort key for each that keeps blocks together."""
        return None

    def groups(self) -> Texts:
        """The patient, slide or scene that each image belongs to."""
        return [None] * len(self.ids)

    def chosen(self) -> Sequence[bool]:
        """Whether each image was picked for labelling, and so is no random sample."""
        return [False] * len(self.ids)


@dataclass
class Subset(Source):
    """The rows of some sources that their masks keep, in order."""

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

    def labels(self) -> Texts:
        return [label for source, mask in self.parts for label in compress(source.labels(), mask)]

    def groups(self) -> Texts:
        return [group for source, mask in self.parts for group in compress(source.groups(), mask)]

    def chosen(self) -> Sequence[bool]:
        return [mark for source, mask in self.parts for mark in compress(source.chosen(), mask)]


@dataclass(frozen=True)
class Dataset:
    """Sources by the name of their split, and how they were understood.

    Attributes:
        origin: A sentence on where the labels come from.
        left_out: The names of the files that are not used, under a phrase for each kind. A {}
            in the phrase stands for their number.
        doubts: Sentences on other readings, each with the option that gives it.
        unmatched: Paths in a table of labels that name no image.
    """

    name: str
    splits: Mapping[str, Source]
    origin: str = "It has no labels."
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    tile: int | None = None
    bands: Sequence[str] = ()

    def describe(self) -> list[str]:
        total = self.starts()[-1]
        held = (
            f"{counted(total, 'tile')} of {self.tile} px" if self.tile else counted(total, "image")
        )
        sizes = [
            f"{'the loose files' if split in ('.', UNSPLIT) else split} ({len(source.ids):,})"
            for split, source in self.splits.items()
        ]
        split = (
            "and no splits" if [*self.splits] == [UNSPLIT] else f"split into {abbreviate(sizes)}"
        )
        left_out = [
            kind.replace("{}", f"{len(names):,}", 1)
            for kind, names in self.left_out.items()
            if names
        ]
        last = [f"Left out: {'; '.join(left_out)}."] if left_out else []
        return [f"{self.name} has {held}, {split}.", self.origin, *last]

    def announced(self) -> Self:
        """Say in a line how the data was understood, and warn of any other reading."""
        logger.info(" ".join(self.describe()))
        for doubt in self.doubts:
            logger.warning(doubt)
        return self

    def require_apart(self, out: Path | None, flag: str = "--out") -> None:
        """Refuse a file that is one of the data's, or a run's folder that would hide some."""
        if out is None or not out.exists():
            return
        files = (file for source in self.splits.values() for file in source.files)
        if not out.is_dir():
            require_not_replaced(out, files, flag)
        elif (root := Path(self.name)).is_dir() and root.resolve() in out.resolve().parents:
            inside = root / out.resolve().relative_to(root.resolve())
            if file := next((file for file in files if file.is_relative_to(inside)), None):
                raise HarmonicsError(
                    f"{out} holds images of {self.name}, such as {file.name}, and a run's folder "
                    f"is never read as data. Choose another {flag}."
                )

    def starts(self) -> list[int]:
        """The first row of each split in `whole`, and then the number of rows."""
        return [0, *accumulate(len(source.ids) for source in self.splits.values())]

    def row_splits(self) -> list[str]:
        """The split of each row of `whole`."""
        return [name for name, source in self.splits.items() for _ in range(len(source.ids))]

    def whole(self) -> Source:
        if len(self.splits) == 1:
            return next(iter(self.splits.values()))
        return Subset.of(self.name, [(s, [True] * len(s.ids)) for s in self.splits.values()])

    def for_training(self) -> Source:
        return self._choose(TRAIN_NAMES)

    def for_testing(self) -> Source:
        return self._choose(HELD_OUT_NAMES)

    def held_out(self) -> Source | None:
        """The test split that goes with `for_training`. One that has labels comes first."""
        found = [*filter(None, (self._find([name]) for name in HELD_OUT_NAMES))]
        if not found or len(self.splits) == 1:
            return None
        return next((source for source in found if any(source.labels())), found[0])

    def _find(self, names: Sequence[str]) -> Source | None:
        by_name = {split.lower(): source for split, source in self.splits.items()}
        return next((by_name[name] for name in names if name in by_name), None)

    def _choose(self, names: Sequence[str]) -> Source:
        if len(self.splits) == 1:
            return self.whole()
        if (chosen := self._find((*names, UNSPLIT))) is None:
            found = ", ".join(split or "no split" for split in self.splits)
            raise HarmonicsError(f"The data has no {names[0]} split, only {found}. Point at one.")
        logger.info(f"Using {chosen.name} alone as the {names[0]} set.")
        return chosen


def labels_if_readable(source: Source) -> Texts:
    """For work that needs no labels, so that those that cannot be read are only warned of."""
    try:
        return [label or None for label in source.labels()]
    except ValueError as error:
        logger.warning(f"This goes on without labels. {error}")
        return [None] * len(source.ids)


def is_too_many(unusable: int, total: int) -> bool:
    return unusable == total or unusable > max(_TOLERATED_COUNT, TOLERATED_SHARE * total)


def choose_column(
    owner: str, columns: Sequence[str], stated: str | None, usual: Iterable[str]
) -> str | None:
    """The column that an option names, or else the first of the usual names that is there."""
    if stated is not None and stated not in columns:
        raise HarmonicsError(f"{owner}: {unknown('column', stated, columns)}")
    return stated or next((name for name in usual if name in columns), None)


def label_text(value: object) -> str | None:
    """Classes match by name, so 1, 1.0 and b"1" must all become "1"."""
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
