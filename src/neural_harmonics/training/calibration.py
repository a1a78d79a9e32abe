"""Fitting the parts of an encoder that are measured from the data and not learned."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from neural_harmonics.augment.views import Viewer
from neural_harmonics.console import say
from neural_harmonics.models.compact import WhiteningStem
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.levelling import Moments, level
from neural_harmonics.models.swift import SwiftNet
from neural_harmonics.spectral.ritz import Harmonics
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.plan import Plan

_BATCHES = 8
_HARMONICS_STREAM, _LEVELLING_STREAM = 3, 5
_FEWEST_PAIRS, _MOST_PAIRS = 384, 16_384
# Of the views that training saw, as many as this share are made again to order the harmonics.
_SHARE_FOR_HARMONICS = 0.015
_STEPS_WORTH_LEVELLING = 20
# Levelling reads a batch for every so many steps of training, within these limits.
_STEPS_PER_BATCH_TO_LEVEL, _FEWEST_TO_LEVEL, _MOST_TO_LEVEL = 10, 24, 512
# That takes these seconds and this share of a run's time, and a further share for each map.
_LEVELLING_SECONDS, _LEVELLING_SHARE, _SHARE_PER_MAP = 2, 0.05, 0.01


def fit_whitening(encoder: Encoder, batches: list[Tensor]) -> None:
    for module in encoder.backbone.modules():
        if isinstance(module, WhiteningStem):
            module.fit(encoder._scaling.standardise(torch.cat(batches)))


@torch.no_grad()
def fit_batch_norm(encoder: Encoder, batches: list[Tensor], spares_backbone: bool) -> None:
    """Measure BatchNorm's statistics on whole images, since those are what gets embedded."""
    if spares_backbone:
        update_bn([encoder.eval()(batch) for batch in batches], encoder.projector)
    else:
        update_bn(batches, _Projecting(encoder))


@torch.no_grad()
def fit_levelling(encoder: Encoder, feed: Feed, plan: Plan, steps: int) -> None:
    """The features change, and the projector's outputs do not."""
    if not (network := _to_level(encoder.eval())) or steps < _STEPS_WORTH_LEVELLING:
        return
    viewer, moments = Viewer(plan.augmentation, plan.device), Moments()
    rng = np.random.default_rng([plan.seed, _LEVELLING_STREAM])
    batches = np.clip(steps // _STEPS_PER_BATCH_TO_LEVEL, _FEWEST_TO_LEVEL, _MOST_TO_LEVEL)
    for step in range(batches):
        images = encoder._scaling.to_unit(feed.whole_batch(step))
        pair = whole_images(encoder, images), viewer(images, 1, plan.image_size, rng)[0]
        with plan.autocast():
            summaries = network.summarise(encoder._standardise(torch.cat(pair)))
        moments.add(*summaries.float().chunk(2))
    weight = cast(nn.Linear, encoder.projector[0]).weight
    shape = summaries.shape[1], weight.shape[1]
    before = torch.eye(*shape) if network.levelling is None else network.levelling.cpu()
    matrix, read = level(moments, shape[1], before @ weight.T.cpu())
    network.levelling = matrix.to(plan.device)
    weight.copy_(read.T)
    say(f"Levelled the features, from {moments.count:,} views.")


def levelling_seconds(encoder: Encoder, plan: Plan) -> float:
    """What a timed run sets aside for `fit_levelling`."""
    if plan.budget.unit != "minutes" or not (network := _to_level(encoder)):
        return 0.0
    share = _LEVELLING_SHARE + _SHARE_PER_MAP * network.summarised
    return share * 60 * plan.budget.amount + _LEVELLING_SECONDS


@torch.no_grad()
def fit_harmonics(encoder: Encoder, feed: Feed, plan: Plan, steps: int) -> None:
    """Order the projector's outputs on fresh pairs of views, and measure them on others."""
    affordable = _SHARE_FOR_HARMONICS * steps * plan.views * plan.batch_size / 2
    wanted = min(max(affordable, _FEWEST_PAIRS), _MOST_PAIRS, 8 * len(feed.pixels))
    viewer = Viewer(plan.augmentation, plan.device)
    rng, parts = np.random.default_rng([plan.seed, _HARMONICS_STREAM]), []
    for step in range(int(np.ceil(wanted / plan.batch_size))):
        views = viewer(encoder._scaling.to_unit(feed.whole_batch(step)), 2, plan.image_size, rng)
        parts.append(encoder.eval()(views.flatten(0, 1), "projector").unflatten(0, (2, -1)).cpu())
    pairs = torch.cat(parts, 1).numpy()
    encoder._harmonics = Harmonics.fit(*np.split(pairs, [3 * pairs.shape[1] // 4], axis=1))


def first_batches(encoder: Encoder, feed: Feed, most: int = _BATCHES) -> list[Tensor]:
    steps = range(min(most, feed.steps_per_epoch))
    return [
        whole_images(encoder, encoder._scaling.to_unit(feed.whole_batch(step))) for step in steps
    ]


def whole_images(encoder: Encoder, images: Tensor) -> Tensor:
    size = encoder._preprocessing.size
    return functional.interpolate(images, size, mode="bilinear", antialias=True)


def _to_level(encoder: Encoder) -> SwiftNet | None:
    """With no projector the features are what the loss saw, and must stay so."""
    network = encoder.backbone
    return network if isinstance(network, SwiftNet) and encoder.projector else None


class _Projecting(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images, "projector")
