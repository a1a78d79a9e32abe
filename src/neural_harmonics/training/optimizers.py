"""AdamW, alone or with Muon on the backbone's weight matrices."""

from collections.abc import Iterable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import nn

from neural_harmonics.models.encoder import Encoder

# Peak learning rate and weight decay.
DEFAULT_SETTINGS = {"muon": (0.06, 0.1), "adamw": (1e-3, 0.05)}
# What AdamW gets of Muon's settings, for the parameters that Muon leaves to it.
_COMPANION_RATE, _COMPANION_DECAY = 0.05, 0.5
_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEPS = 3
_NEWTON_SCHULZ_COEFFICIENTS = [(3.4445, -4.7750, 2.0315)]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update orthogonalised.

    It equals timm's Muon but takes a dtype. timm's always works in bfloat16, which on a CPU
    without that type costs more than the rest of the step.
    """

    def __init__(
        self, matrices: Iterable[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                momentum = state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
                update = zeropower_via_newtonschulz(
                    weight.grad.lerp(momentum, _MOMENTUM).flatten(1),
                    _NEWTON_SCHULZ_STEPS,
                    _NEWTON_SCHULZ_COEFFICIENTS,
                    dtype=self.dtype,
                )
                rate = group["lr"] * max(1, update.shape[0] / update.shape[1]) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-rate)


def build_optimizers(
    encoder: Encoder, name: str, rate: float, decay: float, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """Each group's `initial_lr` holds its peak rate."""
    optimizers: list[torch.optim.Optimizer] = []
    matrices = {p: None for p in encoder.backbone.parameters() if name == "muon" and _is_matrix(p)}
    if matrices:
        optimizers.append(Muon(list(matrices), rate, decay, dtype))
    if name == "muon":
        rate, decay = rate * _COMPANION_RATE, decay * _COMPANION_DECAY
    rest = [p for p in encoder.parameters() if p.requires_grad and p not in matrices]
    groups = [
        {"params": [p for p in rest if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in rest if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizers.append(torch.optim.AdamW(groups, lr=rate, fused=True))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["initial_lr"] = group["lr"]
    return optimizers


def _is_matrix(parameter: nn.Parameter) -> bool:
    """Not a bias, a position embedding or a depthwise filter."""
    return parameter.requires_grad and parameter.ndim >= 2 and min(parameter.shape[:2]) > 1
