"""What the labels ask to be predicted: one class, any number of tags, or a number."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from neural_harmonics.array_types import Matrix
from neural_harmonics.data.labels.table import NO_TAGS, TagList
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.evaluation.linear import Answers
from neural_harmonics.logs import logger
from neural_harmonics.tables.numbers import Mark, is_number, number

Kind = Literal["classes", "tags", "number"]

_SEPARATORS = re.compile(r"[;|,]")
# What surrounds the tags of a list that Python or JSON wrote.
_WRAPPING = " []'\""


@dataclass(frozen=True)
class Target(ABC):
    """`names` has one for each output of the classifier, which for a number is only "value"."""

    kind: ClassVar[Kind]
    names: list[str]

    @abstractmethod
    def activate(self, logits: NDArray[Any]) -> Matrix:
        """From the linear layer's outputs to probabilities, or to the number."""

    @abstractmethod
    def decide(self, outputs: Matrix) -> Answers: ...

    @abstractmethod
    def spell(self, answers: Answers) -> list[str]: ...

    @abstractmethod
    def measure(self, outputs: Matrix, answers: Answers) -> Matrix:
        """For each row, whether it is right or, for a number, the size of its error."""

    def confidences(self, outputs: Matrix) -> Matrix:
        return np.full(len(outputs), np.nan)


class Classes(Target):
    kind = "classes"

    def activate(self, logits: NDArray[Any]) -> Matrix:
        return softmax(logits.astype(np.float64), axis=-1)

    def decide(self, outputs: Matrix) -> Answers:
        return outputs.argmax(-1)

    def spell(self, answers: Answers) -> list[str]:
        return [self.names[answer] for answer in answers]

    def measure(self, outputs: Matrix, answers: Answers) -> Matrix:
        return (self.decide(outputs) == answers).astype(np.float64)

    def confidences(self, outputs: Matrix) -> Matrix:
        return outputs.max(-1)


class Tags(Target):
    kind = "tags"

    def activate(self, logits: NDArray[Any]) -> Matrix:
        return expit(logits.astype(np.float64))

    def decide(self, outputs: Matrix) -> Answers:
        return outputs > 0.5

    def spell(self, answers: Answers) -> list[str]:
        return [str(TagList(np.compress(row, self.names).tolist())) for row in answers]

    def measure(self, outputs: Matrix, answers: Answers) -> Matrix:
        return (self.decide(outputs) == answers).all(-1).astype(np.float64)

    def confidences(self, outputs: Matrix) -> Matrix:
        return np.maximum(outputs, 1 - outputs).prod(-1)


class Number(Target):
    kind = "number"

    def activate(self, logits: NDArray[Any]) -> Matrix:
        return logits.astype(np.float64)

    def decide(self, outputs: Matrix) -> Answers:
        return outputs[..., 0]

    def spell(self, answers: Answers) -> list[str]:
        return [f"{answer:.7g}" for answer in answers]

    def measure(self, outputs: Matrix, answers: Answers) -> Matrix:
        return np.abs(self.decide(outputs) - answers)


TARGETS: dict[Kind, type[Target]] = {"classes": Classes, "tags": Tags, "number": Number}


def read_target(
    labels: Sequence[str], training: int, kind: Kind | None, decimal: Mark | None = None
) -> tuple[Target, Answers]:
    """The first `training` labels say which classes or tags there are. The rest are a test's."""
    if kind == "number":
        return Number(["value"]), _numbers(labels, decimal)
    if kind == "tags" or (kind is None and any(isinstance(label, TagList) for label in labels)):
        sets = _tag_sets(labels)
        names = _names(sets[:training], sets[training:], "tags")
        if not names:
            raise HarmonicsError(f"Every label is {NO_TAGS!r}. Give some images a tag.")
        return Tags(names), np.array([[name in tags for name in names] for tags in sets])
    sets = [{str(label)} for label in labels]
    names = _names(sets[:training], sets[training:], "classes")
    if len(names) < 2:
        raise HarmonicsError(f"A probe needs two classes or more, and the data has only {names}.")
    if kind is None:
        _warn_of_other_kinds(names, training)
    index = {name: i for i, name in enumerate(names)}
    return Classes(names), np.array([index[label] for label in labels])


def _names(training: list[set[str]], testing: list[set[str]], kind: Kind) -> list[str]:
    names = sorted(set().union(*training))
    if strangers := sorted(set().union(*testing) - set(names)):
        raise HarmonicsError(
            f"The test set has {kind} that the training set lacks: {abbreviate(strangers, 5)}. "
            "They match by name, so rename or remove them."
        )
    return names


def _tag_sets(labels: Sequence[str]) -> list[set[str]]:
    has_separators = any(_SEPARATORS.search(label) for label in labels)

    def tags_of(label: str) -> set[str]:
        if isinstance(label, TagList):
            return set(label.tags)
        parts = _SEPARATORS.split(label) if has_separators else label.split()
        tags = {part.strip(_WRAPPING) for part in parts}
        return {tag for tag in tags if tag and tag.casefold() != NO_TAGS}

    sets = [*map(tags_of, labels)]
    spellings: dict[str, str] = {}
    for tag in sorted(set().union(*sets)):
        if (other := spellings.setdefault(tag.casefold(), tag)) != tag:
            raise HarmonicsError(f"The labels have the tags {other!r} and {tag!r}. Spell one way.")
    return sets


def _numbers(labels: Sequence[str], decimal: Mark | None) -> Matrix:
    marks: list[Mark] = [decimal] if decimal else [".", ","]
    readings = [np.array([number(label, mark) for label in labels], float) for mark in marks]
    whole = [values for values in readings if np.isfinite(values).all()]
    if not whole:
        best = max(readings, key=lambda values: np.isfinite(values).sum())
        raise HarmonicsError(
            f"The label {labels[np.isfinite(best).argmin()]!r} is not a number like the others. "
            "Correct it, or leave its cell blank."
        )
    if (differs := whole[0] != whole[-1]).any():
        raise HarmonicsError(
            f"The label {labels[differs.argmax()]} could have decimals or thousands. "
            "Say which: --decimal . or --decimal ,"
        )
    return whole[0]


def _warn_of_other_kinds(names: list[str], labels: int) -> None:
    """Only the user can say, and a wrong guess would be a silent misread."""
    if all(map(is_number, names)):
        if len(names) > max(10, labels / 3) or not all(n.lstrip("-").isdigit() for n in names):
            logger.warning(
                f"Each of these {len(names):,} numbers is taken as a class of its own. To predict "
                "a quantity, pass --target number."
            )
    elif joined := next((name for name in names if re.search(r"[;|]|^\[", name)), None):
        logger.warning(f"{joined!r} is taken as one class. If it lists tags, pass --target tags.")
