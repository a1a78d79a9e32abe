"""From an encoder and a labelled data set to all the features that a fit needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from neural_harmonics.classify.confirmed import Confirmed
from neural_harmonics.classify.learners import MOST_FEW_LABELS
from neural_harmonics.classify.preparing import task_without_leaks
from neural_harmonics.classify.targets import read_target
from neural_harmonics.classify.task import Task, examples_of, labelled_part, make_task
from neural_harmonics.classify.validation import Alternative
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, silenced
from neural_harmonics.models.adaptation import side_by_side
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.economy import economical
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.pipeline.adapting import Adapted, TooFewImagesError
from neural_harmonics.pipeline.cascading import CascadeMaker
from neural_harmonics.pipeline.fit_options import FitOptions
from neural_harmonics.pipeline.rare_pooling import RarePooling
from neural_harmonics.pipeline.unlabelled import Pooled, Unlabelled
from neural_harmonics.tables.numbers import Mark

SMALL = "small"


@dataclass(frozen=True)
class Embedded:
    """A task, with its features.

    Attributes:
        encoder: The encoder that was used, which remembers how it read and scaled the data.
        parts: The features of the labelled training images, and then of any test images.
        ids: The id of each of the task's examples.
        listed: The id of every training image.
        alternatives: Other features of the training images, on which some of them are scored.
        values: The number that each class stands for, if the labels were given as numbers.
        of_patches: The examples are patches, and `parts` has their tiles.
    """

    encoder: Encoder
    parts: list[Features]
    ids: list[str]
    task: Task
    pooled: Pooled
    listed: Sequence[str]
    alternatives: Sequence[Alternative] = ()
    confirmed: Confirmed | None = None
    maker: CascadeMaker | None = None
    values: Mapping[str, float] = field(default_factory=dict)
    of_patches: bool = False

    @classmethod
    def of(
        cls,
        given: BaseEncoder,
        dataset: Dataset,
        options: FitOptions,
        adapts: bool,
        beside: Mapping[str, Encoder],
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
        values, rules = dataset.label_values, options.rules
        decimal = "." if values else options.decimal  # Numbers from Python are never in doubt.
        with silenced():  # Bad labels are refused before the slow work, and warned of after it.
            labels = [label or "" for source in sources for label in source.labels()]
            target, _ = read_target(labels, len(sources[0].ids), options.target, decimal)
        rules.require_suited(target)
        if rules.has_thresholds or not testing:
            given.require_untaught()
        encoder = economical(model.loaded(), training)
        adapted = _adapted(encoder, dataset, options.seed) if adapts else None
        encoder = adapted.encoder if adapted else encoder

        extractor = encoder.extractor()
        same = encoder.arithmetic._asdict()
        others = {name: x.with_arithmetic(**same).extractor() for name, x in beside.items()}
        maker = None
        # A threshold holds only for the size, and the layer, whose answers it was set on.
        if target.kind == "classes" and not rules.has_thresholds:
            maker = CascadeMaker.of(encoder, training, adapted, options.seed)
        of_tests = others | ({SMALL: maker.small} if maker else {})
        parts = [
            extractor.extract(source, thumbnails=extractor.thumbnails, beside=also)
            for source, also in zip(sources, [others, of_tests], strict=False)
        ]
        own, task = parts[0], _task_of(parts, options, decimal, values)
        wanted = options.max_images if len(own) <= MOST_FEW_LABELS else 0
        unlabelled = Unlabelled.draw(training, wanted, options.seed, parts)
        pooled = unlabelled.below(own, adapted.seen() if adapted else {})
        alternatives = []
        if not task.has_test_set or rules.has_thresholds:
            alternatives = _alternatives(encoder, own, unlabelled, adapted)
        parts = parts if task.has_test_set else [own]
        ids = [image_id for part in parts for image_id in part.ids]
        found = cls(
            encoder, parts, ids, task, pooled, training.ids, alternatives, None, maker, values
        )
        if adapts and not options.balanced:
            found = found._or_pooling_rare(options.seed)
        if target.kind != "classes" or not any(training.confirmed()):
            return found
        if rules.has_thresholds:
            logger.warning("Confirmed predictions would move the threshold, so they are not used.")
            return found
        return replace(found, confirmed=found._confirmed(training))

    def _or_pooling_rare(self, seed: int) -> Self:
        """Whichever is chosen, each label is scored on the choice that is made without its fold."""
        own, usual = self.parts[0], self.pooled.values
        if not (rare := RarePooling.tried(self.encoder, own, self.task, usual, seed)):
            return self
        others = [Alternative(table, scores & ~rare.scores) for table, scores in self.alternatives]
        if not rare.is_chosen:
            return replace(
                self, alternatives=[*others, Alternative(rare.features.values, rare.scores)]
            )
        logger.info(
            "Each image's rarest patches tell these classes apart better, so they are pooled."
        )
        with silenced():
            tests = [rare.features.extractor.extract(part.source) for part in self.parts[1:]]
        return replace(
            self,
            encoder=rare.encoder,
            parts=[rare.features, *tests],
            pooled=Pooled([*own.index.digests], rare.features.values, rare.features.plain),
            alternatives=[Alternative(usual, ~rare.scores), *others],
            maker=None,
        )

    def _confirmed(self, training: Source) -> Confirmed | None:
        source = Subset.of(training.name, [(training, [*map(bool, training.confirmed())])])
        found = self.parts[0].extractor.extract(source)
        examples = examples_of(source, found.index, source.confirmed())
        tests = [each for part in self.parts[1:] for each in examples_of(part.source, part.index)]
        names = self.task.target.names
        return Confirmed.of(examples, found.values, names, self.pooled.digests, tests)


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
