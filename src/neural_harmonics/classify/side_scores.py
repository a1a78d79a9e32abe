"""The scores that stand beside an accuracy: of a threshold, of groups, and against a rival."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Mask, Matrix
from neural_harmonics.classify.layer import Answers
from neural_harmonics.classify.rules import called, column_of, combined, having, numbered
from neural_harmonics.classify.splits import Labels
from neural_harmonics.classify.targets import Target
from neural_harmonics.errors import counted
from neural_harmonics.metrics.intervals import Interval, lead_interval, share_interval

Names = list[str] | NDArray[np.str_]


class SideScore:
    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{k: Interval(**v) if isinstance(v, dict) else v for k, v in stored.items()})


@dataclass(frozen=True)
class RecallScore(SideScore):
    """What `recall` gave, as `Evaluation.recall` holds it.

    Attributes:
        name: The class or tag.
        asked: The recall that was asked for.
        sensitivity: The share of its scored images that are found.
        specificity: The share of the other images that are not taken for it.
        expected: The recall to expect of new images, on average over such fits, and the range in
            which that of one fit lies 95% of the time.
        groups: How many separate images or groups of that class set the threshold.
        groups_needed: The fewest that can keep to the recall that was asked for.
        odds: What the odds of that class are multiplied by, in all of its probabilities. It is
            1 if no lower threshold is needed.
        curve: Pairs of a specificity and a sensitivity, for other thresholds.
    """

    name: str
    asked: float
    sensitivity: Interval | None
    specificity: Interval | None
    expected: Interval
    groups: int
    groups_needed: int
    odds: float
    curve: list[list[float]]

    def sentences(self) -> Iterator[str]:
        yield from _of_two_sides(self.name, self.sensitivity, self.specificity)
        found = self.expected
        spread = f"between {found.low:.1%} and {found.high:.1%}"
        if self.odds == 1:
            yield f"The classifier's own answers already find as much of {self.name}, so they stay."
            spread = f"at least {found.low:.1%}"
        yield (
            f"The threshold comes from {self.groups:,} separate images or groups of {self.name}. "
            f"Expect a recall of at least {found.value:.1%} on average, and {spread} for one such "
            f"fit. A recall of {100 * self.asked:g}% needs {self.groups_needed:,} of them, so "
            + ("label more." if self.groups < self.groups_needed else "these are enough.")
        )


@dataclass(frozen=True)
class ReviewScore(SideScore):
    """What `accuracy` gave, as `Evaluation.review` holds it.

    Attributes:
        asked: The accuracy that was asked for.
        least_confidence: An image below it is left to a person. None if every image is.
        share: The share of the scored images that are left to a person.
        accuracy: The accuracy on the rest, if there are any.
        groups_needed: The fewest separate labels that could show that accuracy.
    """

    asked: float
    least_confidence: float | None
    share: Interval
    accuracy: Interval | None
    groups_needed: int

    def sentences(self) -> Iterator[str]:
        if self.least_confidence is None:
            yield (
                f"No confidence is shown to give {100 * self.asked:g}% accuracy, so every image is "
                f"left to a person. That takes at least {self.groups_needed:,} separate labels "
                "with no mistake among them. Label more, or ask for less."
            )
            return
        rest = f" It is right on {spelled(self.accuracy)} of the rest." if self.accuracy else ""
        yield (
            f"Below a confidence of {self.least_confidence:.4g}, it leaves {spelled(self.share)} "
            f"of images to a person.{rest}"
        )


@dataclass(frozen=True)
class GroupScore(SideScore):
    """The score of one answer for each patient, slide or scene, as `Evaluation.by_group` holds it.

    Attributes:
        any: The class that a group has if any of its images has. With None, the mean decides.
        groups: How many groups were scored.
        mixed: How many more were not, because their labels give them no one class.
        accuracy: The share of the groups that get the right answer.
        name: The class of `any` or else of `recall`, which the next two are for.
        sensitivity: The share of that class's groups that are found.
        specificity: The share of the other groups that are not taken for it.
    """

    any: str | None
    groups: int
    mixed: int
    accuracy: Interval
    name: str | None = None
    sensitivity: Interval | None = None
    specificity: Interval | None = None

    @classmethod
    def of(
        cls,
        target: Target,
        outputs: Matrix,
        answers: Answers,
        owners: Sequence[Hashable],
        linked: Labels,
        any_of: str | None,
        name: str | None,
    ) -> Self | None:
        """`owners` has each image's group, and `linked` joins those that share copies."""
        members = numbered(owners)[1]
        table = answers if answers.ndim == 2 else np.eye(len(target.names))[answers]
        truths = combined(target, table.astype(np.float64), members, any_of)
        is_plain = (np.isclose(truths, 0) | np.isclose(truths, 1)).all(1)
        if is_plain.sum() < max(2, len(truths) / 2):
            return None
        found, right = combined(target, outputs, members, any_of)[is_plain], truths[is_plain]
        groups = linked[np.unique(members, return_index=True)[1]][is_plain]
        accuracy = share_interval(target.measure(found, target.decide(right)), groups)
        counts = any_of, len(groups), int((~is_plain).sum()), accuracy
        if not (name := any_of or name):
            return cls(*counts)
        column = column_of(target, name)
        is_member = having(target.decide(right), column)
        return cls(*counts, name, *two_sided(called(target, found, column), is_member, groups))

    def sentences(self) -> Iterator[str]:
        how = f"as {self.any} if any image is" if self.any else "by the mean of its scored images"
        left = f" That leaves out {self.mixed:,} with mixed labels." * bool(self.mixed)
        sides = _of_two_sides(self.name, self.sensitivity, self.specificity) if self.name else ()
        yield " ".join(
            [
                f"With each group answered {how}, it is right on {spelled(self.accuracy)} of "
                f"{counted(self.groups, 'group')}.{left}",
                *sides,
            ]
        )


@dataclass(frozen=True)
class Comparison(SideScore):
    """A classifier beside another, as `Evaluation.earlier` and `Evaluation.teacher` hold it.

    Attributes:
        images: How many images were compared. Neither classifier had learned their labels.
        agreement: The share of them on which the two give the same answer.
        accuracy: The other classifier's accuracy, if those images have labels.
        lead: This one's accuracy, less the other's.
    """

    images: int
    agreement: Interval
    accuracy: Interval | None = None
    lead: Interval | None = None

    @classmethod
    def of(cls, ours: Names, theirs: Names, truths: Names | None, groups: Labels) -> Self:
        agreement = share_interval(np.equal(ours, theirs).astype(np.float64), groups)
        if truths is None:
            return cls(len(groups), agreement)
        hits, rival = (np.equal(each, truths).astype(np.float64) for each in (ours, theirs))
        lead = lead_interval(hits, rival, groups)
        return cls(len(groups), agreement, share_interval(rival, groups), lead)

    def sentences(self, other: str) -> Iterator[str]:
        agrees = (
            f"On {self.images:,} images that are new to both, it agrees with {other} on "
            f"{spelled(self.agreement)}."
        )
        if not (self.accuracy and (lead := self.lead)):
            yield f"{agrees} Only a test set can show its accuracy."
            return
        verdict = "Neither is clearly better."
        if not lead.low <= 0 <= lead.high:
            verdict = f"This one is {'better' if lead.value > 0 else 'worse'}."
        yield (
            f"{agrees} It is right on "
            f"{self.accuracy.value + lead.value:.1%} against {self.accuracy.value:.1%}, a lead of "
            f"{100 * lead.value:.1f} points ({100 * lead.low:.1f} to {100 * lead.high:.1f}). "
            + verdict
        )


def two_sided(
    is_called: Mask, is_member: Mask, groups: Labels
) -> tuple[Interval | None, Interval | None]:
    """The sensitivity and the specificity."""

    def among(side: Mask) -> Interval | None:
        hits = (is_called == is_member)[side].astype(np.float64)
        return share_interval(hits, groups[side]) if side.any() else None

    return among(is_member), among(~is_member)


def spelled(share: Interval) -> str:
    return f"{share.value:.1%} ({share.low:.1%} to {share.high:.1%})"


def _of_two_sides(name: str, *sides: Interval | None) -> Iterator[str]:
    named = zip(("sensitivity", "specificity"), sides, strict=True)
    if parts := [f"the {kind} is {spelled(share)}" for kind, share in named if share]:
        yield f"For {name}, {', and '.join(parts)}."
