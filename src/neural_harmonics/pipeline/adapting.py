"""Adapting an encoder to a sample of a data set."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from neural_harmonics.array_types import Floats
from neural_harmonics.augment.presets import MILD, Augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.selection import Labelled
from neural_harmonics.classify.splits import Rows, linked
from neural_harmonics.data.cache import CachedImages, ImageCache
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.sources.base import Source, Subset, labels_if_readable
from neural_harmonics.display.pictures import LARGEST_PICTURE
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.hardware import fork_rng, tuned_for_throughput
from neural_harmonics.logs import logger, silenced
from neural_harmonics.metrics.graphs import Reference
from neural_harmonics.models.adaptation import (
    FEWEST_IMAGES,
    MOST_IMAGES,
    Adaptation,
    distinct_rows,
)
from neural_harmonics.models.economy import economical, keeps_features
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.summaries import Summaries
from neural_harmonics.pipeline.opening import reading_like, require_same_images
from neural_harmonics.pipeline.unlabelled import Seen
from neural_harmonics.runs.files import Record
from neural_harmonics.training.monitor.gallery import build_gallery
from neural_harmonics.training.monitor.measures import SampleOutputs
from neural_harmonics.training.monitor.sample import (
    FEWEST_LABELS,
    Sample,
    draw_rows,
    usable_classes,
)

_IMAGES_SHOWN, _PICTURES_AT_ONCE = 320, 32


class TooFewImagesError(HarmonicsError):
    pass


@dataclass(frozen=True)
class Adapted:
    """An adapted encoder, and the sample that it was solved from.

    Attributes:
        rows: The distinct ones among `images`, in random order.
        views: The kind of view that was chosen, or the first of two.
    """

    encoder: Encoder
    adaptation: Adaptation
    images: CachedImages
    rows: Rows
    views: ViewMaker
    rng: np.random.Generator

    @classmethod
    def of(
        cls,
        model: Encoder,
        dataset: Dataset,
        seed: int,
        augmentations: Mapping[str, Augmentation] = MILD,
        judge: Encoder | None = None,
    ) -> Self:
        """The result shares the model's weights. Agreement with a `judge` may choose it."""
        if model.backbone_config.needs_module:
            raise HarmonicsError(f"{model.name} is your own module, and adapt could not store it.")
        model, opened = model.open(dataset)
        source, rng = opened.contents.for_training(), np.random.default_rng(seed)
        model = economical(model, source)
        encoder = model.with_backbone(model.backbone, model.backbone_config).eval()

        files = draw_rows(labels_if_readable(source), MOST_IMAGES, rng)
        images, rows = _read_sample(encoder, Subset.of_rows(source, files), rng)
        labelled = _labelled(images, rows)
        if dataset.has_given_labels and not len(labelled.rows):
            logger.warning(
                f"The labels are too few to help choose an adaptation. That takes {FEWEST_LABELS}, "
                "in classes of two images or more."
            )
        logger.info(
            f"Adapting {model.name} at {encoder.preprocessing.size} px to {len(rows):,} images"
            + (f", of which {len(labelled.rows):,} have a label." if len(labelled.rows) else ".")
        )
        reference = None
        if judge:
            other, theirs = reading_like(judge, [model]).open(dataset)
            require_same_images(source, own := theirs.contents.for_training(), other)
            extractor = other.settled_on(own).extractor()
            reference = Reference(
                extractor.rows_like(Subset.of_rows(own, files), images.index)[rows]
            )
        device = encoder.device
        kinds = {name: ViewMaker(strength, device) for name, strength in augmentations.items()}
        with FeatureCache() as cache, fork_rng(device), tuned_for_throughput(device):
            summaries = Summaries.compute(model, images, rows, kinds, rng, cache)

        adaptation = Adaptation.solve(encoder, summaries, labelled, seed, reference)
        adaptation.apply(encoder)
        # Levelling plays up faint directions, and their rounding with them.
        if adaptation.choice and not keeps_features(encoder, source):
            exact = model.without_economies().with_arithmetic(is_precision_stated=True)
            return cls.of(exact, dataset, seed, augmentations, judge)
        encoder.harmonics = adaptation.harmonics()
        encoder.alternatives = adaptation.alternatives(
            np.asarray(images.index.digests)[rows[labelled.rows]]
        )
        encoder.adaptation = adaptation.to_record() | {"against": judge.name if judge else None}
        shown = kinds.get(adaptation.chosen.views) or next(iter(kinds.values()))
        return cls(encoder, adaptation, images, rows, shown, rng)

    @property
    def outcome(self) -> str:
        name, chosen = self.encoder.origin, self.adaptation.chosen
        if chosen.strength:
            return f"Adapted {name}, with {chosen.strength} levelling over {chosen.views} views."
        return f"Adapting was not shown to help, so {name} is used as it is."

    def seen(self, matrix: Floats | None = None) -> dict[str, Seen]:
        """The sample's files, by their ids, so that a classifier need not decode them again.

        `matrix` levels their summaries, in place of the one that was chosen.
        """
        summaries, index = self.adaptation.summaries.of_images, self.images.index
        levelling = self.adaptation.chosen.matrix if matrix is None else torch.from_numpy(matrix)
        values = (summaries @ levelling).numpy()
        plain = summaries[:, : self.encoder.num_features].numpy().copy()
        places = {index.digests[row]: place for place, row in enumerate(self.rows.tolist())}
        frames = Counter(index.rows)
        return {
            self.images.source.ids[row]: Seen(digest, values[places[digest]], plain[places[digest]])
            for row, digest in zip(index.rows, index.digests, strict=True)
            if frames[row] == 1 and digest in places
        }

    def gallery(self) -> Record:
        encoder, shown = self.encoder, self.rows[:_IMAGES_SHOWN]
        side = min(encoder.preprocessing.size, LARGEST_PICTURE)
        with fork_rng(encoder.device):
            sample = Sample.of_rows(
                encoder, self.images, shown, self.views, side, _PICTURES_AT_ONCE, self.rng
            )
            before, after = (SampleOutputs(x, x) for x in self.adaptation.outputs(len(shown)))
            return build_gallery(encoder, sample, before, after)


def _read_sample(
    encoder: Encoder, part: Source, rng: np.random.Generator
) -> tuple[CachedImages, Rows]:
    extractor = encoder.extractor()
    images = ImageCache(part).decode(extractor.spec)
    extractor.check(part, images.index)
    if len(distinct := distinct_rows(images, rng)) < FEWEST_IMAGES:
        raise TooFewImagesError(
            f"adapt needs at least {FEWEST_IMAGES} different images, and {part.name} has "
            f"{len(distinct)}. Use the model as it is."
        )
    return images, distinct[:MOST_IMAGES]


def _labelled(images: CachedImages, rows: Rows) -> Labelled:
    with silenced():  # Whoever drew the sample has warned of labels that cannot be read.
        labels = labels_if_readable(images.source)
    files = np.asarray(images.index.rows)[rows].tolist()
    known, classes = usable_classes([labels[file] for file in files])
    groups = images.source.groups()
    alone = sum(bool(labels[file]) for file in files) - len(known)
    return Labelled(known, classes, linked([groups[file] for file in files], files)[known], alone)
