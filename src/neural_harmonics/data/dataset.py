"""Images, their labels, and every option of reading them."""

import copy
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Self, cast

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from neural_harmonics.array_types import Indices
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.given import (
    Column,
    label_values,
    names_tables,
    texts_of,
    with_columns,
)
from neural_harmonics.data.labels.joining import Labelled, Tables, open_labelled, table_paths
from neural_harmonics.data.labels.records import SHAPE_SUFFIXES
from neural_harmonics.data.opening import Images, require_found
from neural_harmonics.data.options import COLUMN_OPTIONS, NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.base import Source, Texts, label_text
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import stamp_of
from neural_harmonics.logs import logger
from neural_harmonics.options import keywords, validate

Labels = Tables | Column

MOST_IMAGES = 5000
# Hashing more ids than this would take seconds.
MOST_HASHED = 500_000

_USUAL_READING = ReadOptions()
READING_OPTIONS = keywords(DataOptions) | keywords(ReadOptions)


class Dataset:
    """Some images, with their labels and the options for reading them.

    Every command and every encoder takes one. The files are listed once, when they are first
    needed, and a table of labels is read again whenever it has been saved. An option that you leave
    out is taken from the encoder, so a run that was trained on tiles or on joined bands reads the
    same data set in its own way.

    Args:
        data: A folder of images, a table of paths, a zip, tar, .npy, .npz, HDF5 or Parquet file, or
            cifar10, cifar100 or fashion-mnist. Also a list of files or of images, an array
            (N, H, W[, C]), a torch or Hugging Face data set, or another `Dataset`.
        labels: A table with a path and a label column, or a list of such tables. Also one label
            for each image, where −1 or None is no label, or a mapping or Series by id. They
            replace any labels that the data has.
        groups: The patient, slide or scene of each image, in order or by id.
        **options: `tile`, `exclude`, `label_column` and the other options of reading.
    """

    def __init__(
        self,
        data: "Images | Dataset",
        labels: Labels | None = None,
        *,
        groups: Column | None = None,
        **options: Annotated[Any, DataOptions, ReadOptions],
    ) -> None:
        stated = {name: value for name, value in options.items() if value is not None}
        if isinstance(mark := stated.get("no_label"), Real):  # Labels are compared as text.
            stated["no_label"] = label_text(mark) or "nan"
        self.options = validate(READING_OPTIONS, stated, "option")
        self._labels, self._groups = labels, groups
        self._test: Data | None = data._test if isinstance(data, Dataset) else None
        if isinstance(data, Dataset):
            self._images: Images = data._images
            self._labels = data._labels if labels is None else labels
            self._groups = data._groups if groups is None else groups
            kept = data if labels is None else data.without_tables()
            self.options = kept.options | self.options
        else:
            require_found(data)
            self._images = data
        self.decoding(_USUAL_READING)  # A value that is out of range is refused now.
        self._opened: dict[tuple[DataOptions, ReadOptions], Labelled] = {}
        self._stamps: list[tuple[int, ...]] = []
        self._is_announced = False

    @property
    def ids(self) -> list[str]:
        """The id of each file or tile, through all the splits in turn."""
        return list(self.open().contents.whole().ids)

    @property
    def labels(self) -> list[str | None]:
        """The label of each of `ids` as text, or None where there is none."""
        return [label or None for label in self.open().contents.whole().labels()]

    def __len__(self) -> int:
        return self.open().contents.starts()[-1]

    def __repr__(self) -> str:
        return " ".join(self.open().contents.describe())

    # What follows is for the rest of this package, and is no part of the public surface.

    @classmethod
    def of(cls, data: "Data", labels: Labels | None = None, **options: Any) -> "Dataset":
        """A data set that is given nothing new is kept, so that its files are not listed again."""
        is_same = labels is None and all(value is None for value in options.values())
        return data if is_same and isinstance(data, Dataset) else cls(data, labels, **options)

    @property
    def has_given_labels(self) -> bool:
        return self._labels is not None

    @property
    def is_a_sequence(self) -> bool:
        """Whether the user gave the images one by one, and so expects a result for each."""
        return not isinstance(self._images, str | os.PathLike)

    @property
    def tables(self) -> list[Path]:
        return table_paths(cast(Tables, self._labels)) if names_tables(self._labels) else []

    @property
    def has_shapes(self) -> bool:
        """Whether its tables are points and polygons, which label patches and not images."""
        return any(table.suffix.lower() in SHAPE_SUFFIXES for table in self.tables)

    @property
    def has_test_set(self) -> bool:
        return self._test is not None

    @property
    def inputs(self) -> list[object]:
        """What no output may replace."""
        tested = [] if self._test is None else Dataset.of(self._test).inputs
        return [self._images, *self.tables, *tested]

    @property
    def label_values(self) -> dict[str, float]:
        return {} if (column := self._label_column) is None else label_values(column)

    def given_groups(self, contents: Contents) -> Texts:
        """Each image's group, if `groups` was given. Otherwise it is empty."""
        return () if self._groups is None else texts_of(self._groups, contents, "groups")

    def tested_on(self, test: "Data | None") -> Self:
        """The same data with a separate test set, which the same tables may label."""
        if test is None:
            return self
        other = copy.copy(self)
        other._test, other._opened = test, {}
        return other

    def without_tables(self) -> "Dataset":
        """The same images, without any tables of labels or the options that describe those."""
        if not self.tables:
            return self
        kept = {name: value for name, value in self.options.items() if name not in COLUMN_OPTIONS}
        return Dataset(self._images, **kept)

    def stated(self, remembered: DataOptions = NO_OPTIONS) -> DataOptions:
        return remembered.given({k: v for k, v in self.options.items() if hasattr(remembered, k)})

    def decoding(self, remembered: ReadOptions) -> ReadOptions:
        stated = {name: value for name, value in self.options.items() if hasattr(remembered, name)}
        return replace(remembered, **stated)

    def open(
        self, remembered: DataOptions = NO_OPTIONS, decoding: ReadOptions = _USUAL_READING
    ) -> Labelled:
        """List the images. The stated options win over those that an encoder has `remembered`."""
        # A table may have been filled in further, and an array too.
        files = (Path(x).expanduser() for x in self.inputs if isinstance(x, str | os.PathLike))
        if (stamps := [stamp_of(file) for file in files if file.is_file()]) != self._stamps:
            self._opened, self._stamps = {}, stamps
        key = self.stated(remembered).for_pixels(), self.decoding(decoding)
        if key not in self._opened:
            found = self._open(remembered, key[1])
            # An encoder remembers the bands as they were found, and must find the same listing.
            again = self.stated(found.contents.reading).for_pixels(), key[1]
            self._opened[key] = self._opened[again] = found
        found, columns = self._opened[key], (self._label_column, self._groups)
        if all(column is None for column in columns):
            return found
        no_label = self.options.get("no_label")
        return replace(found, contents=with_columns(found.contents, *columns, no_label))

    def announce(self, contents: Contents, with_labels: bool = True) -> None:
        if not self._is_announced:
            self._is_announced = True
            contents.announce(with_labels)

    @property
    def _label_column(self) -> Column | None:
        return None if names_tables(self._labels) else cast(Column | None, self._labels)

    def _open(self, remembered: DataOptions, decoding: ReadOptions) -> Labelled:
        if remembered.path_column and not self.tables:
            with suppress(HarmonicsError):  # New images need not come in such a table at all.
                return self._open_as(self.stated(remembered), decoding)
        return self._open_as(self.stated(replace(remembered, path_column=None)), decoding)

    def _open_as(self, options: DataOptions, decoding: ReadOptions) -> Labelled:
        test, tables = self._test, self.tables or None
        if not isinstance(test, Dataset):
            return open_labelled(self._images, tables, options, decoding, test)
        if not (test.has_given_labels or test.options) and test._groups is None:
            return open_labelled(self._images, tables, options, decoding, test._images)
        own = open_labelled(self._images, tables, options, decoding).contents
        test = Dataset.of(test, no_label=test.options.get("no_label", options.no_label))
        return Labelled(own, test.open(own.reading, decoding).contents.for_testing())


Data = Images | Dataset


def hashes_of(ids: Sequence[str], seed: int = 0) -> NDArray[np.uint64]:
    texts = (image_id.encode(errors="surrogatepass") for image_id in ids)
    return np.fromiter((xxh3_64_intdigest(text, seed) for text in texts), np.uint64, len(ids))


def draw(ids: Sequence[str], most: int, seed: int) -> Indices:
    """Draw `most` rows in a random order. All commands do so, and share the cache.

    The order comes from the ids, so a set that has grown keeps most of its sample.
    """
    if len(ids) > MOST_HASHED:
        return np.random.default_rng(seed).permutation(len(ids))[:most]
    return np.argsort(hashes_of(ids, seed), kind="stable")[:most]


def sample(source: Source, most: int, seed: int, first: Sequence[int] = ()) -> Indices:
    """Draw `most` rows, add the `first`, and put them all in the source's order."""
    if len(source.ids) > most > 0:
        logger.info(
            f"Reading a random {most:,} of the {len(source.ids):,} images, as --max-images says."
        )
    return np.union1d(draw(source.ids, most, seed), np.array(first, np.intp))
