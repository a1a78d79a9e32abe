"""A classifier's score, as figures and in words."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self

from neural_harmonics.classify.learners import Method
from neural_harmonics.classify.side_scores import (
    Comparison,
    GroupScore,
    RecallScore,
    ReviewScore,
    SideScore,
)
from neural_harmonics.classify.targets import Kind
from neural_harmonics.errors import abbreviate, counted
from neural_harmonics.metrics.intervals import Interval
from neural_harmonics.runs.files import Record

ScoredOn = Literal["test set", "cross-validation", "held-out labels"]

# Four times the evidence gives half the width.
MORE_TO_HALVE = 3

_SIDE_SCORES: dict[str, type[SideScore]] = {
    "recall": RecallScore,
    "review": ReviewScore,
    "by_group": GroupScore,
    "earlier": Comparison,
    "teacher": Comparison,
}
_MOST_CLASSES_SHOWN = 30
_IMAGES_IN_A_GROUP = 1.5
_RARE, _WELL_RANKED = 0.25, 0.6
_SCORED_ON: dict[ScoredOn, str] = {
    "test set": "on {} test images",
    "held-out labels": "on {} labels that were held out",
    "cross-validation": "by cross-validation of {} labels",
}


@dataclass(frozen=True)
class ClassScore:
    """The figures for one class or tag. One that cannot be measured is None."""

    images: int
    auc: float | None
    recall: float | None
    recall_interval: list[float] | None
    precision: float | None
    precision_interval: list[float] | None


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation:
    """How well a classifier does on images whose labels it never saw.

    It prints as a few sentences, of which the first is the one to quote. The keys of `fit --json`
    are these attributes. Shares are fractions, and a figure that does not apply is None.

    Attributes:
        accuracy: The share of images that it gets right. For tags, every tag must be right.
        error: For a number, the mean absolute error.
        r2: For a number, the share of its variance that is explained.
        per_class: For each class or tag, its `images`, `recall`, `recall_interval`, `precision`,
            `precision_interval` and `auc`.
        confusion: Counts, with a row for each label and a column for each prediction.
        auc: The mean of each class's area under the ROC curve, against the rest.
        target: classes, tags or number.
        method: completion or regression.
        labels: The number of labelled images that it was fitted to.
        unlabelled: The number of images without a label that it was given.
        scored_on: test set, cross-validation or held-out labels. None if the labels are too few.
        scored_images: The number of images that were scored.
        groups: The number of separate patients, scenes or the like among those. An image that is in
            no group, and has no copy, counts as one.
        chosen: How many of those images were chosen for labelling, and not drawn at random.
        random_only: Whether the accuracy leaves the chosen ones out, since the random ones alone
            give a narrower interval.
        confirmed: How many confirmed predictions it also learned from. None of them is scored.
        near_copies: How many labelled images were found to be near copies of others.
        test_copies: How many test images are copies of training images. They are not scored.
        neighbouring_tiles: Whether tiles were tested beside their neighbours.
        block_size: If tiles were held out in blocks of a scene, the side of those in pixels.
        balanced: Whether it decides as if all classes were equally common.
        random_labels_to_halve: About how many more random labels would halve the interval.
            Where the labels come in groups, they must be of new groups.
        recall: With that option, a `RecallScore`, which has the sensitivity and the specificity.
        review: With `accuracy`, a `ReviewScore`, which says how many images are left to a person.
        by_group: Where the scored images have groups, a `GroupScore` of one answer for each.
        earlier: If the encoder's run had a classifier, a `Comparison` with that.
        teacher: For a distilled classifier, a `Comparison` with its teacher.
        of_patches: The labels were points or polygons, so every count is of patches.
    """

    target: Kind
    method: Method
    labels: int
    unlabelled: int
    scored_on: ScoredOn | None
    scored_images: int
    groups: int | None
    chosen: int
    near_copies: int
    test_copies: int
    neighbouring_tiles: bool
    block_size: int | None
    balanced: bool
    random_only: bool = False
    confirmed: int = 0
    accuracy: Interval | None = None
    error: Interval | None = None
    r2: float | None = None
    per_class: dict[str, ClassScore] | None = None
    confusion: list[list[int]] | None = None
    auc: float | None = None
    random_labels_to_halve: int | None = None
    recall: RecallScore | None = None
    review: ReviewScore | None = None
    by_group: GroupScore | None = None
    earlier: Comparison | None = None
    teacher: Comparison | None = None
    of_patches: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        values = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        for key in ("accuracy", "error"):
            values[key] = values[key] and Interval(**values[key])
        if classes := values["per_class"]:
            values["per_class"] = {name: ClassScore(**classes[name]) for name in classes}
        for key, kind in _SIDE_SCORES.items():
            values[key] = kind.from_json(values[key]) if values.get(key) else None
        return cls(**values)

    def to_json(self) -> Record:
        return asdict(self)

    def __repr__(self) -> str:
        return "\n".join(self.sentences())

    def _repr_html_(self) -> str:
        """For a notebook."""
        first, *rest = map(html.escape, self.sentences())
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for place, row in enumerate(self.class_rows())
            for tag in ["td" if place else "th"]
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<p><b>{first}</b></p><p>{' '.join(rest)}</p><table>{table}</table>"

    def sentences(self) -> list[str]:
        made = f"It is a regression on {self.labels:,} labels."
        if self.method == "completion":
            made = (
                f"It is fitted to {self.labels:,} labels, completed over {self.unlabelled:,} "
                "images that have none."
            )
        if self.teacher:
            made = f"It learned from its teacher's answers for {self.labels:,} images."
            if not self.accuracy:
                return [*self.side_sentences(), made]
        if self.confirmed:
            more = counted(self.confirmed, "confirmed prediction")
            made += f" It also learns from {more}, which no score counts."
        if not (self.scored_on and (score := self.accuracy or self.error)):
            return [
                "The labels are too few to score the classifier. Label more, or pass --test.",
                made,
                *self._of_copies(),
            ]
        if self.error:
            first = (
                f"The mean absolute error is {score.value:.4g} (95% interval {score.low:.4g} to "
                f"{score.high:.4g}), {self._where}. R² is {self.r2:.2f}."
            )
            return [first, *self._of_copies(), made, *self._cautions()]
        unit = "labelled patches" if self.of_patches else "images"
        what = "gets every tag right on" if self.target == "tags" else "is right on"
        first = (
            f"The classifier {what} {score.value:.1%} of {unit} (95% interval {score.low:.1%} to "
            f"{score.high:.1%}), {self._where}."
        )
        if self.confusion:
            made = f"Always guessing the commonest class would give {self.majority:.1%}. {made}"
        if self.auc is not None:
            made += f" Its mean AUC is {self.auc:.3f}."
        rest = *self.side_sentences(), made, *self._cautions(), *self._advice()
        return [first, *self._of_copies(), *rest]

    @property
    def basis(self) -> str:
        """The words that go under the score, where that stands alone as a figure."""
        if not (self.scored_on and (score := self.accuracy or self.error)):
            return ""
        form = ".4g" if self.error else ".1%"
        return f"95% interval {score.low:{form}} to {score.high:{form}}, {self._where}."

    @property
    def mistakes(self) -> int:
        """How many of the scored images are given another class than their own."""
        return sum(sum(row) - row[own] for own, row in enumerate(self.confusion or []))

    @property
    def majority(self) -> float:
        """The share of the scored images that their commonest class has."""
        return max(map(sum, self.confusion or [])) / self.scored_images

    def class_rows(self) -> list[list[str]]:
        """A header, then a row for each class or, of many, for those with the lowest recall."""
        if not self.per_class:
            return []
        shown, title = [*self.per_class.items()], "Tag" if self.target == "tags" else "Class"
        if len(shown) > _MOST_CLASSES_SHOWN:
            shown = sorted(shown, key=lambda pair: pair[1].recall or 0)[:_MOST_CLASSES_SHOWN]
            title = f"The worst {len(shown)}"
        return [
            [
                title,
                "Patches" if self.of_patches else "Images",
                "Recall (%)",
                "Precision (%)",
                "AUC",
            ]
        ] + [
            [
                name,
                f"{found.images:,}",
                _share(found.recall, found.recall_interval),
                _share(found.precision, found.precision_interval),
                "–" if found.auc is None else f"{found.auc:.3f}",
            ]
            for name, found in shown
        ]

    @property
    def _where(self) -> str:
        count = f"{self.scored_images:,}"
        if self.random_only:
            count = f"{self.scored_images - self.chosen:,} random"
        return _SCORED_ON[self.scored_on].format(count) if self.scored_on else ""

    def side_sentences(self) -> list[str]:
        return [
            *(self.recall.sentences() if self.recall else ()),
            *(self.review.sentences() if self.review else ()),
            *(self.by_group.sentences() if self.by_group else ()),
            *(self.earlier.sentences("the earlier classifier") if self.earlier else ()),
            *(self.teacher.sentences("its teacher") if self.teacher else ()),
        ]

    def _of_copies(self) -> Iterator[str]:
        if self.test_copies and self.scored_on == "test set":
            total = self.test_copies + self.scored_images
            yield (
                f"That leaves out {self.test_copies:,} of the {total:,} test images, which are "
                "near copies of training images."
            )
            if self.test_copies > self.scored_images:
                yield "Among so many a few may have been missed, so test on new images."
        elif self.test_copies:
            yield (
                f"The test set is not scored, because all or nearly all of it is near copies of "
                f"training images. {self.test_copies:,} were found."
            )

    def _cautions(self) -> Iterator[str]:
        if self.block_size:
            yield (
                f"Tiles are held out in blocks of {self.block_size:,} px, so the score is for "
                "other parts of these scenes. Labels on five scenes or more would show how it does "
                "on a new one."
            )
        if self.neighbouring_tiles:
            yield (
                "Tiles are tested beside their neighbours from the same image, which flatters the "
                "score. It holds for these images only. Labels on five images or more would show "
                "how it does on a new one."
            )
        classes = self.per_class or {}
        missed = [
            name
            for name, found in classes.items()
            if found.images < _RARE * max(other.images for other in classes.values())
            and (found.recall or 0) < 0.5
            and (found.auc or 0) > _WELL_RANKED
        ]
        if missed and not (self.balanced or self.recall or self.teacher):
            yield (
                f"These are rare, and most of their images are missed: {abbreviate(missed)}. "
                "--balanced would find more of them, with more false alarms."
            )

    def _advice(self) -> Iterator[str]:
        if self.of_patches:
            yield (
                "The score is for places like those that you marked. It is the map's own accuracy "
                "only if you marked points at random."
            )
            return
        if self.chosen:
            how = "leaves them out" if self.random_only else "allows for that"
            yield (
                f"{self.chosen:,} of your labels were chosen, and not drawn at random. The "
                f"accuracy {how}, but the other figures do not, and are usually too low."
            )
        more = f"About {self.random_labels_to_halve:,} more"
        is_test = self.scored_on == "test set"
        if self.groups and are_grouped(self.scored_images, self.groups):
            kind = "groups, such as patients or scenes"
            if self.block_size:
                kind = "places in the scenes"
            elif 2 * self.near_copies > self.scored_images - self.groups + 2 * self.test_copies:
                kind = "images that are not copies of each other"
            yield (
                f"The scored images fall into {counted(self.groups, 'group')}. To halve the "
                f"interval, {'test on' if is_test else 'label'} about "
                f"{MORE_TO_HALVE * self.groups:,} more {kind}."
            )
        elif self.scored_on == "cross-validation":
            how = " suggest --random draws them." if self.unlabelled else ""
            yield f"{more} random labels would halve the interval.{how}"
        else:
            yield f"{more} random test images would halve the interval."


def are_grouped(images: int, groups: int) -> bool:
    """Whether it is the groups that limit the interval. A few pairs of copies do not."""
    return images >= _IMAGES_IN_A_GROUP * groups


def _share(value: float | None, ends: list[float] | None) -> str:
    if value is None or ends is None:
        return "–"
    return "{:.0f} ({:.0f}–{:.0f})".format(*(100 * x for x in (value, *ends)))
