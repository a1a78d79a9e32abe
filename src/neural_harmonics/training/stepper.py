"""One step of training, from a batch of images to changed weights."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.hardware import seed_torch, to_device
from neural_harmonics.losses.terms import Terms
from neural_harmonics.methods.distillation import distilling
from neural_harmonics.methods.orientation import SMALLEST_CROP, WAYS, orienting
from neural_harmonics.models.backbones.blocks import parameters_before
from neural_harmonics.training.calibration import freeze_batch_norm
from neural_harmonics.training.schedule import LearningRateSchedule, view_size
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.teacher import Targets
from neural_harmonics.training.update import Update

_VIEW_STREAM = 1


class Stepper:
    """A step's randomness depends on the seed and its number, so no random state is stored."""

    def __init__(self, setup: Setup, targets: Targets | None = None) -> None:
        """Give the method its encoder, and build the optimizers round both."""
        self.setup, self.targets, self.method = setup, targets, setup.method
        config, encoder = setup.config, setup.encoder.train()
        if targets and (weight := config.teacher_weight):
            self.method = distilling(self.method, targets.features.shape[1], weight)
            setup.loader.favoured = targets.rows
        if config.orientation:
            self.method = orienting(self.method, config.orientation)
            usual = resolve_augmentation(config.augment)
            gentler = replace(usual, crop_area=max(usual.crop_area, SMALLEST_CROP))
            self._make_upright = ViewMaker(gentler, setup.device, setup.distributed)
        if config.batch_norm == "frozen":
            freeze_batch_norm(encoder.backbone)
        if isinstance(config.last_blocks, int):
            for parameter in parameters_before(encoder.backbone, config.last_blocks):
                parameter.requires_grad_(False)
        seed_torch(config.seed + 1, setup.device)
        self.method.setup(encoder)
        self.method.to(setup.device)

        self.schedule = LearningRateSchedule.choose(
            config.schedule, config.budget, setup.loader.steps_per_epoch, bool(config.init)
        )
        self.update = Update(self.method, config, self.schedule, setup.distributed)
        self.update.warm_up(partial(self.views, 0))
        if checkpoint := setup.request.checkpoint:
            self.update.optimizers.load_state_dict(checkpoint.optimizers)
            self.method.load_own_state(checkpoint.method)

    def train_step(self, step: int, progress: float) -> Terms:
        """Take one step and return its loss terms, without waiting for the device."""
        terms = self.update(self.views(step, progress), progress)
        with torch.no_grad():
            self.method.after_step(progress)
        return terms

    def views(self, step: int, progress: float) -> list[Tensor]:
        """Return each group of views, then what a teacher's term needs, then the orientation's."""
        setup, config = self.setup, self.setup.config
        rng = np.random.default_rng([config.seed, _VIEW_STREAM, step])
        images = setup.encoder.to_unit(setup.loader.batch(step))
        late_scale = setup.encoder.backbone_config.traits.late_scale
        size = view_size(progress, config.image_size, config.early_scale, late_scale)
        groups = self.method.view_sizes(config.views, size)
        inputs = [setup.make_views(images, views, side, rng) for views, side in groups]
        if self.targets:
            inputs.append(to_device(self.targets[setup.loader.rows(step)], setup.device))
        if config.orientation:
            side = view_size(0, config.image_size, config.early_scale)
            ways = torch.from_numpy((setup.loader.rows(step) + step) % WAYS)
            inputs += [self._make_upright(images, 1, side, rng)[0], to_device(ways, setup.device)]
        return inputs
