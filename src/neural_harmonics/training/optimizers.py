"""LARS, or AdamW alone or with Muon on the weight matrices."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from timm.optim.lars import Lars
from timm.optim.muon import zeropower_via_newtonschulz
from torch import Tensor, nn

from neural_harmonics.methods.base import Method
from neural_harmonics.models.storage import cpu_copies
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.schedule import LearningRateSchedule

# AdamW's share of Muon's weight decay, for the parameters that Muon leaves to it.
_COMPANION_DECAY = 0.5
# On pretrained weights the run's rate is the backbone's, and far too gentle for a new projector.
_NEW_HEAD_RATES = {"adamw": 3e-3, "muon": 3e-3, "lars": 0.3}
_LARS_TRUST, _LARS_MOMENTUM = 0.02, 0.9
_NEWTON_SCHULZ_STEPS = 3
_NEWTON_SCHULZ_COEFFICIENTS = [(3.4445, -4.7750, 2.0315)]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update orthogonalised.

    It equals timm's Muon but takes a dtype. timm's always works in bfloat16, which on a CPU
    without that type costs more than the rest of the step.
    """

    def __init__(
        self,
        matrices: Iterable[Any],
        lr: float,
        weight_decay: float,
        momentum: float,
        dtype: torch.dtype,
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.momentum, self.dtype = momentum, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - self.momentum)
                update = zeropower_via_newtonschulz(
                    weight.grad.lerp(momentum, self.momentum).flatten(1),
                    _NEWTON_SCHULZ_STEPS,
                    _NEWTON_SCHULZ_COEFFICIENTS,
                    dtype=self.dtype,
                )
                rate = group["lr"] * max(1, update.shape[0] / update.shape[1]) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(rate * update.reshape(weight.shape).to(weight.dtype))


class Optimizers:
    """All of a run's optimizers, on its schedule."""

    def __init__(
        self,
        method: Method,
        config: ResolvedConfig,
        schedule: LearningRateSchedule,
        capturable: bool,
    ) -> None:
        """`capturable` says that the step will be recorded as a CUDA graph."""
        self._optimizers = _build(method, config, capturable)
        self._schedule, self._capturable = schedule, capturable
        self._groups = [group for each in self._optimizers for group in each.param_groups]
        self._peak_rates = [group["lr"] for group in self._groups]
        # A recorded step would keep a number's first value for ever.
        for group in self._groups if capturable else ():
            group["lr"] = torch.zeros((), device=method.encoder.device)
        self._names: dict[Tensor, str] = {p: name for name, p in method.named_parameters()}

    def set_rates(self, progress: float) -> None:
        for group, peak in zip(self._groups, self._peak_rates, strict=True):
            rate = self._schedule.rate(peak, progress, group["is_backbone"])
            group["lr"] = group["lr"].fill_(rate) if self._capturable else rate

    def step(self) -> None:
        for optimizer in self._optimizers:
            optimizer.step()
            optimizer.zero_grad()

    def state_dict(self) -> dict[str, Tensor]:
        """Each tensor is named for its parameter, and then for its part in the optimizer."""
        return cpu_copies(
            {
                f"{self._names[parameter]}.{key}": tensor
                for optimizer in self._optimizers
                for parameter, state in optimizer.state.items()
                for key, tensor in state.items()
            }
        )

    def load_state_dict(self, tensors: Mapping[str, Tensor]) -> None:
        owners = {
            self._names[parameter]: (optimizer, parameter)
            for optimizer in self._optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        }
        for label, tensor in tensors.items():
            name, _, key = label.rpartition(".")
            optimizer, parameter = owners[name]
            # Fused kernels need a moment to lie in memory as its parameter does.
            like = parameter if tensor.shape == parameter.shape else tensor
            place = torch.empty_like(like, dtype=tensor.dtype, device=parameter.device)
            optimizer.state[parameter][key] = place.copy_(tensor)


def _build(method: Method, config: ResolvedConfig, capturable: bool) -> list[torch.optim.Optimizer]:
    rate, decay = config.learning_rate, config.weight_decay
    optimizers: list[torch.optim.Optimizer] = []
    backbone = [p for p in method.encoder.backbone.parameters() if p.requires_grad]
    head = [
        parameter
        for name, parameter in method.named_parameters()
        if parameter.requires_grad and not name.startswith("encoder.backbone.")
    ]
    if config.optimizer == "muon":
        muon, taken = method.encoder.backbone_config.traits.muon, set[Tensor]()
        projector = method.encoder.projector.parameters()
        parts = {True: backbone, False: projector if config.projector_optimizer == "muon" else []}
        matrices = []
        for is_backbone, parameters in parts.items():
            if chosen := [p for p in parameters if _is_matrix(p)]:
                matrices.append({"params": chosen, "is_backbone": is_backbone})
                taken.update(chosen)
        if matrices:
            optimizers.append(Muon(matrices, rate, decay, muon.momentum, config.dtype))
        backbone, head = ([p for p in part if p not in taken] for part in (backbone, head))
        rate, decay = rate * muon.companion_share, decay * _COMPANION_DECAY
    head_rate = _NEW_HEAD_RATES[config.optimizer] if config.init else rate
    groups = [
        *_by_decay(backbone, decay, rate, config.norm_rate, is_backbone=True),
        *_by_decay(head, decay, head_rate, config.norm_rate, is_backbone=False),
    ]
    if config.optimizer == "lars":
        # It adapts only the groups that decay, which leaves biases and norms to plain SGD.
        return [Lars(groups, momentum=_LARS_MOMENTUM, trust_coeff=_LARS_TRUST, trust_clip=True)]
    return [*optimizers, torch.optim.AdamW(groups, fused=True, capturable=capturable)]


def _by_decay(
    parameters: list[nn.Parameter], decay: float, rate: float, norm_rate: float, is_backbone: bool
) -> list[dict[str, object]]:
    """Divide the parameters into two groups, since biases and norms must not decay."""
    weights, norms = [p for p in parameters if p.ndim > 1], [p for p in parameters if p.ndim <= 1]
    return [
        {"params": weights, "weight_decay": decay, "lr": rate, "is_backbone": is_backbone},
        {"params": norms, "weight_decay": 0.0, "lr": norm_rate * rate, "is_backbone": is_backbone},
    ]


def _is_matrix(parameter: nn.Parameter) -> bool:
    """Biases, position embeddings and depthwise filters do not count as matrices."""
    return parameter.ndim >= 2 and min(parameter.shape[:2]) > 1
