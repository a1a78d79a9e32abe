"""Trying an encoder that pools each image's rarest patches, where the usual one does poorly."""

from typing import NamedTuple, Self

import numpy as np
import torch

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.bank import directions
from neural_harmonics.classify.learners import Learner
from neural_harmonics.classify.splits import Labels
from neural_harmonics.classify.task import Task
from neural_harmonics.classify.validation import Validated
from neural_harmonics.data.dataset import draw
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.features.features import Features
from neural_harmonics.logs import silenced, timed
from neural_harmonics.metrics.intervals import standard_error
from neural_harmonics.models.backbones.base import NoPatchesError
from neural_harmonics.models.backbones.rare import RareNet
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.pipeline.flagging import measure

# Fewer labels cannot show a gain of a few points, and more would take long to embed again.
_FEWEST_LABELS, _MOST_LABELS = 50, 500
_POOR_ACCURACY = 0.8
_IMAGES_IN_BANK, _PATCHES_IN_BANK = 32, 1024


class RarePooling(NamedTuple):
    """The other encoder, and the labelled images' features by it.

    Attributes:
        scores: For each label, whether the folds without it would choose this encoder.
    """

    encoder: Encoder
    features: Features
    is_chosen: bool
    scores: Mask

    @classmethod
    def tried(
        cls, encoder: Encoder, own: Features, task: Task, pooled: Floats, seed: int
    ) -> Self | None:
        """`pooled` has the usual features of the labelled images, and then of the others."""
        if task.target.kind != "classes" or not _FEWEST_LABELS <= task.count <= _MOST_LABELS:
            return None
        answers, groups = task.labels[: task.count], task.groups[: task.count]

        def validated(table: Floats) -> Validated:
            return Validated.of(Learner(table, task.target, answers, groups, seed), True)

        if (folds := (usual := validated(pooled)).folds) is None:
            return None
        hits = task.target.measure(usual.outputs, answers)
        if hits.mean() >= _POOR_ACCURACY or not (rare := _pooling_rare(encoder, own, seed)):
            return None
        with silenced(), timed("Pooling rare patches"):
            found = (extractor := rare.extractor()).extract(
                own.source, thumbnails=extractor.thumbnails
            )
        leads = task.target.measure(validated(found.values).outputs, answers) - hits
        without = [_is_clear(leads[folds != i], groups[folds != i]) for i in range(folds.max() + 1)]
        return cls(rare, found, _is_clear(leads, groups), np.array(without)[folds])


def _is_clear(leads: Matrix, groups: Labels) -> bool:
    return bool(leads.mean() > standard_error(leads, groups))


def _pooling_rare(encoder: Encoder, own: Features, seed: int) -> Encoder | None:
    """The bank is a random sample of patches, so no label has a say in it."""
    encoder = encoder.without_economies().giving("blended patches")
    try:
        width = encoder.patch_shape()[1]
    except NoPatchesError:
        return None
    with silenced():
        rows = np.unique(own.index.rows)
        some = rows[draw([own.source.ids[row] for row in rows], _IMAGES_IN_BANK, seed)]
        grids = measure(encoder.extractor(), Subset.of_rows(own.source, some), directions).values
    bank = np.random.default_rng(seed).permutation(grids.reshape(-1, width))[:_PATCHES_IN_BANK]
    network = RareNet(encoder.patches(), torch.from_numpy(bank)).eval()
    rare = encoder.with_backbone(network, network.backbone_config(), encoder.num_features + width)
    rare.origin = encoder.origin if encoder.adaptation else encoder.name
    return rare
