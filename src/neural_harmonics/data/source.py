"""What every kind of input has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# An image as a source holds it: a file, an encoded image, or pixels (H, W, C).
Stored = Path | bytes | NDArray[Any]

TRAIN_NAMES = ("train", "training")
HELD_OUT_NAMES = ("test", "testing", "val", "valid", "validation")  # in order of preference
UNSPLIT = ""


@dataclass
class Source(ABC):
    """Images in a fixed order. Labels are read only on request, so training never sees one.

    Attributes:
        name: What messages call the source.
        ids: One for each image.
        files: The files that the images come from. Empty if they exist only in memory.
    """

    name: str
    ids: Sequence[str]
    files: Sequence[Path]

    @abstractmethod
    def images(self) -> Iterator[Stored]: ...

    @abstractmethod
    def labels(self) -> Sequence[str | None]:
        """The class name of each image, or None where it has none."""


def label_text(value: object) -> str | None:
    """Classes match by name, so 1, 1.0 and b"1" must all become "1"."""
    if value is None or value != value:
        return None
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return value.decode() if isinstance(value, bytes) else str(value)
