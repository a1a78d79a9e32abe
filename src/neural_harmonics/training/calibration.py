"""Fitting the parts of an encoder that are measured from the data, and not learned by gradients."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from neural_harmonics.augment.presets import MILD, Augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.selection import NO_LABELS
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.logs import logger, timed
from neural_harmonics.methods.base import project
from neural_harmonics.models.adaptation import (
    FEWEST_IMAGES,
    MOST_IMAGES,
    Adaptation,
    distinct_rows,
)
from neural_harmonics.models.backbones.base import FittedBackbone, Levellable
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.levelling import Moments, solve_levelling
from neural_harmonics.models.summaries import Summaries
from neural_harmonics.spectral.ritz import Harmonics
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.failures import DivergedError
from neural_harmonics.training.loader import LARGEST_ALONE, BatchLoader
from neural_harmonics.training.schedule import view_size
from neural_harmonics.training.teacher import Targets
from neural_harmonics.training.timetable import Timetable

_BATCHES, _VIEWS_TO_START = 8, 256
_HARMONICS_STREAM, _LEVELLING_STREAM, _START_STREAM = 3, 5, 8
_FEWEST_PAIRS, _MOST_PAIRS = 384, 16_384
# Of the views that training saw, as many as this share are made again to order the harmonics.
_SHARE_FOR_HARMONICS = 0.015
_STEPS_WORTH_LEVELLING, _LEAST_CROP_TO_LEVEL = 20, 0.1
# Levelling reads a batch for every so many steps of training, within these limits.
_STEPS_PER_BATCH_TO_LEVEL, _FEWEST_TO_LEVEL, _MOST_TO_LEVEL = 10, 24, 512
# A published transformer is levelled on this share of the views that training saw.
_SHARE_TO_ADAPT, _FEWEST_TO_ADAPT = 0.1, 256

# The most that each stage takes of a budget in minutes.
_TIME_FOR_BATCH_NORM, _TIME_FOR_HARMONICS, _TIME_TO_LEVEL, _TIME_TO_ADAPT = 0.01, 0.01, 0.05, 0.1
# In a timed run, levelling plans this many images for each summary, and reads more if it can.
_IMAGES_PER_SUMMARY = 6
# The seconds that each solve takes where `Speed.slowness` is 1. The figure for levelling is for
# 1,000 summaries, and grows as the cube of their number.
_SOLVING_HARMONICS, _SOLVING_LEVELLING, _SOLVING_ADAPTATION = 0.3, 0.25, 8


@dataclass(frozen=True)
class Calibrator:
    """Fits the encoder in place, and reads the same images on any number of processes."""

    encoder: Encoder
    images: CachedImages
    loader: BatchLoader
    make_views: ViewMaker
    config: ResolvedConfig
    timetable: Timetable

    def whole_images(self, most: int = _BATCHES) -> list[Tensor]:
        """Return the first few batches of images, without augmentation."""
        affordable = self.timetable.images(_TIME_FOR_BATCH_NORM) / self.config.batch_size
        steps = range(math.ceil(min(most, self.loader.steps_per_epoch, affordable)))
        return [self.encoder.resize(self._batch(step)) for step in steps]

    @timed("Calibration")
    @torch.no_grad()
    def calibrate(self) -> None:
        """Fit the first weights and BatchNorm to the images. Trained weights keep their own."""
        batches, is_trained = self.whole_images(), self.config.init is not None
        if isinstance(backbone := self.encoder.backbone, FittedBackbone) and not is_trained:
            views = self.encoder.standardise(self._first_views(len(batches)))
            backbone.fit(self.encoder.scaling.standardise(torch.cat(batches)), views)
        fit_batch_norm(self.encoder, batches, is_trained or self.config.batch_norm == "frozen")

    def _first_views(self, batches: int) -> Tensor:
        config, rng = self.config, np.random.default_rng([self.config.seed, _START_STREAM])
        images = torch.cat([self._batch(step) for step in range(batches)])[:_VIEWS_TO_START]
        size = view_size(0, config.image_size, config.early_scale)
        return self.make_views(images, 1, size, rng)[0]

    @timed("Levelling")
    @torch.no_grad()
    def level(self, steps: int, targets: Targets | None = None) -> None:
        """Solve for the backbone's last layer. The projector is made to read that instead."""
        if steps < _STEPS_WORTH_LEVELLING:
            return
        rng = np.random.default_rng([self.config.seed, _LEVELLING_STREAM])
        if backbone := self._levellable:
            self._level_own(backbone, steps, targets, rng)
        elif self._adapts:
            self._adapt(steps, rng)

    def _level_own(
        self, backbone: Levellable, steps: int, targets: Targets | None, rng: np.random.Generator
    ) -> None:
        encoder, config, moments = self.encoder.eval(), self.config, Moments()
        make_views = self._with_smaller_crops()
        for step in self._batches_to_level(steps):
            images, taught = self._taught(step, targets) if targets else (self._batch(step), None)
            pair = encoder.resize(images), make_views(images, 1, config.image_size, rng)[0]
            with config.autocast():
                summaries = backbone.summarise(encoder.standardise(torch.cat(pair)))
            of_images, of_views = summaries.float().chunk(2)
            moments.add(of_images, of_views, taught)
        weight = cast(nn.Linear, encoder.projector[0]).weight
        shape = summaries.shape[1], encoder.num_features
        before = torch.eye(*shape) if backbone.levelling is None else backbone.levelling.cpu()
        read = before @ weight.T.cpu()
        matrix, read = solve_levelling(moments, encoder.num_features, read, keeps_read=False)
        backbone.levelling = matrix.to(encoder.device)
        weight.copy_(read.T)
        logger.info(f"Levelled the features, from {moments.count:,} views.")

    def _with_smaller_crops(self) -> ViewMaker:
        """The network has learned to ignore its own views, so harder ones show more roughness."""
        strength = self.make_views.augmentation
        if not isinstance(strength, Augmentation) or strength.crop_area == 1:
            return self.make_views
        area = min(strength.crop_area, max(strength.crop_area / 2, _LEAST_CROP_TO_LEVEL))
        return ViewMaker(replace(strength, crop_area=area), self.encoder.device)

    def _batches_to_level(self, steps: int) -> Iterator[int]:
        """In a timed run the batches fill the time that is left, in case the plan was wrong."""
        if not self.config.minutes:
            wanted = steps // _STEPS_PER_BATCH_TO_LEVEL
            yield from range(np.clip(wanted, _FEWEST_TO_LEVEL, _MOST_TO_LEVEL))
            return
        images, solving = self._levelling_plan
        planned = math.ceil(images / self.config.batch_size)
        one_more = 2 * self.config.batch_size * self.timetable.image_seconds
        for step in range(2 * planned):
            yield step
            needed = one_more + solving + self._harmonics_seconds
            if self.timetable.seconds_to_report() < needed and step >= planned / 2:
                return

    def _adapt(self, steps: int, rng: np.random.Generator) -> None:
        """Level a published transformer as `adapt` would, except that no label is used."""
        encoder, config = self.encoder, self.config
        affordable = _SHARE_TO_ADAPT * steps * config.views * config.batch_size / 2
        count = int(min(max(affordable, _FEWEST_TO_ADAPT), self._most_to_adapt))
        rows = distinct_rows(self.images, rng)[:count]
        kinds = {
            name: ViewMaker(augmentation, encoder.device) for name, augmentation in MILD.items()
        }
        if len(rows) < FEWEST_IMAGES:
            return
        summaries = Summaries.compute(
            encoder.with_arithmetic(precision=config.precision, library="torch"),
            self.images,
            rows,
            kinds,
            rng,
        )
        adaptation = Adaptation.solve(encoder, summaries, NO_LABELS, config.seed)
        if adaptation.choice:
            adaptation.apply(encoder)
            logger.info(f"Levelled the features, from {len(rows):,} views.")
        else:
            logger.info("No levelling was shown to help, so the features are as trained.")

    def closing_seconds(self) -> float:
        """Return the seconds that a timed run sets aside for `level` and `order_harmonics`."""
        if not self.config.minutes:
            return 0
        if self._levellable:
            images, solving = self._levelling_plan
        elif self._adapts and self._may_level():
            images, solving = self._most_to_adapt, _SOLVING_ADAPTATION * self.timetable.slowness
        else:
            images, solving = 0, 0
        return 2 * images * self.timetable.image_seconds + solving + self._harmonics_seconds

    def _may_level(self) -> bool:
        """Say whether enough steps may fit in the budget. Each costs at least a forward pass."""
        views = self.config.views * self.config.batch_size
        return self.timetable.images(1) >= _STEPS_WORTH_LEVELLING * views

    @cached_property
    @torch.no_grad()
    def _levelling_plan(self) -> tuple[float, float]:
        """Return how many images to read, and the seconds that solving will take."""
        encoder, backbone = self.encoder.eval(), cast(Levellable, self.encoder.backbone)
        width = backbone.summarise(encoder.standardise(encoder.resize(self._batch(0)[:1]))).shape[1]
        images = min(_IMAGES_PER_SUMMARY * width, self.timetable.images(_TIME_TO_LEVEL) / 2)
        return images, _SOLVING_LEVELLING * (width / 1000) ** 3 * self.timetable.slowness

    @property
    def _most_to_adapt(self) -> float:
        return min(MOST_IMAGES, self.timetable.images(_TIME_TO_ADAPT) / 2)

    @property
    def _most_pairs(self) -> float:
        timed = max(self.timetable.images(_TIME_FOR_HARMONICS) / 2, self.config.batch_size)
        return min(_MOST_PAIRS, 8 * len(self.loader.pixels), timed)

    @property
    def _harmonics_seconds(self) -> float:
        embedding = 2 * self._most_pairs * self.timetable.image_seconds
        return embedding + _SOLVING_HARMONICS * self.timetable.slowness

    @timed("Ordering the harmonics")
    @torch.no_grad()
    def order_harmonics(self, steps: int) -> None:
        """Order the projector's outputs on fresh pairs of views, and measure them on others."""
        encoder, config = self.encoder.eval(), self.config
        affordable = _SHARE_FOR_HARMONICS * steps * config.views * config.batch_size / 2
        wanted = min(max(affordable, _FEWEST_PAIRS), self._most_pairs)
        rng, parts = np.random.default_rng([config.seed, _HARMONICS_STREAM]), []
        for step in range(math.ceil(wanted / config.batch_size)):
            views = self.make_views(self._batch(step), 2, config.image_size, rng)
            parts.append(project(encoder, [views]).cpu())
        pairs = torch.cat(parts, 1).numpy()
        encoder.harmonics = Harmonics.fit(*np.split(pairs, [3 * pairs.shape[1] // 4], axis=1))

    @torch.no_grad()
    def require_finite_outputs(self, steps: int) -> None:
        images = self.whole_images(1)[0][:8]
        if not self.encoder.eval()(images, "projector").isfinite().all():
            raise DivergedError(f"the outputs are not finite after step {steps:,}.")

    def _batch(self, step: int) -> Tensor:
        return self.encoder.to_unit(self.loader.whole_batch(step))

    def _taught(self, step: int, targets: Targets) -> tuple[Tensor, Tensor]:
        """Return a batch of the images that the teacher saw, and its features of them."""
        size = min(self.config.batch_size, LARGEST_ALONE)
        rows = targets.rows.take(np.arange(size) + step * size, mode="wrap")
        return self.encoder.to_unit(self.loader.read(rows)), targets[rows]

    @property
    def _adapts(self) -> bool:
        encoder, is_partly_trained = self.encoder, isinstance(self.config.last_blocks, int)
        may_be_wrapped = encoder.backbone_config.traits.may_be_wrapped
        return is_partly_trained and may_be_wrapped and bool(encoder.projector)

    @property
    def _levellable(self) -> Levellable | None:
        """Return the backbone if it may be levelled. Features that the loss saw must not change."""
        backbone = self.encoder.backbone
        return backbone if isinstance(backbone, Levellable) and self.encoder.projector else None


@torch.no_grad()
def fit_batch_norm(encoder: Encoder, batches: list[Tensor], keeps_backbone: bool) -> None:
    """Measure BatchNorm's statistics on whole images, since those are what gets embedded."""
    if keeps_backbone:
        update_bn([encoder.eval()(batch) for batch in batches], encoder.projector)
    else:
        update_bn(batches, _Projecting(encoder))


def freeze_batch_norm(network: nn.Module) -> None:
    """Make BatchNorm keep its statistics while the rest of the network trains."""
    for module in network.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.eval()


class _Projecting(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images, "projector")
