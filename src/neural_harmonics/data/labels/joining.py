"""Joining a table of labels to images, by path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from neural_harmonics.data.dataset import Data, Dataset, open_dataset
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.matching import PathMatcher, Place
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.sources.base import Source, Subset, Texts
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger

_MOST_SHOWN = 5


@dataclass
class _Relabelled(Source):
    source: Source
    new_labels: Texts
    new_groups: Texts
    new_chosen: Sequence[bool]

    def images(self) -> Iterator[RawImage]:
        return self.source.images()

    def labels(self) -> Texts:
        return self.new_labels

    def groups(self) -> Texts:
        return self.new_groups

    def chosen(self) -> Sequence[bool]:
        return self.new_chosen


def split_sources(
    data: Data, test: Data | None, labels: PathLike | None
) -> tuple[Source, Source | None]:
    dataset = open_dataset(data)
    testing = None if test is None else open_dataset(test).for_testing()
    if labels is not None:
        dataset, testing = apply_labels(labels, dataset, testing)
    training = dataset.for_training()
    if testing and testing.files and _places(testing) == _places(training):
        raise HarmonicsError("The test set is the training set. Leave out --test to hold some out.")
    if testing is None and (testing := dataset.held_out()):
        if not any(testing.labels()):
            logger.warning(f"{testing.name} has no labels, so it cannot be the test set.")
            return training, None
        logger.info(f"Testing on {testing.name}.")
    return training, testing


def apply_labels(
    labels: PathLike, data: Dataset, test: Source | None = None
) -> tuple[Dataset, Source | None]:
    table = PathTable(Path(labels).expanduser())
    if "chosen" in table.columns and not any(table.cells("label")):
        raise HarmonicsError(f"The label column of {table.path} is empty. Fill it in, and save it.")
    return apply_table(table, data, test)


def apply_table(
    table: PathTable, data: Dataset, test: Source | None = None
) -> tuple[Dataset, Source | None]:
    """Give `data` the table's labels, groups and splits in place of its own.

    A separate test set takes the table's labels if the table lists any of its images.
    """
    if not table.has_labels:
        raise HarmonicsError(
            f"Cannot tell which column of {table.path} holds the classes: it has {table.names}. "
            "Name that column label."
        )
    sources = [*data.splits.values(), *([test] if test else [])]
    places = _match(table, sources)
    classes, groups = table.by_image("label", places), table.groups(places)
    chosen = table.chosen(places)

    def column(values: dict[Place, str], index: int) -> Texts:
        return [values.get((index, row)) for row in range(len(sources[index].ids))]

    relabelled: list[Source] = [
        _Relabelled(
            s.name,
            s.ids,
            s.files,
            s,
            column(classes, i),
            column(groups, i),
            [(i, row) in chosen for row in range(len(s.ids))],
        )
        for i, s in enumerate(sources)
    ]
    if test and any(relabelled[-1].labels()):
        test = relabelled[-1]
    splits = dict(zip(data.splits, relabelled, strict=False))
    if given := table.by_image("split", places):
        splits = _split_again(splits, [column(given, i) for i in range(len(splits))], data.name)
    unmatched = [path for path, at in zip(table.cells("path"), places, strict=True) if at is None]
    return replace(data, splits=splits, unmatched=unmatched), test


def listed_rows(table: PathTable, source: Source) -> set[int]:
    """The images that the table names, with a label or without."""
    finder = PathMatcher([source], table.path.parent)
    listed = {row for path in table.cells("path") if path for _, row in finder.find(path)}
    return listed | {row for row, label in enumerate(source.labels()) if label}


def _match(table: PathTable, sources: Sequence[Source]) -> list[Place | None]:
    finder = PathMatcher(sources, table.path.parent)
    places: list[Place | None] = []
    unmatched = []
    for row, path in zip(table.rows, table.cells("path"), strict=True):
        found = finder.find(path) if path else []
        if len(found) > 1:
            first, second = (f"{sources[s].ids[r]} in {sources[s].name}" for s, r in found[:2])
            raise HarmonicsError(
                f"{path}, on line {row.line} of {table.path}, could be {first} or {second}.\n"
                "Write the path in full."
            )
        places.append(found[0] if found else None)
        if not found:
            unmatched.append(f"{path or 'a blank'} (line {row.line})")
    if len(unmatched) == len(places):
        raise HarmonicsError(
            f"No row of {table.path} matches an image: it has paths like {unmatched[0]}, "
            f"and the images have paths like {sources[0].ids[0]}."
        )
    if unmatched:
        shown = abbreviate(unmatched, _MOST_SHOWN)
        logger.warning(f"{len(unmatched):,} of the {len(places):,} rows match no image: {shown}")
    return places


def _split_again(splits: dict[str, Source], given: list[Texts], name: str) -> dict[str, Source]:
    """An image that the table gives no split keeps its own, or else trains."""
    chosen = [
        [split or own.lower() or "train" for split in column]
        for own, column in zip(splits, given, strict=True)
    ]
    return {
        split: Subset.of(
            f"{name} ({split})",
            zip(splits.values(), ([s == split for s in column] for column in chosen), strict=True),
        )
        for split in sorted({split for column in chosen for split in column})
    }


def _places(source: Source) -> tuple[list[Path], int]:
    return [path.resolve() for path in source.files], len(source.ids)
