"""The labels and the classes, as the page changes them."""

import re
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from neural_harmonics.array_types import Mask
from neural_harmonics.data.labels.editing import Change, LabelFile
from neural_harmonics.data.labels.marks import is_always_a_mark
from neural_harmonics.data.labels.table import is_spreadsheet_error, plain_label
from neural_harmonics.data.sources.base import Texts
from neural_harmonics.data.sources.splits import TRAIN_NAMES, UNSPLIT
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import quiet_thread
from neural_harmonics.web.images import Images

_LONGEST_NAME = 100


class ConflictError(HarmonicsError):
    """The page acted on a label that has since been changed elsewhere."""


class Snapshot(NamedTuple):
    """The labels at one moment. It never changes, so any thread may read it.

    Attributes:
        classes: They are in the order that they came, which gives each its key and its colour.
        is_training: Which images may be learned from.
    """

    version: int
    classes: list[str]
    labels: dict[int, str]
    groups: dict[int, str]
    reasons: dict[int, str]
    is_training: Mask
    skipped: frozenset[int]


class Editor:
    """Makes one change at a time, and then replaces `now` and sets `changed`."""

    def __init__(self, images: Images, file: LabelFile, groups: Texts) -> None:
        """Any `groups` take the place of the table's."""
        self._images, self.file = images, file
        self._lock, self.changed = threading.Lock(), threading.Event()
        self._groups = {image: group for image, group in enumerate(groups) if group}
        splits = [name.lower() for name in images.splits]
        self._is_in_training_split = np.isin(splits, (*TRAIN_NAMES, UNSPLIT)) | (len({*splits}) < 2)
        self.now = self._snapshot(file.names, frozenset())

    def sync(self) -> Snapshot:
        """Take in what another program has saved to the table."""
        with self._in_step():
            return self.now

    def label(self, changes: Sequence[tuple[int, str | None, str | None]], reason: str) -> None:
        """Each change is an image, its new label, and the label that the page believes it has."""
        with self._in_step():
            names = {name: self._checked(name) for _, name, _ in changes if name is not None}
            for image, name, was in changes:
                label = self.now.labels.get(self._images.require_read(image))
                if name and self.now.groups and image not in self.now.groups:
                    raise HarmonicsError(
                        f"{self._images.ids[image]} has no group, and the other images have one. "
                        "Add it to the table, and then label it."
                    )
                if label not in (was, name):
                    raise ConflictError(
                        f"{self._images.ids[image]} was changed elsewhere, and is now "
                        f"{label or 'unlabelled'}. Your change was not saved."
                    )
            self.file.write(
                {image: Change(name and names[name], reason) for image, name, _ in changes}
            )

    def skip(self, image: int, is_skipped: bool) -> None:
        with self._lock:
            before, one = self.now.skipped, {self._images.require_read(image)}
            self.now = self.now._replace(skipped=before | one if is_skipped else before - one)
        self.changed.set()

    def add_class(self, name: str) -> None:
        with self._in_step():
            if (name := self._checked(name)) not in self.now.classes:
                self.now = self.now._replace(classes=[*self.now.classes, name])

    def rename(self, old: str, new: str) -> None:
        with self._in_step():
            if old not in (classes := self.now.classes):
                raise ConflictError(f"There is no class {old} any more.")
            if (new := self._checked(new, old)) in classes and new != old:
                raise HarmonicsError(
                    f"There is a class {new} already. To merge, label one as the other."
                )
            if old in self.now.labels.values():
                self.file.rename(old, new)
            self.now = self.now._replace(classes=[new if each == old else each for each in classes])

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """Hold the table, with any change from elsewhere taken in first."""
        with self._lock, quiet_thread():
            try:
                self.file.sync()
                self._publish()
                yield
            except OSError as error:
                raise HarmonicsError(
                    f"{self.file.path} cannot be written: {error.strerror}. The last change was "
                    "not saved, and the earlier labels are safe."
                ) from error
            finally:
                self._publish()

    def _publish(self) -> None:
        if self.file.version != self.now.version:
            self.now = self._snapshot(self.now.classes, self.now.skipped)
            self.changed.set()

    def _snapshot(self, classes: list[str], skipped: frozenset[int]) -> Snapshot:
        values, is_training = self.file.values, self._is_in_training_split.copy()
        for image, split in values["split"].items():
            is_training[image] = split in TRAIN_NAMES
        if groups := self._groups or dict(values["group"]):  # The others could not be scored.
            is_training &= np.isin(np.arange(len(is_training)), [*groups])
        labels, reasons = dict(values["label"]), dict(values["chosen"])
        classes = list(dict.fromkeys([*classes, *labels.values()]))
        return Snapshot(self.file.version, classes, labels, groups, reasons, is_training, skipped)

    def _checked(self, name: str, replacing: str | None = None) -> str:
        """Return a name that the table will give back as it is, and as a class of its own."""
        if name in self.now.classes:
            return name
        name = unicodedata.normalize("NFC", " ".join(name.split()))
        if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
            raise HarmonicsError(
                f"A class needs a name of 1 to {_LONGEST_NAME} visible characters."
            )
        if is_spreadsheet_error(name) or is_always_a_mark(name, self.file.options.no_label):
            raise HarmonicsError(f"In a table, {name} means that there is no label.")
        if re.search(r"""[;|]|^['{]""", name):
            raise HarmonicsError("A name cannot have ; or | in it, or start with ' or {.")
        for other in self.now.classes:
            if other not in (name, replacing) and plain_label(other) == plain_label(name):
                raise HarmonicsError(f"There is a class {other} already.")
        return name
