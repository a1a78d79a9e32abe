"""One training step. Nothing in it waits for the device."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from neural_harmonics.augment.views import Viewer
from neural_harmonics.losses.terms import Terms, evaluate
from neural_harmonics.models.encoder import Encoder, Projecting
from neural_harmonics.training.budget import view_size
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.guard import Guard
from neural_harmonics.training.optimizers import Optimizers
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.replica import replicate

_VIEW_STREAM = 1


class Stepper:
    """Takes steps whose randomness is a function of the seed and the step's number."""

    def __init__(self, encoder: Encoder, feed: Feed, plan: Plan) -> None:
        self.encoder, self.feed, self.plan = encoder, feed, plan
        self.optimizers = Optimizers(encoder, plan)
        network: nn.Module = Projecting(encoder).train()
        for module in encoder.backbone.modules() if plan.is_frozen else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        network = replicate(network, plan.team, plan.device)
        self._project = torch.compile(network, dynamic=False) if plan.compile else network
        self._viewer = Viewer(plan.augmentation, plan.device, plan.team)
        self._guard = Guard(encoder)

    def __call__(self, step: int, progress: float) -> Terms:
        """The loss of a step that was skipped is NaN."""
        self._guard.remember()
        terms = self.backpropagate(step, progress)
        is_skipped = self._guard.update(terms["loss"], partial(self.optimizers.step, progress))
        return {**terms, "loss": terms["loss"].masked_fill(is_skipped, torch.nan)}

    def backpropagate(self, step: int, progress: float) -> Terms:
        """Give each parameter its gradient of the loss on the whole batch."""
        plan = self.plan
        views = self.views(step, view_size(progress, plan.image_size, plan.early_scale))
        with plan.autocast():
            outputs = self._project(views.flatten(0, 1)).unflatten(0, views.shape[:2])
        outputs = plan.team.gather(outputs.float()).transpose(0, 1).flatten(1, 2)
        terms = evaluate(plan.method.loss, outputs, **plan.method.settings)
        terms["loss"].backward()
        return {name: value.detach() for name, value in terms.items()}

    def views(self, step: int, size: int) -> Tensor:
        rng = np.random.default_rng([self.plan.seed, _VIEW_STREAM, step])
        images = self.encoder._scaling.to_unit(self.feed.batch(step))
        return self._viewer(images, self.plan.views, size, rng)
