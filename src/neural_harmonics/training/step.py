"""One training step. Nothing in it waits for the device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.augment.parameters import ViewParameters, draw
from neural_harmonics.augment.views import make_views
from neural_harmonics.losses.terms import Terms, evaluate
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.budget import rate_share, view_size
from neural_harmonics.training.feed import Feed, send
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
        self._noise_source = torch.Generator(plan.device)

    def __call__(self, step: int, progress: float) -> Terms:
        plan = self.plan
        views = self.views(step, view_size(progress, plan.image_size, plan.early_scale))
        with torch.autocast(plan.device.type, torch.bfloat16, enabled=plan.dtype == torch.bfloat16):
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
        plan = self.plan
        rng = np.random.default_rng([plan.seed, _VIEW_STREAM, step])
        drawn = send(draw(plan.augmentation, plan.views, plan.batch_size, rng), plan.device)
        noise_seed, dropout_seed = rng.integers(2**63, size=2).tolist()
        self._noise_source.manual_seed(noise_seed)
        seed_torch(dropout_seed, plan.device)
        images = self.encoder._scale(self.feed.batch(step))
        return make_views(
            images, ViewParameters(*drawn), plan.augmentation, size, self._noise_source
        )


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the global generators that initialisation and dropout use, and no other GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
