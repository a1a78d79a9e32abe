"""The labels and the classes, as the page changes them and takes changes back."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.labels.editing import Change, LabelFile
from neural_harmonics.data.labels.table import CONFIRMED, is_confirmed
from neural_harmonics.errors import HarmonicsError, counted
from neural_harmonics.logs import quiet_thread
from neural_harmonics.web.images import Images
from neural_harmonics.web.layout import Layout
from neural_harmonics.web.names import require_usable, tidied
from neural_harmonics.web.notes import Notes

Result = TypeVar("Result")
# It changes the table, and returns what changes it back.
Edit = Callable[[], Callable[[], object]]

_RECENT = 8


class ConflictError(HarmonicsError):
    """The page acted on a label or a class that has since been changed elsewhere."""


class Labelling(NamedTuple):
    """An image, and the slots of its new class and of the one that the page shows it with.

    A class that is typed in comes as its name.
    """

    image: int
    label: int | str | None
    was: int | None


class Done(NamedTuple):
    """One thing that was done. If it answered one `image`, `reason` says why that was on show."""

    words: str
    before: Notes
    after: Notes
    revert: Callable[[], object] | None
    image: int | None
    reason: str


@dataclass(frozen=True)
class Snapshot:
    """The table and the notes at one moment. It never changes, so any thread may read it."""

    version: int
    layout: Layout
    notes: Notes
    labels: dict[int, str]
    reasons: dict[int, str]
    skipped: list[int]
    recent: list[Done]

    @cached_property
    def labelled(self) -> Rows:
        return np.array(sorted(self.labels), np.intp)

    @cached_property
    def evidence(self) -> Rows:
        """The labelled rows, apart from confirmed predictions."""
        return np.array([row for row in sorted(self.labels) if not self.is_confirmed(row)], np.intp)

    def is_confirmed(self, image: int) -> bool:
        return image in self.labels and is_confirmed(self.reasons.get(image, ""))

    def slot_of(self, image: int) -> int | None:
        return self.notes.slots.get(self.labels.get(image, ""))


class Editor:
    """Makes one change at a time, and then replaces `now` and calls each of `listeners`."""

    def __init__(self, images: Images, file: LabelFile, lay_out: Callable[[], Layout]) -> None:
        self._images, self.file, self._lay_out = images, file, lay_out
        self._lock, self._done = threading.Lock(), list[Done]()
        self.listeners: list[Callable[[], None]] = []
        self._notes_file = file.path.with_name(f"{file.path.name}.page.json")
        self._notes = self._stored = Notes.read(self._notes_file)
        self._layout, self._laid_out = lay_out(), file.values
        self._publish()

    def sync(self) -> Snapshot:
        """Take in what another program has saved to the table."""
        with self._in_step():
            return self.now

    def label(self, changes: Sequence[Labelling], reason: str) -> None:
        with self._in_step():
            names = {each.label: self._name_of(each.label) for each in changes}
            new = {}
            for image, label, was in changes:
                is_bulk = len(changes) > 1 or reason == CONFIRMED
                self._require_free(image, names[label], was, is_bulk)
                # A confirmed prediction that a person corrects is then that person's own label.
                overrules = reason == CONFIRMED or is_confirmed(self.now.reasons.get(image, ""))
                if names[label] != self.now.labels.get(image):
                    new[image] = Change(names[label], reason if names[label] else "", overrules)
            if new:
                notes = self._notes.including([*filter(None, names.values())])
                only = min(new) if len(new) == 1 else None
                self._do(self._words(new, reason), notes, partial(self._write, new), only, reason)

    def skip(self, image: int, reason: str) -> None:
        with self._in_step():
            name = self._images.id_of(image)
            notes = replace(self._notes, skipped=self._notes.skipped | {name})
            self._do(f"skipping {name}", notes, image=image, reason=reason)

    def keep(self, image: int, slot: int) -> None:
        """Settle the doubt about an image's label."""
        with self._in_step():
            name, label = self._images.id_of(image), self._class_in(slot)
            notes = replace(self._notes, kept={**self._notes.kept, name: slot})
            self._do(f"keeping {name} as {label}", notes)

    def add_class(self, name: str) -> None:
        with self._in_step():
            require_usable(name := tidied(name), self._notes.slots, self.file.options.no_label)
            self._do(f"adding the class {name}", self._notes.including([name]))

    def rename(self, slot: int, name: str) -> None:
        with self._in_step():
            if (new := tidied(name)) != (old := self._class_in(slot)):
                require_usable(new, self._notes.slots.keys() - {old}, self.file.options.no_label)
                edit = partial(self._replace, old, new)
                self._do(f"renaming {old} to {new}", self._notes.named(slot, new), edit)

    def merge(self, slot: int, into: int | None) -> None:
        """Give a class's images to another class or, with none, leave them unlabelled."""
        with self._in_step():
            old, new = self._class_in(slot), "" if into is None else self._class_in(into)
            if old != new:
                words = f"merging {old} into {new}" if new else f"removing the class {old}"
                self._do(words, self._notes.named(slot, ""), partial(self._replace, old, new))

    def undo(self) -> Done:
        with self._in_step():
            if not self._done:
                raise ConflictError("There is nothing to undo.")
            done = self._done[-1]
            try:
                self._commit(self._notes.without_change(done.before, done.after), done.revert)
            except ConflictError:
                self._done.pop()  # It can never be undone, and must not block the earlier ones.
                raise
            return self._done.pop()

    def _do(
        self,
        words: str,
        notes: Notes,
        edit: Edit | None = None,
        image: int | None = None,
        reason: str = "",
    ) -> None:
        before, revert = self._notes, self._commit(notes, edit)
        self._done.append(Done(words, before, notes, revert, image, reason))

    def _commit(self, notes: Notes, edit: Callable[[], Result] | None) -> Result | None:
        """If the table cannot be written, the notes are put back when they are next published."""
        self._store(notes)
        result, self._notes = edit() if edit else None, notes
        return result

    def _write(self, changes: Mapping[int, Change]) -> Callable[[], None]:
        now = self.now
        earlier = {i: Change(now.labels.get(i), now.reasons.get(i, ""), True) for i in changes}
        self.file.write(changes)

        def revert() -> None:
            for image, change in changes.items():
                self._require_label(image, change.label, earlier[image].label)
            self.file.write(earlier)

        return revert

    def _replace(self, old: str, new: str) -> Callable[[], object]:
        return partial(self.file.rename, new, old, self.file.rename(old, new))

    def _words(self, changes: Mapping[int, Change], reason: str) -> str:
        image, label = next((image, change.label) for image, change in changes.items())
        which = self._images.id_of(image) if len(changes) == 1 else counted(len(changes), "image")
        if reason == CONFIRMED and len(changes) > 1:
            return f"confirming the predictions of {which}"
        return f"labelling {which} as {label}" if label else f"removing the label of {which}"

    def _class_in(self, slot: int) -> str:
        if not (name := self._notes.classes.get(slot)):
            raise ConflictError("That class has been merged or removed, so nothing was changed.")
        return name

    def _name_of(self, label: int | str | None) -> str | None:
        if not isinstance(label, str):
            return None if label is None else self._class_in(label)
        if (name := tidied(label)) not in self._notes.slots:
            require_usable(name, self._notes.slots, self.file.options.no_label)
        return name

    def _require_free(self, image: int, label: str | None, was: int | None, is_bulk: bool) -> None:
        name, layout = self._images.id_of(image), self.now.layout
        if is_bulk and layout.is_test[image]:
            raise HarmonicsError(f"{name} is a test image. Open it, and label it by itself.")
        if label and layout.lacks_group[image]:
            raise HarmonicsError(
                f"{name} has no group, and the other images have one. Add it to the table, and "
                "then label it."
            )
        self._require_label(image, None if was is None else self._notes.classes.get(was), label)

    def _require_label(self, image: int, *expected: str | None) -> None:
        if (label := self.now.labels.get(image)) not in expected:
            raise ConflictError(
                f"{self._images.id_of(image)} was changed elsewhere, and is now "
                f"{label or 'unlabelled'}. Your change was not saved."
            )

    @contextmanager
    def _in_step(self) -> Iterator[None]:
        """Hold the table, with any change from elsewhere taken in first."""
        with self._lock, quiet_thread():
            try:
                self.file.sync()
                self._publish_if_changed()
                yield
            except OSError as error:
                raise HarmonicsError(
                    f"{self.file.path} cannot be written: {error.strerror}. The last change was "
                    "not saved, and the earlier labels are safe."
                ) from error
            finally:
                self._publish_if_changed()

    def _publish_if_changed(self) -> None:
        now = self.now
        is_same = (now.version, now.recent) == (self.file.version, self._done[-_RECENT:])
        if not (is_same and self._stored is self._notes):
            self._publish()

    def _publish(self) -> None:
        file = self.file
        if file.values is not self._laid_out:
            self._layout, self._laid_out = self._lay_out(), file.values
        used = dict.fromkeys(file.labels.values())
        self._notes = notes = self._notes.including(
            {x: None for x in file.names if x in used} | used
        )
        with suppress(OSError):  # The next change tries again, and says why if it fails.
            self._store(notes)
        labels, reasons = dict(file.labels), dict(file.values["chosen"])
        skipped, recent = self._images.rows_of(notes.skipped), self._done[-_RECENT:]
        self.now = Snapshot(file.version, self._layout, notes, labels, reasons, skipped, recent)
        for listener in self.listeners:
            listener()

    def _store(self, notes: Notes) -> None:
        if notes != self._stored:
            notes.write(self._notes_file)
        self._stored = notes
