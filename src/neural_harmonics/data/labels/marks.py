"""The one rule for which labels mean that an image has none."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.tables.numbers import is_missing
from neural_harmonics.tables.reading import plain_name

# One text for each image, or None where it has none.
Texts = Sequence[str | None]

# The value of --no-label that makes every mark a class.
NO_MARK = "none"

_WORD = re.compile(r"(un|not)labell?ed(images|data)?|nolabels?")
_AS_IN_ACCOUNTS = {"(1)", "1-"}
# −1 in an unsigned array, torch's ignore_index, and statisticians' codes for a missing value.
_USUAL_FILLERS = {255, 65535, -100, -9, -99, -999, -9999, 999, 9999}
_SMALL_CODES = set(range(100))
_CODE = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE)


class Marks:
    """Takes the marks for no label out of a data set's labels.

    A word such as "unlabelled" is always a mark. So is −1, unless the labels are signed: just −1
    and 1, or with another negative number. That is judged once, from all the splits together.
    `no_label` names a mark to use in place of −1.
    """

    def __init__(self, no_label: str | None) -> None:
        self._no_label, self._is_announced, self._may_ask = no_label, False, False
        self._readers: list[Callable[[], Iterable[str | None]]] = []

    def join(self, read: Callable[[], Texts], is_by_hand: bool = False) -> Callable[[], Texts]:
        """Add some labels to the set, and return a function that reads them without their marks.

        Args:
            read: Returns the labels as they are written. It is not called until they are needed.
            is_by_hand: Whether they are cells or names, where a blank is the usual mark. An array
                of integers has no blank, so its −1 beside 0 and 1 raises no question.
        """
        self._readers.append(read)
        self._may_ask |= is_by_hand
        return lambda: self._without_marks(read())

    def applied_to(self, labels: Texts) -> Texts:
        return self.join(lambda: labels)()

    def _without_marks(self, labels: Texts) -> Texts:
        marks = {label for label in set(labels) if label and self._is_mark(label)}
        if marks and not self._is_announced:
            self._is_announced = True
            keeping = f" --no-label {NO_MARK} makes that a class." * (self._no_label is None)
            logger.info(f'Images marked "{min(marks)}" have no label.{keeping}')
        return [None if label in marks else label or None for label in labels]

    def _is_mark(self, label: str) -> bool:
        if self._no_label is None and value_of(label) == -1:
            return not self._are_signed
        if self._no_label is None and self._could_be_either(label):
            raise HarmonicsError(
                f"The label {label} could be a class, or a mark for no label.\n"
                f'Pass --no-label {NO_MARK} for a class, or else --no-label "{label}".'
            )
        return is_always_a_mark(label, self._no_label)

    @cached_property
    def _values(self) -> set[float | None]:
        """The number that each label is, or None if it is a name."""
        labels = {label for read in self._readers for label in read() if label} - _AS_IN_ACCOUNTS
        return {value_of(label) for label in labels if not is_always_a_mark(label, None)}

    def _could_be_either(self, label: str) -> bool:
        if label in _AS_IN_ACCOUNTS:
            return bool(self._values) and None not in self._values
        if (value := value_of(label)) not in _USUAL_FILLERS:
            return False
        others = self._values - {value}
        return len(others) > 1 and others <= _SMALL_CODES

    @cached_property
    def _are_signed(self) -> bool:
        values = self._values
        if self._may_ask and values == {-1, 0, 1}:
            raise HarmonicsError(
                "The labels are -1, 0 and 1, so -1 could be a class or mean no label.\n"
                f"Pass --no-label {NO_MARK} for three classes, or name the mark: --no-label -1."
            )
        return values == {-1, 1} or any(value and value < 0 for value in values - {-1})


def is_always_a_mark(label: str, no_label: str | None) -> bool:
    """Whether a label means no label, whatever the other labels are."""
    if no_label == NO_MARK:
        return False
    if no_label == "nan" and is_missing(label):  # As among numbers, where NA is no name.
        return True
    if no_label is not None:
        is_same_number = (value := value_of(no_label)) is not None and value == value_of(label)
        if is_same_number or label.casefold() == no_label.casefold():
            return True
    return bool(_WORD.fullmatch(plain_name(label)))


def no_label_for(classes: Collection[str]) -> str:
    """Return the --no-label that reads more labels as those that gave `classes` were read."""
    if any(is_always_a_mark(name, None) for name in classes):
        return NO_MARK
    return "unlabelled" if -1 in map(value_of, classes) else "-1"


def value_of(label: str) -> float | None:
    """Read a code such as -1, however a spreadsheet has written it."""
    text = unicodedata.normalize("NFKC", label).replace("−", "-").replace(",", ".")
    return float(text) if _CODE.fullmatch(text) else None
