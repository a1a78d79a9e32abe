"""One training step. Nothing in it waits for the device."""

import numpy as np
import torch
from torch import Tensor

from neural_harmonics.augment.views import Viewer
from neural_harmonics.losses.terms import Terms
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.hugging_face import TRANSFORMERS
from neural_harmonics.models.storage import storable
from neural_harmonics.options import CUSTOM
from neural_harmonics.training.budget import view_size
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.guard import Guard
from neural_harmonics.training.network import Network
from neural_harmonics.training.optimizers import Optimizers
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.replay import Replay
from neural_harmonics.training.replica import replicate

_VIEW_STREAM = 1


class Stepper:
    """Takes steps whose randomness is a function of the seed and the step's number."""

    def __init__(self, encoder: Encoder, feed: Feed, plan: Plan) -> None:
        self.encoder, self.feed, self.plan = encoder, feed, plan
        self.network = Network(encoder, plan)
        self._optimizers, self._guard = Optimizers(self.network, plan), Guard(self.network)
        is_unfamiliar = encoder._blueprint["kind"] in (CUSTOM, TRANSFORMERS)
        replica = replicate(self.network, plan.team, plan.device, is_unfamiliar)
        self._project = torch.compile(replica, dynamic=False) if plan.compile else replica
        self._viewer = Viewer(plan.augmentation, plan.device, plan.team)
        self._step = Replay(self._learn, plan.device) if plan.is_replayed else self._learn
        if plan.team.size > 1:
            self._rehearse()

    def __call__(self, step: int, progress: float) -> Terms:
        """The loss of a step that was skipped is NaN."""
        self._optimizers.set_rates(progress)
        size = view_size(progress, self.plan.image_size, self.plan.early_scale)
        return self._step(self.views(step, size))

    def _learn(self, views: Tensor) -> Terms:
        self._guard.remember()
        terms = self.backpropagate(views)
        is_skipped = self._guard.update(terms["loss"], self._optimizers.step)
        return {**terms, "loss": terms["loss"].masked_fill(is_skipped, torch.nan)}

    def backpropagate(self, views: Tensor) -> Terms:
        """Give each parameter its gradient of the loss on the whole batch."""
        plan = self.plan
        with plan.autocast():
            outputs = self._project(views.flatten(0, 1)).unflatten(0, views.shape[:2])
        outputs = plan.team.gather(outputs.float()).transpose(0, 1).flatten(1, 2)
        terms = plan.method.terms(outputs[:, :, 0], outputs[:, :, -1])
        (plan.loss_scale * terms["loss"]).backward()
        return {name: value.detach() for name, value in terms.items()}

    def state(self) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """What a checkpoint needs besides the encoder: the arguments of `restore`."""
        return self._optimizers.state(), storable(self.network.predictor.state_dict())

    def restore(self, optimizers: dict[str, Tensor], predictor: dict[str, Tensor]) -> None:
        self._optimizers.restore(optimizers)
        if predictor:
            self.network.predictor.load_state_dict(predictor)

    def _rehearse(self) -> None:
        """DDP regroups its sums after one pass, so a resumed first step would round otherwise."""
        self._guard.remember()
        size = view_size(0.0, self.plan.image_size, self.plan.early_scale)
        self.backpropagate(self.views(0, size))
        self.network.zero_grad()
        self._guard.undo(torch.tensor(True, device=self.plan.device))

    def views(self, step: int, size: int) -> Tensor:
        rng = np.random.default_rng([self.plan.seed, _VIEW_STREAM, step])
        images = self.encoder._scaling.to_unit(self.feed.batch(step))
        return self._viewer(images, self.plan.views, size, rng)
