"""What is known of a detector: its false alarms, and with a test set what it catches."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Self

from neural_harmonics.errors import abbreviate, counted
from neural_harmonics.metrics.intervals import Interval
from neural_harmonics.runs.files import Record


@dataclass(frozen=True)
class Tested:
    """The figures for one class of a test set.

    Attributes:
        images: How many of its images were scored.
        flagged: The share of them that are called anomalous.
    """

    images: int
    flagged: Interval


@dataclass(frozen=True, kw_only=True, repr=False)
class Detection:
    """A detector's score, as `Detector.evaluation_` holds it. It prints as a few sentences.

    Attributes:
        good_images: How many good images it was fitted to.
        groups: How many independent groups those make. An image with no group and no copy is one.
        asked: The rate of false alarms that was asked for.
        groups_needed: The fewest groups that can keep to that rate.
        false_alarms: The rate to expect of new good images, on average over such fits, and the
            range in which that of one fit lies 95% of the time.
        threshold: A score above it is anomalous.
        suspects: The ids of good images that are far more unusual than the rest, the worst first.
        neighbouring_tiles: Whether tiles were held out beside their neighbours.
        good_class: The test set's name for its good images.
        per_class: The figures for each class of the test set.
        caught: The share of the test set's bad images that are flagged.
        auc: The chance that a bad test image scores higher than a good one.
        test_copies: How many good test images were left out, as copies of those it was fitted to.
    """

    good_images: int
    groups: int
    asked: float
    groups_needed: int
    false_alarms: Interval
    threshold: float
    suspects: list[str]
    neighbouring_tiles: bool
    good_class: str | None = None
    per_class: dict[str, Tested] | None = None
    caught: Interval | None = None
    auc: Interval | None = None
    test_copies: int = 0

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values = {each.name: stored[each.name] for each in fields(cls)}
        for key in ("false_alarms", "caught", "auc"):
            values[key] = values[key] and Interval(**values[key])
        if classes := values["per_class"]:
            values["per_class"] = {
                name: Tested(each["images"], Interval(**each["flagged"]))
                for name, each in classes.items()
            }
        return cls(**values)

    def to_json(self) -> Record:
        return asdict(self)

    def __repr__(self) -> str:
        return "\n".join(self.sentences())

    @property
    def headline(self) -> str:
        if self.caught:
            return f"{self.caught.value:.1%} of bad images caught"
        return f"About {self.false_alarms.value:.1%} false alarms"

    def sentences(self) -> list[str]:
        rate, fitted = self.false_alarms, counted(self.good_images, "good image")
        if self.groups < self.good_images:
            fitted += f" in {counted(self.groups, 'group')}"
        promise = (
            f"From {fitted}, expect false alarms on at most {rate.value:.1%} of new good images, "
            f"on average. For one such fit, the rate lies between {rate.low:.1%} and "
            f"{rate.high:.1%}. A score above {self.threshold:.3g} is flagged."
        )
        return [*self._of_the_test(), promise, *self._cautions()]

    def class_rows(self) -> list[list[str]]:
        """A header, and then a row for each class of the test set."""
        rows = [
            [name, f"{each.images:,}", "{:.0f} ({:.0f}–{:.0f})".format(*(100 * x for x in ends))]
            for name, each in (self.per_class or {}).items()
            for ends in [(each.flagged.value, each.flagged.low, each.flagged.high)]
        ]
        return rows and [["Class", "Images", "Flagged (%)"], *rows]

    def _of_the_test(self) -> Iterator[str]:
        if not (self.per_class and self.good_class):
            return
        good = self.per_class[self.good_class]
        alarms = f"flags {_share_of(good.flagged, counted(good.images, 'good test image'))}"
        if self.caught and self.auc:
            bad = sum(each.images for each in self.per_class.values()) - good.images
            caught = _share_of(self.caught, counted(bad, "bad test image"))
            yield f"The detector catches {caught}, and {alarms}."
            yield f"Its AUC is {self.auc.value:.3f} ({self.auc.low:.3f} to {self.auc.high:.3f})."
        else:
            yield f"The detector {alarms}."

    def _cautions(self) -> Iterator[str]:
        if self.groups < self.groups_needed:
            kind = "groups of good images" if self.groups < self.good_images else "good images"
            yield f"A rate of {100 * self.asked:g}% needs at least {self.groups_needed:,} {kind}."
        if self.neighbouring_tiles:
            yield (
                "Tiles were held out beside their neighbours, so expect more false alarms on a new "
                "image. Tiles of five good images or more would put that right."
            )
        if self.test_copies:
            copies = counted(self.test_copies, "good test image")
            yield f"The score leaves out {copies}, as near copies of those it was fitted to."
        if self.suspects:
            yield (
                f"These are far more unusual than the other good images: "
                f"{abbreviate(self.suspects, 10)}. A bad part raises the threshold, so remove any "
                "that is one, and fit again."
            )
        if not self.caught:
            yield "Only bad images can show how many it catches. Give some in a test set."


def _share_of(share: Interval, whole: str) -> str:
    return f"{share.value:.1%} of {whole} (95% interval {share.low:.1%} to {share.high:.1%})"
