"""What the user asks of a classifier's decisions, and one answer for a group of images."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Indices, Mask, Matrix
from neural_harmonics.classify.targets import Target
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.tables.numbers import number

# As the value of an option, it drops a rule that a run would otherwise keep.
NO_RULE = "none"


class Recall(NamedTuple):
    name: str
    share: float

    @classmethod
    def read(cls, text: str) -> Self:
        name, _, given = (part.strip() for part in text.rpartition("="))
        value = number(given.removesuffix("%").strip().replace(",", "."), ".")
        share = (value or 0) / (100 if given.endswith("%") else 1)
        if not (name and 0 < share < 1) or re.search(r"=[\d.]+%?\s*[,; ]", name):
            raise HarmonicsError(
                f"recall must be one class and a share between 0 and 1, as in malignant=0.95, not "
                f"{text!r}."
            )
        return cls(name, share)


@dataclass(frozen=True)
class Rules:
    """The first three are as in `FitOptions`.

    Attributes:
        least_confidence: The fit's answer to `accuracy`. Images below it are left to a person.
    """

    recall: str | None = None
    accuracy: float | None = None
    any: str | None = None
    least_confidence: float | None = None

    @property
    def asked(self) -> dict[str, Any]:
        given = {"recall": self.recall, "accuracy": self.accuracy, "any": self.any}
        return {name: value for name, value in given.items() if value}

    @property
    def has_thresholds(self) -> bool:
        return bool(self.recall or self.accuracy)

    def require_suited(self, target: Target) -> None:
        if target.kind == "number" and self.asked:
            raise HarmonicsError("--recall, --accuracy and --any need classes or tags.")
        for name in filter(None, [self.recall and Recall.read(self.recall).name, self.any]):
            column_of(target, name)

    def to_review(self, target: Target, outputs: Matrix) -> Mask | None:
        least = self.least_confidence
        return None if least is None else target.confidences(outputs) < least


NO_RULES = Rules()


def column_of(target: Target, name: str) -> int:
    if name not in target.names:
        raise unknown("tag" if target.kind == "tags" else "class", name, target.names)
    return target.names.index(name)


def numbered(owners: Sequence[Hashable]) -> tuple[list[Hashable], Indices]:
    """The different owners, in the order of their first images, and each image's among those."""
    places: dict[Hashable, int] = {}
    members = [places.setdefault(owner, len(places)) for owner in owners]
    return [*places], np.array(members, np.intp)


def combined(target: Target, outputs: Matrix, members: Indices, any_of: str | None) -> Matrix:
    """Each group's outputs: the mean, unless one image that is `any_of` decides for the group."""
    sizes = np.bincount(members)
    means = np.zeros((len(sizes), outputs.shape[1]))
    np.add.at(means, members, outputs / sizes[members, None])
    if any_of is None:
        return means
    column = column_of(target, any_of)
    is_called = called(target, outputs, column)
    surest = np.lexsort((outputs[:, column], is_called, members))[np.cumsum(sizes) - 1]
    if target.kind == "tags":
        means[:, column] = outputs[surest, column]
        return means
    # Among three classes or more, the mean may favour one that no image has.
    means[means.argmax(1) == column, column] = 0
    return np.where(is_called[surest, None], outputs[surest], means)


def called(target: Target, outputs: Matrix, column: int) -> Mask:
    return having(target.decide(outputs), column)


def having(answers: Indices | Mask, column: int) -> Mask:
    """Which of these classes, or rows of tags, include that one."""
    return np.asarray(answers[:, column] if answers.ndim == 2 else answers == column, bool)
