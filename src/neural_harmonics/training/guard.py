"""Steps that are not finite: skipping one without waiting for the device, and noticing several."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from neural_harmonics.losses.terms import Terms
from neural_harmonics.training.failures import DivergedError

_MOST_SKIPPED_IN_A_ROW = 5


class NonFiniteGuard:
    """Keeps a copy of the weights and buffers, and puts it back after a bad step.

    The optimizer is shown zero gradients then, so its moments stay finite.
    """

    def __init__(self, network: nn.Module) -> None:
        self._parameters = list(network.parameters())
        # A list of one type is copied by one kernel, and a mixed list by one for each tensor.
        self._by_type: dict[torch.dtype, tuple[list[Tensor], list[Tensor]]] = {}
        for tensor in network.state_dict().values():
            tensors, copies = self._by_type.setdefault(tensor.dtype, ([], []))
            tensors.append(tensor)
            copies.append(tensor.clone())

    def save(self) -> None:
        for tensors, copies in self._by_type.values():
            torch._foreach_copy_(copies, tensors)

    @torch.no_grad()
    def step(self, loss: Tensor, optimizer_step: Callable[[], None]) -> Tensor:
        """Return whether the step was skipped. Every process has the same loss and gradients."""
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        is_bad = ~(loss + nn.utils.get_total_norm(gradients)).isfinite()
        for gradient in gradients:
            gradient.masked_fill_(is_bad, 0)
        optimizer_step()
        self.restore(is_bad)
        return is_bad

    def restore(self, condition: Tensor) -> None:
        for tensors, copies in self._by_type.values():
            for tensor, before in zip(tensors, copies, strict=True):
                torch.where(condition, before, tensor, out=tensor)


class TermsBuffer:
    """The loss terms of the steps that are not yet logged. A skipped step's loss is NaN.

    Reading a value waits for the device, so they stay there until they are asked for. Divergence
    is found then.
    """

    def __init__(self, read_earlier: Iterable[dict[str, float]] = ()) -> None:
        self._on_device: list[Terms] = []
        self._read, self._skipped_in_a_row = list(read_earlier), 0

    def append(self, terms: Terms) -> None:
        self._on_device.append(terms)

    def read(self) -> list[dict[str, float]]:
        steps, self._on_device = self._on_device, []
        if not steps:
            return list(self._read)
        rows = torch.stack([torch.stack([*terms.values()]) for terms in steps]).tolist()
        for names, values in zip(steps, rows, strict=True):
            self._read.append(terms := dict(zip(names, values, strict=True)))
            is_finite = math.isfinite(terms["loss"])
            self._skipped_in_a_row = 0 if is_finite else self._skipped_in_a_row + 1
            if self._skipped_in_a_row == _MOST_SKIPPED_IN_A_ROW:
                raise DivergedError(f"{_MOST_SKIPPED_IN_A_ROW} steps in a row were not finite.")
        return list(self._read)

    def take(self) -> list[dict[str, float]]:
        steps, self._read = self.read(), []
        return steps

    def last_was_finite(self) -> bool:
        self.read()
        return not self._skipped_in_a_row
