"""Skipping a step that is not finite, without waiting for the device to say so."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Guard:
    """Keeps a copy of the weights and buffers, and puts it back after a bad step.

    The optimizer is shown zero gradients then, so its moments stay finite.
    """

    def __init__(self, network: nn.Module) -> None:
        self._parameters = list(network.parameters())
        self._tensors = list(network.state_dict().values())
        self._copies = [tensor.clone() for tensor in self._tensors]

    def remember(self) -> None:
        torch._foreach_copy_(self._copies, self._tensors)

    @torch.no_grad()
    def update(self, loss: Tensor, change_weights: Callable[[], None]) -> Tensor:
        """Return whether the step was skipped. Every process has the same loss and gradients."""
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        is_bad = ~(loss + nn.utils.get_total_norm(gradients)).isfinite()
        for gradient in gradients:
            gradient.masked_fill_(is_bad, 0)
        change_weights()
        self.undo(is_bad)
        return is_bad

    def undo(self, is_wanted: Tensor) -> None:
        for tensor, before in zip(self._tensors, self._copies, strict=True):
            torch.where(is_wanted, before, tensor, out=tensor)
