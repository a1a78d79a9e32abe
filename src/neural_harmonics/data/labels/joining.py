"""Joining a table of labels to images, by path."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.matching import PathMatcher, Place, values_by_row
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.base import Dataset, Source, Subset, Texts
from neural_harmonics.data.sources.splits import split_word
from neural_harmonics.data.sources.tiles import parse_tile_id
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, silenced

_USUAL_READING = ReadOptions()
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


@dataclass(frozen=True)
class Labelled:
    """DATA and any separate test set, with the labels and groups that the options give them."""

    dataset: Dataset
    test: Source | None = None

    def split(self) -> tuple[Source, Source | None]:
        """What a probe is fitted to, and what it is tested on if the data says."""
        training, testing = self.dataset.for_training(), self.test
        if testing and testing.files and _places(testing) == _places(training):
            raise HarmonicsError(
                "The test set is the training set. Leave out --test to hold some out."
            )
        if testing is None and (testing := self.dataset.held_out()):
            if not any(testing.labels()):
                logger.warning(f"{testing.name} has no labels, so it cannot be the test set.")
                return training, None
            known, tested = ({*filter(None, source.labels())} for source in (training, testing))
            if len(known) < 2 <= len(tested):
                held = f"only the class {min(known)}" if known else "no labels"
                raise HarmonicsError(
                    f"{training.name} has {held}, so no classifier can be fitted to it.\n"
                    f"Give {testing.name} alone as DATA, and its labels will be cross-validated."
                )
            logger.info(f"Testing on {testing.name}.")
        return training, testing


def open_labelled(
    data: Data,
    labels: PathLike | None = None,
    options: DataOptions = NO_OPTIONS,
    reading: ReadOptions = _USUAL_READING,
    test: Data | None = None,
) -> Labelled:
    """The options that name columns are for `labels` if it is given, and otherwise for DATA."""
    own = options if labels is None else options.without_columns()
    dataset = open_dataset(data, own, reading)
    testing = None if test is None else open_dataset(test, own, reading).for_testing()
    if labels is not None:
        table = PathTable(Path(labels).expanduser(), options)
        if "chosen" in table.columns and not any(table.cells("label")):
            raise HarmonicsError(
                f"The label column of {table.path} is empty. Fill it in, and save it."
            )
        dataset, testing = apply_table(table, dataset, testing)
        if not options.group_pattern and (column := table.likely_group()):
            doubt = (
                f'The column "{column}" repeats as a patient or a specimen would. If it marks '
                f'related images, pass --group-column "{column}", or the score will be too high.'
            )
            dataset = replace(dataset, doubts=[*dataset.doubts, doubt])
    if pattern := options.group_pattern:
        splits = {split: _grouped(source, pattern) for split, source in dataset.splits.items()}
        dataset, testing = replace(dataset, splits=splits), testing and _grouped(testing, pattern)
    return Labelled(dataset, testing)


def apply_table(
    table: PathTable, data: Dataset, test: Source | None = None
) -> tuple[Dataset, Source | None]:
    """Give `data` the table's labels, groups and splits in place of its own.

    A separate test set takes the table's labels if the table lists any of its images.
    """
    if not table.has_labels:
        raise HarmonicsError(
            f"Cannot tell which column of {table.path} holds the classes: it has {table.names}. "
            "Name it with --label-column."
        )
    sources = [*data.splits.values(), *([test] if test else [])]
    places = _match(table, sources, data.doubts)
    classes, groups = table.by_image("label", places), table.groups(places)
    chosen = dict.fromkeys(table.chosen(places), True)

    def column(values: dict[Place, str], index: int) -> Texts:
        return values_by_row(values, index, sources[index])

    relabelled: list[Source] = [
        _Relabelled(
            s.name,
            s.ids,
            s.files,
            s,
            column(classes, i),
            column(groups, i),
            [*map(bool, values_by_row(chosen, i, s))],
        )
        for i, s in enumerate(sources)
    ]
    if test and any(relabelled[-1].labels()):
        test = relabelled[-1]
    splits = dict(zip(data.splits, relabelled, strict=False))
    if given := table.by_image("split", places):
        splits = _split_again(splits, [column(given, i) for i in range(len(splits))], data.name)
    unmatched = [path for path, at in zip(table.cells("path"), places, strict=True) if at is None]
    # The folders' names no longer matter.
    doubts = [doubt for doubt in data.doubts if "--class-depth" not in doubt]
    return replace(
        data, splits=splits, origin=table.origin, doubts=doubts, unmatched=unmatched
    ), test


def listed_ids(table: PathTable, data: Dataset) -> set[str]:
    """The images that the table names, with a label or without."""
    sources = list(data.splits.values())
    with silenced():
        places = dict.fromkeys(filter(None, _match(table, sources)), True)
    marks = (values_by_row(places, index, source) for index, source in enumerate(sources))
    return {
        i for source, mark in zip(sources, marks, strict=True) for i in compress(source.ids, mark)
    }


def _match(
    table: PathTable, sources: Sequence[Source], doubts: Sequence[str] = ()
) -> list[Place | None]:
    finder, paths = PathMatcher(sources, table.path.parent), table.cells("path")
    found = _settled(table, sources, [finder.find(path) if path else [] for path in paths])
    unmatched = []
    for row, path, places in zip(table.rows, paths, found, strict=True):
        if len(places) > 1:
            raise HarmonicsError(
                f"{path}, on line {row.line} of {table.path}, could be {finder.name(places[0])} or "
                f"{finder.name(places[1])}.\nWrite the path in full, or give as DATA the one "
                "folder that the table describes."
            )
        if not places:
            unmatched.append(f"{path or 'a blank'} (line {row.line})")
    if len(unmatched) == len(found):
        remedy = " ".join(doubts) or "If that is the wrong column, pass --path-column."
        if parse_tile_id(paths[0]):
            remedy = "Pass the --tile that those tiles were cut with."
        raise HarmonicsError(
            f"No row of {table.path} matches an image: it has paths like {unmatched[0]}, "
            f"and the images have paths like {sources[0].ids[0]}.\n{remedy}"
        )
    if unmatched:
        shown = abbreviate(unmatched, _MOST_SHOWN)
        logger.warning(f"{len(unmatched):,} of the {len(found):,} rows match no image: {shown}")
    return [places[0] if places else None for places in found]


def _settled(
    table: PathTable, sources: Sequence[Source], found: list[list[Place]]
) -> list[list[Place]]:
    """Splits often number their images alike. Then the table may show which of them it means."""
    if all(len(places) < 2 for places in found):
        return found
    # A source's name ends with its split.
    splits = [split_word(Path(source.name).name) for source in sources]
    if any(stated := [split_word(cell) for cell in table.cells("split")]):
        return [
            [place for place in places if splits[place[0]] == split] or places
            for places, split in zip(found, stated, strict=True)
        ]
    whole = set.intersection(*({index for index, _ in places} for places in found if places))
    if named := split_word(table.path.stem):
        whole = {index for index in whole if splits[index] == named}
    if len(whole) != 1 or len(sources) == 1:
        return found
    logger.info(f"The paths in {table.path} are taken to be those of {sources[min(whole)].name}.")
    return [[place for place in places if place[0] in whole] for places in found]


def _grouped(source: Source, pattern: str) -> Source:
    """The group is what the pattern's groups match or, if it has none, what it all matches."""
    labels, groups = source.labels(), list[str | None]()
    for image_id, label in zip(source.ids, labels, strict=True):
        match = re.search(pattern, image_id)
        if label and not match:
            raise HarmonicsError(
                f"--group-pattern {pattern} does not match {image_id}. Every labelled image needs "
                "a group."
            )
        groups.append(match and "/".join(filter(None, match.groups() or [match[0]])))
    return _Relabelled(
        source.name, source.ids, source.files, source, labels, groups, source.chosen()
    )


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
