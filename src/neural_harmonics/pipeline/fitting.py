"""The one way from an encoder and a labelled data set to a fitted layer and its score."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Annotated, Self

import numpy as np

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.learners import MOST_FEW_LABELS
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.targets import Kind, read_target
from neural_harmonics.classify.task import examples_of, labelled_part, make_task
from neural_harmonics.data.dataset import Data, Dataset, Labels, sample
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.errors import HarmonicsError, abbreviate, counted, require
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, silenced, timed
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import EncoderOptions
from neural_harmonics.options import Range, keywords, require_ranges, validate
from neural_harmonics.pipeline.adapting import Adapted, Seen, TooFewImagesError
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
        max_images: Use the unlabelled images among a random sample of at most this many.
        seed: Fixes that sample, and which labels are held out.
    """

    target: Kind | None = None
    decimal: Mark | None = None
    balanced: bool = False
    max_images: Annotated[int, Range(0)] = 5000
    seed: Annotated[int, Range(0)] = 0

    def __post_init__(self) -> None:
        require_ranges(self)
        is_possible = not (self.balanced and self.target == "number")
        require(is_possible, "target", self.target, "classes or tags with balanced")


@dataclass(frozen=True)
class Fit:
    """All that fitting a classifier found.

    Attributes:
        encoder: The encoder that was used, which remembers how it read and scaled the data.
        parts: The features of the labelled training images, and then of any test images.
    """

    encoder: Encoder
    parts: list[Features]
    assessment: Assessment
    head: Head

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        dataset: Dataset,
        options: FitOptions,
        adapts: bool = False,
        beside: Mapping[str, Encoder] | None = None,
    ) -> Self:
        """With `beside`, the parts also hold thumbnails, and the features of those encoders."""
        encoder, opened = encoder.open(dataset)
        training, testing = opened.split()
        if dataset.tables and not any(training.labels()):
            raise HarmonicsError(
                f"{dataset.tables[0]} gives no label to any image of {training.name}. Fill in its "
                "label column, and save it."
            )
        sources = [labelled_part(source) for source in (training, testing) if source]
        values = dataset.label_values
        decimal = "." if values else options.decimal  # Numbers from Python are never in doubt.
        with silenced():  # Bad labels are refused before the slow work, and warned of after it.
            labels = [label or "" for source in sources for label in source.labels()]
            read_target(labels, len(sources[0].ids), options.target, decimal)
        encoder = encoder.settled_on(training)
        encoder, seen = _adapted(encoder, dataset, options.seed) if adapts else (encoder, {})

        extractor = encoder.extractor()
        others = {name: other.extractor() for name, other in (beside or {}).items()}
        thumbnails = extractor.thumbnails if beside is not None or not testing else None
        parts = [extractor.extract(s, thumbnails=thumbnails, beside=others) for s in sources]
        own, examples = parts[0], [examples_of(part.source, part.index) for part in parts]
        task = make_task(
            examples[0],
            examples[1] if testing else None,
            options.seed,
            options.target,
            decimal,
            values,
        )
        if (kind := task.target.kind) != "number":
            logger.info(f"The {kind} are: {abbreviate(task.target.names, 20)}.")
        wanted = options.max_images if len(own) <= MOST_FEW_LABELS else 0
        features, plain = _with_unlabelled(parts, training, wanted, options.seed, seen)

        with timed("Fitting the classifier"):
            if not testing:
                task = task.with_near_copies(own.values, own.thumbnails, options.seed)
            tests = parts[1].values if testing else None
            assessment = Assessment.of(task, features, tests, options.seed, options.balanced)
            numbers = [values[name] for name in task.target.names if name in values]
            novelty = Novelty.fit(plain, options.seed)
        head = replace(assessment.head, novelty=novelty, values=numbers or None)
        return cls(encoder, parts, assessment, head)

    @property
    def ids(self) -> list[str]:
        """The id of each of the task's examples."""
        return [image_id for part in self.parts for image_id in part.ids]


def divide_fit_options(
    data: Data, labels: Labels | None, test: Data | None, options: Mapping[str, object]
) -> tuple[Dataset, EncoderOptions, FitOptions]:
    others, names = dict(options), keywords(FitOptions).keys() & options
    of_fit = FitOptions(**validate(FitOptions, {n: others.pop(n) for n in names}, "option"))
    dataset, of_encoders = divide_options(data, labels, others)
    if of_fit.target == "number" and "no_label" not in dataset.options:
        dataset = Dataset(dataset, no_label="nan")  # −1 is then a number like any other.
    return dataset.tested_on(test), of_encoders, of_fit


def _adapted(model: Encoder, dataset: Dataset, seed: int) -> tuple[Encoder, dict[str, Seen]]:
    try:
        adapted = Adapted.of(model, dataset, seed)
    except TooFewImagesError:
        logger.info(f"The images are too few to adapt {model.name} to, so it is used as it is.")
        return model, {}
    logger.info(adapted.outcome)
    return adapted.encoder, adapted.seen()


def _with_unlabelled(
    parts: list[Features], source: Source, most: int, seed: int, seen: Mapping[str, Seen]
) -> tuple[Floats, Floats]:
    """The features and the plain ones of the training images, and then of a sample of others."""
    own, labels = parts[0], source.labels()
    rows = [row for row in sample(source, most, seed).tolist() if not labels[row]]
    images = [(row, seen[source.ids[row]]) for row in rows if source.ids[row] in seen]
    if rest := [row for row in rows if source.ids[row] not in seen]:
        try:
            found = own.extractor.extract(Subset.of_rows(source, rest))
        except HarmonicsError as error:  # The labelled images make a classifier without them.
            logger.warning(f"{counted(len(rest), 'image')} with no label went unused. {error}")
        else:
            each = map(Seen, found.index.digests, found.values, found.plain)
            images += zip((rest[row] for row in found.index.rows), each, strict=True)
    known, kept = {digest for part in parts for digest in part.index.digests}, []
    for _, image in sorted(images, key=itemgetter(0)):
        if image.digest not in known:  # A copy would be its own original's only neighbour.
            known.add(image.digest)
            kept.append(image)
    if not kept:
        return own.values, own.plain
    _, values, plain = zip(*kept, strict=True)
    return np.vstack([own.values, *values]), np.vstack([own.plain, *plain])
