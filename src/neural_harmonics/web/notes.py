"""What the page remembers that no table of labels holds, and the file beside the table for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from typing import Self

from neural_harmonics.data.labels.table import plain_label
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.runs.files import read_record, write_record

# N, S, U and L have other jobs.
KEYS = "1234567890qwertyiopadfghjkzxcvbm"


@dataclass(frozen=True)
class Notes:
    """A class has a slot for good, which gives it its key and its colour.

    Attributes:
        classes: The name in each slot. It is empty if that class was merged or removed.
        skipped: The ids of the images that are not to be offered.
        kept: For the id of each image whose label was doubted in vain, the slot of that label.
    """

    classes: Mapping[int, str] = field(default_factory=dict)
    skipped: frozenset[str] = frozenset()
    kept: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if (found := read_record(path)) is None:
                return cls()
            classes = {int(slot): str(name) for slot, name in found["classes"].items()}
            return cls(classes, frozenset(found["skipped"]), dict(found["kept"]))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise HarmonicsError(
                f"{path} is damaged, or is from a later release. If you delete it, the labels are "
                "safe, but the classes may get other keys."
            ) from error

    def write(self, path: Path) -> None:
        record = {"classes": self.classes, "skipped": sorted(self.skipped), "kept": self.kept}
        write_record(path, record)

    @cached_property
    def slots(self) -> dict[str, int]:
        return {name: slot for slot, name in sorted(self.classes.items()) if name}

    def named(self, slot: int, name: str) -> Self:
        return replace(self, classes={**self.classes, slot: name})

    def including(self, names: Collection[str]) -> Self:
        """Give each new name a slot. One that was only spelled anew elsewhere keeps its own."""
        notes = self
        for name in (name for name in names if name not in self.slots):
            unused = {plain_label(x): slot for x, slot in notes.slots.items() if x not in names}
            notes = notes.named(unused.get(plain_label(name), notes._free_slot()), name)
        return notes

    def without_change(self, before: Self, after: Self) -> Self:
        """Take a change back, and leave any class that another program has added since."""
        changed = {slot for slot, _ in before.classes.items() ^ after.classes.items()}
        classes = {slot: name for slot, name in self.classes.items() if slot not in changed}
        for slot in changed & before.classes.keys():
            classes[slot] = "" if (name := before.classes[slot]) in classes.values() else name
        return replace(before, classes=classes)

    def _free_slot(self) -> int:
        """A hand may remember the key of a class that is gone, so that is given out last."""
        unused = (slot for slot in range(len(KEYS)) if slot not in self.classes)
        return next(chain(unused, (slot for slot in count() if not self.classes.get(slot))))
