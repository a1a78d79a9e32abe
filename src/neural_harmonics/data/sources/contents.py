"""A whole data set: its sources by split, and which of them train and which test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.data.sources.listing import is_picture
from neural_harmonics.data.sources.splits import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT
from neural_harmonics.errors import HarmonicsError, abbreviate, counted
from neural_harmonics.files import require_not_replaced
from neural_harmonics.logs import logger

EXCLUDED = "what --exclude matches ({})"


@dataclass(frozen=True)
class Contents:
    """Sources by the name of their split, and how they were understood.

    Attributes:
        origin: A sentence on where the labels come from.
        left_out: The names of the files that are not used, under a phrase for each kind. A {}
            in the phrase stands for their number.
        doubts: Sentences on other readings, each with the option that gives it.
        unmatched: Paths in a table of labels that name no image.
        reading: The options that decided the images' pixels, with the bands as they were found.
    """

    name: str
    splits: Mapping[str, Source]
    origin: str = "It has no labels."
    left_out: Mapping[str, Sequence[str]] = field(default_factory=dict)
    doubts: Sequence[str] = ()
    unmatched: Sequence[str] = ()
    tile: int | None = None
    bands: Sequence[str] = ()
    reading: DataOptions = NO_OPTIONS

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

    def announce(self, with_labels: bool = True) -> None:
        """Say in a line how the data was understood, and warn of any other reading."""
        logger.info(
            " ".join(line for line in self.describe() if with_labels or line != self.origin)
        )
        for doubt in self.doubts:
            logger.warning(doubt)

    def warn_of_pictures_left_out(self) -> None:
        """Warn of those that the user has not excluded, where each picture is owed a result."""
        for kind, names in self.left_out.items():
            if kind != EXCLUDED and (pictures := [*filter(is_picture, names)]):
                logger.warning(
                    f"No result for {counted(len(pictures), 'picture')}: {abbreviate(pictures, 3)}."
                    f" Left out: {kind.replace('{}', f'{len(names):,}', 1)}."
                )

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
        """Return the first row of each split in `whole`, and then the number of rows."""
        return [0, *accumulate(len(source.ids) for source in self.splits.values())]

    def row_splits(self) -> list[str]:
        """Return the split of each row of `whole`."""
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
        """Return the test split that goes with `for_training`, and prefer one with labels."""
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
