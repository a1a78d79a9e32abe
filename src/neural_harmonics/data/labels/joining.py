"""Joining a table of labels to images, by path."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Self

from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.matching import Place, match_rows, values_by_row
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.opening import Images, open_contents
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.base import Source, Subset, Texts
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.splits import TRAIN_NAMES, UNSPLIT, splits_named
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, silenced

Tables = PathLike | Sequence[PathLike]

_USUAL_READING = ReadOptions()
_FEWEST_FOLDERS = 10


@dataclass
class Relabelled(Source):
    """The images of another source, with other labels."""

    source: Source
    new_labels: Texts
    new_groups: Texts
    new_chosen: Sequence[bool]
    new_confirmed: Texts

    @classmethod
    def of(
        cls, source: Source, labels: Texts, groups: Texts, chosen: Sequence[bool], confirmed: Texts
    ) -> Self:
        columns = labels, groups, chosen, confirmed
        return cls(source.name, source.ids, source.files, source, *columns, reading=source.reading)

    def images(self) -> Iterator[RawImage]:
        return self.source.images()

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        return self.source.fetch(rows)

    def pieces(self) -> list[Source]:
        return self.source.pieces()

    def labels(self) -> Texts:
        return self.new_labels

    def groups(self) -> Texts:
        return self.new_groups

    def chosen(self) -> Sequence[bool]:
        return self.new_chosen

    def confirmed(self) -> Texts:
        return self.new_confirmed


@dataclass(frozen=True)
class Labelled:
    """DATA and any separate test set, with the labels and groups that the options give them."""

    contents: Contents
    test: Source | None = None

    def split(self, needs_classes: bool = True) -> tuple[Source, Source | None]:
        """Return the images to fit a classifier to, and the test set if there is one."""
        training, testing = self.contents.for_training(), self.test
        if testing and testing.files and _places(testing) == _places(training):
            raise HarmonicsError(
                "The test set is the training set. Leave out --test to hold some out."
            )
        if testing is None and (testing := self.contents.held_out()):
            if not any(testing.labels()):
                logger.warning(f"{testing.name} has no labels, so it cannot be the test set.")
                _offer_folders_as_groups(training)
                return training, None
            known, tested = ({*filter(None, source.labels())} for source in (training, testing))
            if needs_classes and len(known) < 2 <= len(tested):
                held = f"only the class {min(known)}" if known else "no labels"
                remedy = (
                    f"Give {testing.name} alone as DATA"
                    if Path(testing.name).is_dir()
                    else "Pass --splits false"
                )
                raise HarmonicsError(
                    f"{training.name} has {held}, so no classifier can be fitted to it.\n"
                    f"{remedy}, and the labels will be cross-validated. If it holds good parts, "
                    "fit --normal makes a detector."
                )
            logger.info(f"Testing on {testing.name}.")
        if testing is None:
            _offer_folders_as_groups(training)
        return training, testing


def open_labelled(
    data: Images,
    labels: Tables | None = None,
    options: DataOptions = NO_OPTIONS,
    reading: ReadOptions = _USUAL_READING,
    test: Images | None = None,
) -> Labelled:
    """Open DATA with its labels. Options for columns describe `labels` if given, or else DATA."""
    own = options if labels is None else options.without_columns()
    dataset = open_contents(data, own, reading, marks := Marks(options.no_label))
    testing = None if test is None else open_contents(test, own, reading, marks).for_testing()
    if labels is not None:
        tables = [PathTable(path, options) for path in table_paths(labels)]
        marks = Marks(options.no_label)
        for table in tables:
            table.share(marks)
        for table in tables:
            if "chosen" in table.columns and not any(table.cells("label")):
                raise HarmonicsError(
                    f"The label column of {table.path} is empty. Fill it in, and save it."
                )
        dataset, testing = apply_tables(tables, dataset, testing, options)
        if not options.group_pattern and (column := tables[0].likely_group()):
            doubt = (
                f'The column "{column}" repeats as a patient or a specimen would. If it marks '
                f'related images, pass --group-column "{column}", or the score will be too high.'
            )
            dataset = replace(dataset, doubts=[*dataset.doubts, doubt])
    if options.label_pattern or options.group_pattern:
        sources = _by_patterns([*dataset.splits.values(), *filter(None, [testing])], options)
        dataset = replace(dataset, splits=dict(zip(dataset.splits, sources, strict=False)))
        testing = testing and sources[-1]
    if options.label_pattern:
        dataset = with_origin(dataset, "The labels come from --label-pattern.")
    return Labelled(dataset, testing)


def table_paths(labels: Tables | None) -> list[Path]:
    given = [labels] if isinstance(labels, str | os.PathLike) else labels or ()
    return [Path(path).expanduser() for path in given]


def matched(pattern: str, ids: Sequence[str]) -> Texts:
    """Return what the pattern's groups match in each id, or the whole match if it has none."""
    matches = map(re.compile(pattern).search, ids)
    return [match and "/".join(filter(None, match.groups() or [match[0]])) for match in matches]


def apply_tables(
    tables: Sequence[PathTable], data: Contents, test: Source | None, options: DataOptions
) -> tuple[Contents, Source | None]:
    """Give `data` the tables' labels, groups and splits in place of its own.

    A training set or a separate test set keeps its own labels if no table labels any of it.
    """
    sources = [*data.splits.values(), *([test] if test else [])]
    classes, confirmed, groups, given = (dict[Place, str]() for _ in range(4))
    chosen, unmatched = dict[Place, bool](), list[str]()
    # As with train.txt and test.txt, a table's own name may be its split.
    named = splits_named([table.path.stem for table in tables])
    for table, name in zip(tables, named, strict=True):
        split = name if len(data.splits) == 1 else None
        if not (table.has_labels or "group" in table.columns or (split and len(table.names) == 1)):
            raise _no_labels(table)
        places = match_rows(table, sources, data.doubts)
        splits = dict.fromkeys(filter(None, places), split) if split else {}
        splits |= table.by_image("split", places)
        own, agreed = table.labels(places)
        confirmed |= agreed
        for known, new in [(classes, own), (given, splits)]:
            if clash := next((at for at in new if known.setdefault(at, new[at]) != new[at]), None):
                image = table.cells("path")[places.index(clash)]
                raise HarmonicsError(
                    f"{table.path} gives {image} {new[clash]!r}, and an earlier table "
                    f"{known[clash]!r}. Keep one."
                )
        groups |= table.groups(places)
        chosen |= dict.fromkeys(table.chosen(places), True)
        unmatched += [path for path, at in zip(table.cells("path"), places, strict=True) if not at]

    def relabelled(index: int, keeps_its_own: bool) -> Source:
        source = sources[index]
        labels, marks = values_by_row(classes, index, source), values_by_row(chosen, index, source)
        labels = [*source.labels()] if keeps_its_own and not any(labels) else labels
        owners, agreed = (values_by_row(each, index, source) for each in (groups, confirmed))
        return Relabelled.of(source, labels, owners, [*map(bool, marks)], agreed)

    labels_others = bool(classes) and len(sources) > 1
    lists_only = not any(table.has_labels for table in tables)
    parts = {
        split: relabelled(
            index, lists_only or (labels_others and split.lower() in (*TRAIN_NAMES, UNSPLIT))
        )
        for index, split in enumerate(data.splits)
    }
    if given and options.splits is not False:
        columns = [values_by_row(given, index, sources[index]) for index in range(len(parts))]
        parts = _split_again(parts, columns, data.name)
    if test and any(values_by_row(classes, len(sources) - 1, test)):
        test = relabelled(len(sources) - 1, keeps_its_own=False)
    data = replace(data, splits=parts, unmatched=unmatched)
    origin = f"The labels come from {abbreviate([table.path for table in tables])}."
    return data if lists_only else with_origin(data, origin), test


def listed_ids(table: PathTable, data: Contents) -> set[str]:
    """Return the ids that have a label in the table, or that `suggest` has put there."""
    sources = list(data.splits.values())
    with silenced():
        rows = zip(
            match_rows(table, sources), table.cells("label"), table.cells("chosen"), strict=True
        )
    places = {place: True for place, label, mark in rows if place and (label or mark)}
    marks = (values_by_row(places, index, source) for index, source in enumerate(sources))
    return {
        i for source, mark in zip(sources, marks, strict=True) for i in compress(source.ids, mark)
    }


def with_origin(data: Contents, origin: str) -> Contents:
    """Say where the labels now come from, and drop the doubts about the folders' classes."""
    return replace(data, origin=origin, doubts=[d for d in data.doubts if "--class-depth" not in d])


def _no_labels(table: PathTable) -> HarmonicsError:
    if len(table.names) > 1:
        return HarmonicsError(
            f"Cannot tell which column of {table.path} holds the classes: it has {table.names}. "
            "Name it with --label-column, or list a column for each class there, as in cat,dog."
        )
    return HarmonicsError(
        f"{table.path} only lists images: it has no annotations, and no column of labels.\n"
        "Export it with its labels. If it lists a split, repeat --labels for the other's list."
    )


def _by_patterns(sources: Sequence[Source], options: DataOptions) -> list[Source]:
    marks, pattern = Marks(options.no_label), options.label_pattern
    readers = [
        marks.join(partial(matched, pattern, s.ids), is_by_hand=True) if pattern else s.labels
        for s in sources
    ]
    return [_grouped(s, read(), options) for s, read in zip(sources, readers, strict=True)]


def _grouped(source: Source, labels: Texts, options: DataOptions) -> Source:
    ids = source.ids
    groups = matched(options.group_pattern, ids) if options.group_pattern else source.groups()
    for image_id, label, group in zip(ids, labels, groups, strict=True):
        if options.group_pattern and label and not group:
            raise HarmonicsError(
                f"--group-pattern {options.group_pattern} does not match {image_id}. Every "
                "labelled image needs a group."
            )
    return Relabelled.of(source, labels, groups, source.chosen(), source.confirmed())


def _offer_folders_as_groups(source: Source) -> None:
    """Warn if the labelled images lie in many more folders than classes, as patients' do."""
    labels = source.labels()
    folders = Counter(image_id.rpartition("/")[0] for image_id in compress(source.ids, labels))
    are_many = len(folders) >= max(_FEWEST_FOLDERS, 2 * len({*labels}))
    if are_many and folders.total() >= 1.5 * len(folders) and not any(source.groups()):
        logger.warning(
            f"The labelled images lie in {len(folders):,} folders, such as {min(folders)}. If each "
            'is one patient or specimen, pass --group-pattern ".*/", or the score will be too high.'
        )


def _split_again(splits: dict[str, Source], given: Sequence[Texts], name: str) -> dict[str, Source]:
    """Divide the images by the table's splits. One with none keeps its own, or else trains."""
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
