"""One training step. Nothing in it waits for the device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.augment.views import Viewer
from neural_harmonics.losses.terms import Terms, evaluate
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.budget import rate_share, view_size
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.optimizers import build_optimizers
from neural_harmonics.training.plan import Plan

_VIEW_STREAM = 1


class Stepper:
    """Takes steps whose randomness is a function of the seed and the step's number."""

    def __init__(self, encoder: Encoder, feed: Feed, plan: Plan) -> None:
        self.encoder, self.feed, self.plan = encoder, feed, plan
        self.optimizers = build_optimizers(
            encoder, plan.optimizer, plan.learning_rate, plan.weight_decay, plan.dtype
        )
        network = torch.compile(encoder, dynamic=False) if plan.compile else encoder
        self._project = partial(network, layer="projector")
        self._viewer = Viewer(plan.augmentation, plan.device)

    def __call__(self, step: int, progress: float) -> Terms:
        plan = self.plan
        views = self.views(step, view_size(progress, plan.image_size, plan.early_scale))
        with plan.autocast():
            outputs = self._project(views.flatten(0, 1))
        terms = evaluate(
            plan.method.loss, outputs.unflatten(0, views.shape[:2]), **plan.method.settings
        )
        terms["loss"].backward()
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = group["initial_lr"] * rate_share(progress)
            optimizer.step()
            optimizer.zero_grad()
        return {name: value.detach() for name, value in terms.items()}

    def views(self, step: int, size: int) -> Tensor:
        rng = np.random.default_rng([self.plan.seed, _VIEW_STREAM, step])
        images = self.encoder._scaling.to_unit(self.feed.batch(step))
        return self._viewer(images, self.plan.views, size, rng)
