"""What the labels ask to be predicted: one class, any number of tags, or a number."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.layer import Answers
from neural_harmonics.data.labels.tags import NO_TAGS, TagList, are_tags, may_be_tags, tag_sets
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.logs import logger
from neural_harmonics.tables.numbers import Mark, is_number, number

Kind = Literal["classes", "tags", "number"]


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
        odds = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
        return odds / odds.sum(-1, keepdims=True)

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
        return np.exp(-np.logaddexp(0, -logits.astype(np.float64)))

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
    labels: Sequence[str],
    training: int,
    kind: Kind | None,
    decimal: Mark | None = None,
    values: Mapping[str, float] | None = None,
) -> tuple[Target, Answers]:
    """The first `training` labels say which classes or tags there are. The rest are a test's.

    Names that stand for `values` are put in the order of those, as in scikit-learn.
    """
    order: Callable[[str], Any] = values.__getitem__ if values else str
    if kind == "number":
        return Number(["value"]), _numbers(labels, decimal)
    if kind == "tags" or (kind is None and are_tags(labels)):
        sets = tag_sets(labels)
        names = sorted(_names(sets[:training], sets[training:], "tags"), key=order)
        if not names:
            raise HarmonicsError(f"Every label is {NO_TAGS!r}. Give some images a tag.")
        return Tags(names), np.array([[name in tags for name in names] for tags in sets])
    sets = [{str(label)} for label in labels]
    if kind is None:
        _question_the_kind(Counter(labels))
    names = sorted(_names(sets[:training], sets[training:], "classes"), key=order)
    if len(names) < 2:
        raise HarmonicsError(
            f"A classifier needs two classes or more, and the labels have only {names}."
        )
    index = {name: i for i, name in enumerate(names)}
    return Classes(names), np.array([index[label] for label in labels])


def _names(training: list[set[str]], testing: list[set[str]], kind: Kind) -> list[str]:
    names = sorted(set().union(*training))
    if strangers := sorted(set().union(*testing) - set(names)):
        raise HarmonicsError(
            f"The test set has {kind} that the training set lacks: {abbreviate(strangers, 5)}. "
            f"They match by name, and it has {abbreviate(names, 5)}. Rename or remove them."
        )
    return names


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


def _question_the_kind(counts: Counter[str]) -> None:
    """Only the user can say. Where classes are the less likely reading, that is a refusal."""
    names, remedy = sorted(counts), "or --target classes if each is a class of its own."
    if all(map(is_number, names)):
        whole = {int(name) for name in names if re.fullmatch(r"-?\d{1,18}", name)}
        are_codes = len(whole) == len(names) and max(whole) - min(whole) < 1.1 * len(whole)
        are_sparse = len(names) > max(10, counts.total() / 3)
        are_even = min(counts.values()) == max(counts.values()) > 1
        if are_sparse and not (are_even or (are_codes and min(whole) in (0, 1))):
            raise HarmonicsError(
                f"The labels are {len(names):,} different numbers. Pass --target number to predict "
                f"a quantity, {remedy}"
            )
        are_uneven = len(names) > 20 and max(counts.values()) > 5 * min(counts.values())
        if are_sparse or are_uneven or len(whole) < len(names):
            logger.warning(
                f"Each of these {len(names):,} numbers is taken as a class of its own. To predict "
                "a quantity, pass --target number."
            )
    elif may_be_tags(names):
        raise HarmonicsError(
            f"A label like {max(names, key=len)!r} may list several tags. Pass --target tags if it "
            f"does, {remedy}"
        )
    elif joined := next((name for name in names if re.search(r"[;|]|^\[", name)), None):
        logger.warning(f"{joined!r} is taken as one class. If it lists tags, pass --target tags.")
