"""The options of fitting a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

from neural_harmonics.classify.rules import NO_RULE, Recall, Rules
from neural_harmonics.classify.targets import Kind
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.sources.base import label_text
from neural_harmonics.errors import require
from neural_harmonics.models.opening import EncoderOptions
from neural_harmonics.options import Range, keywords, require_ranges, validate
from neural_harmonics.pipeline.opening import divide_options
from neural_harmonics.tables.numbers import Mark


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """Options for fitting a classifier, which `fit` and `probe` take.

    Args:
        target: What a label is: classes, tags or number. By default classes, unless the labels are
            clearly lists of tags.
        decimal: The decimal mark, a point or a comma, if the labels leave it in doubt.
        balanced: Decide as if every class were equally common, which finds more of a rare one.
        recall: A class and the share of it to find, as in malignant=0.95. Held-out labels set the
            threshold.
        accuracy: Leave doubtful images to a person, so that this share of the rest is right.
        any: A group has this class if any of its images has. By default, their mean decides.
        max_images: Use the unlabelled images among a random sample of at most this many.
        seed: Fixes that sample, and which labels are held out.
    """

    target: Kind | None = None
    decimal: Mark | None = None
    balanced: bool = False
    recall: str | None = None
    accuracy: float | None = None
    any: str | None = None
    max_images: Annotated[int, Range(0)] = 5000
    seed: Annotated[int, Range(0)] = 0

    def __post_init__(self) -> None:
        require_ranges(self)
        is_possible = not (self.balanced and self.target == "number")
        require(is_possible, "target", self.target, "classes or tags with balanced")
        if self.recall is not None:
            Recall.read(self.recall)
        is_share = self.accuracy is None or 0 < self.accuracy < 1
        require(is_share, "accuracy", self.accuracy, "a share between 0 and 1, as in 0.98")

    @property
    def rules(self) -> Rules:
        return Rules(self.recall, self.accuracy, self.any)


def divide_fit_options(
    data: Data, labels: Labels | None, test: Data | None, options: Mapping[str, object]
) -> tuple[Dataset, EncoderOptions, FitOptions]:
    others, names = _as_flags(dict(options)), keywords(FitOptions).keys() & options
    of_fit = FitOptions(**validate(FitOptions, {n: others.pop(n) for n in names}, "option"))
    dataset, of_encoders = divide_options(data, labels, others)
    if of_fit.target == "number" and "no_label" not in dataset.options:
        dataset = Dataset(dataset, no_label="nan")  # −1 is then a number like any other.
    return dataset.tested_on(test), of_encoders, of_fit


def _as_flags(options: dict[str, object]) -> dict[str, object]:
    """From Python, a recall may be a mapping, and a class a number. A flag gives a list."""
    if isinstance(recall := options.get("recall"), Mapping | list):
        require(len(recall) == 1, "recall", recall, "for one class")
    if isinstance(recall, list):
        options["recall"] = recall[0]
    elif isinstance(recall, Mapping):
        options["recall"] = "".join(f"{label_text(name)}={share}" for name, share in recall.items())
    if "any" in options:
        options["any"] = label_text(options["any"])
    return options | {
        name: None for name in ("recall", "accuracy", "any") if options.get(name) == NO_RULE
    }
