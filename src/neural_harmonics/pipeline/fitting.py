"""The one way from an encoder and a labelled data set to a fitted layer and its score."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Annotated, Self

import numpy as np

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.confirmed import Confirmed
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.learners import MOST_FEW_LABELS
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.preparing import task_without_leaks
from neural_harmonics.classify.targets import Kind, read_target
from neural_harmonics.classify.task import Task, examples_of, labelled_part, make_task
from neural_harmonics.classify.validation import Alternative
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, silenced, timed
from neural_harmonics.models.adaptation import side_by_side
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.economy import economical
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.graphs.graph import Graph
from neural_harmonics.models.opening import EncoderOptions
from neural_harmonics.options import Range, keywords, require_ranges, validate
from neural_harmonics.pipeline.adapting import Adapted, TooFewImagesError
from neural_harmonics.pipeline.cascading import CascadeMaker
from neural_harmonics.pipeline.opening import divide_options
from neural_harmonics.pipeline.unlabelled import Pooled, Unlabelled
from neural_harmonics.tables.numbers import Mark

_SMALL = "small"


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
        alternatives: Other features of the training images, on which some of them were scored.
        small_graph: The network of the head's cascade, if it has one.
    """

    encoder: Encoder
    parts: list[Features]
    assessment: Assessment
    head: Head
    alternatives: list[Alternative]
    small_graph: Graph | None

    @classmethod
    def of(
        cls,
        given: BaseEncoder,
        dataset: Dataset,
        options: FitOptions,
        adapts: bool = False,
        beside: Mapping[str, Encoder] | None = None,
    ) -> Self:
        """The parts also hold thumbnails, and the features of any encoders `beside` this one."""
        model, opened = given.open(dataset)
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
            target, _ = read_target(labels, len(sources[0].ids), options.target, decimal)
        encoder = economical(model.loaded(), training)
        adapted = _adapted(encoder, dataset, options.seed) if adapts else None
        encoder = adapted.encoder if adapted else encoder

        extractor = encoder.extractor()
        same = encoder.arithmetic._asdict()
        others = {name: x.with_arithmetic(**same).extractor() for name, x in (beside or {}).items()}
        maker = None
        if target.kind == "classes":
            maker = CascadeMaker.of(encoder, training, adapted, options.seed)
        of_tests = others | ({_SMALL: maker.small} if maker else {})
        parts = [
            extractor.extract(source, thumbnails=extractor.thumbnails, beside=also)
            for source, also in zip(sources, [others, of_tests], strict=False)
        ]
        own, task = parts[0], _task_of(parts, options, decimal, values)
        wanted = options.max_images if len(own) <= MOST_FEW_LABELS else 0
        unlabelled = Unlabelled.draw(training, wanted, options.seed, parts)
        pooled = unlabelled.below(own, adapted.seen() if adapted else {})
        confirmed = _confirmed(training, parts, task, pooled)
        tests, alternatives = None, []
        predict: Callable[[Head, Floats], Matrix] = Head.outputs
        if task.has_test_set:
            tests = parts[1].values
            predict = partial(maker.outputs, parts[1].beside[_SMALL]) if maker else predict
        else:
            parts, alternatives = [own], _alternatives(encoder, own, unlabelled, adapted)

        with timed("Fitting the classifier"):
            assessment = Assessment.of(
                task,
                pooled.values,
                tests,
                options.seed,
                options.balanced,
                alternatives,
                predict,
                confirmed,
            )
            numbers = [values[name] for name in task.target.names if name in values]
            novelty = Novelty.fit(pooled.plain, options.seed)
        cascade = maker.for_head(assessment.head) if maker else None
        head = replace(assessment.head, novelty=novelty, values=numbers or None, cascade=cascade)
        of_labelled = [Alternative(table[: len(own)], scores) for table, scores in alternatives]
        return cls(
            encoder,
            parts,
            assessment,
            head,
            of_labelled,
            maker.graph if maker and cascade else None,
        )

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


def _adapted(model: Encoder, dataset: Dataset, seed: int) -> Adapted | None:
    try:
        adapted = Adapted.of(model, dataset, seed)
    except TooFewImagesError:
        logger.info(f"The images are too few to adapt {model.name} to, so it is used as it is.")
        return None
    logger.info(adapted.outcome)
    return adapted


def _task_of(
    parts: list[Features], options: FitOptions, decimal: Mark | None, values: Mapping[str, float]
) -> Task:
    train, *tests = (examples_of(part.source, part.index) for part in parts)
    make = partial(
        make_task, seed=options.seed, kind=options.target, decimal=decimal, values=values
    )
    plain, thumbnails = [part.plain for part in parts], [part.thumbnails for part in parts]
    return task_without_leaks(make, train, [*chain(*tests)], plain, thumbnails, options.seed)


def _confirmed(
    training: Source, parts: list[Features], task: Task, pooled: Pooled
) -> Confirmed | None:
    if task.target.kind != "classes" or not any(labels := training.confirmed()):
        return None
    source = Subset.of(training.name, [(training, [*map(bool, labels)])])
    found = parts[0].extractor.extract(source)
    examples = examples_of(source, found.index, source.confirmed())
    tests = examples_of(parts[1].source, parts[1].index) if task.has_test_set else []
    return Confirmed.of(examples, found.values, task.target.names, pooled.digests, tests)


def _alternatives(
    encoder: Encoder, own: Features, unlabelled: Unlabelled, adapted: Adapted | None
) -> list[Alternative]:
    """The features of the other adaptations, if any of these labels swayed the encoder's."""
    if not (others := encoder.alternatives):
        return []
    if (choices := others.choices_for(own.index.digests)).max() < 0:
        return []
    with silenced():  # The notices have been given for these same images.
        theirs = side_by_side(encoder, others).extractor().extract(own.source)
        seen = adapted.seen(np.hstack([*others.matrices])) if adapted else {}
        tables = np.hsplit(unlabelled.below(theirs, seen).values, len(others.matrices))
    return [Alternative(table, choices == i) for i, table in enumerate(tables)]
