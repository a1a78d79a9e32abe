"""From a step's views to changed weights, with all that makes that fast, shared and safe."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor
from torch._dynamo.exc import TorchDynamoException

from neural_harmonics.distributed import Distributed
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.losses.terms import Terms
from neural_harmonics.methods.base import Method
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.cuda_graph import CaptureError, CudaGraphStep
from neural_harmonics.training.ddp import all_gather_batch, wrap_ddp
from neural_harmonics.training.guard import NonFiniteGuard
from neural_harmonics.training.optimizers import Optimizers
from neural_harmonics.training.schedule import LearningRateSchedule


class Update:
    """Forward pass, loss, backward pass and optimizers, for a method that is set up.

    A call never waits for the device.
    """

    def __init__(
        self,
        method: Method,
        config: ResolvedConfig,
        schedule: LearningRateSchedule,
        distributed: Distributed,
    ) -> None:
        self._method, self._config, self._distributed = method, config, distributed
        device, backbone = method.encoder.device, method.encoder.backbone_config.traits
        # A CUDA graph repeats kernels and no Python. timm's LARS reads its rate on the host.
        uses_graph = (
            device.type == "cuda"
            and config.cuda_graph
            and distributed.world_size == 1
            and backbone.supports_cuda_graph
            and method.supports_cuda_graph
            and config.optimizer != "lars"
        )
        self.optimizers = Optimizers(method, config, schedule, capturable=uses_graph)
        self.replay = CudaGraphStep(self._step, device) if uses_graph else None
        self._guard = NonFiniteGuard(method)
        self._uncompiled = model = wrap_ddp(
            method, distributed, device, backbone.may_skip_parameters
        )
        self._model = torch.compile(model, dynamic=False) if config.compile else model

    def __call__(self, views: list[Tensor], progress: float) -> Terms:
        """A step that is not finite is undone, and its loss is NaN."""
        self.optimizers.set_rates(progress)
        try:
            return (self.replay or self._step)(views)
        except CaptureError as error:
            logger.warning(
                f"The step could not be recorded as a CUDA graph: {_first_line(error)}\n"
                "Training goes on without one, which is slower."
            )
            self.replay = None
            self._method.zero_grad()  # They were allocated, and never computed.
            return self._step(views)

    def _step(self, views: list[Tensor]) -> Terms:
        self._guard.save()
        terms = self.backward(views)
        is_skipped = self._guard.step(terms["loss"], self.optimizers.step)
        return {**terms, "loss": terms["loss"].masked_fill(is_skipped, torch.nan)}

    def backward(self, views: list[Tensor]) -> Terms:
        """Give each parameter its gradient of the loss on the whole batch."""
        with self._config.autocast():
            outputs = self._model(views)
        terms = self._method.loss(
            {name: all_gather_batch(x.float(), self._distributed) for name, x in outputs.items()}
        )
        (self._config.loss_scale * terms["loss"]).backward()
        return {name: value.detach() for name, value in terms.items()}

    def warm_up(self, views_at: Callable[[float], list[Tensor]]) -> None:
        """Compile, and let cuDNN choose its kernels, for the views of a run's start and its end.

        Left until the views grow, that would use up the end of a short run. DDP also regroups its
        sums after one pass, so a resumed first step would round otherwise.
        """
        is_alone, compiles = self._distributed.world_size == 1, self._config.compile
        try:
            if self._method.encoder.device.type == "cuda" or (compiles and is_alone):
                self._pass_without_learning(views_at(1.0))
            if compiles or not is_alone:
                self._pass_without_learning(views_at(0.0))
        except TorchDynamoException as error:
            cause = f"torch.compile failed: {_first_line(error)}"
            if not is_alone:  # The others may be waiting in the middle of their pass.
                raise HarmonicsError(f"{cause}\nPass --compile false.") from error
            logger.warning(f"{cause}\nTraining goes on without it.")
            self._model = self._uncompiled

    def _pass_without_learning(self, views: list[Tensor]) -> None:
        self._guard.save()
        try:
            with self.replay.own_stream() if self.replay else nullcontext():
                self.backward(views)
        finally:
            self._method.zero_grad()
            self._guard.restore(torch.tensor(True, device=self._method.encoder.device))


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
