"""3 × 3 convolutions of small maps, with about four times fewer multiplications.

On a grid with one spare row and column of zeros the convolution is circular, so it is a product at
each frequency. A map of n × n positions then takes about 1.5 (n + 1)² products of channel matrices
in place of 9n². torch has no such kernel for CPUs. Winograd's method takes about as many, but
magnifies rounding too much for bfloat16.
"""

from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

# On larger maps, the transforms cost more than the products that they save.
_SIDES = range(2, 9)


class FourierConv2d(nn.Conv2d):
    """A Conv2d that takes the short cut where it pays: training on a CPU."""

    def forward(self, maps: Tensor) -> Tensor:
        if pays_to_transform(self, maps):
            return convolve(maps, self.weight)
        return super().forward(maps)


def pays_to_transform(layer: nn.Conv2d, maps: Tensor) -> bool:
    return (
        layer.training
        and maps.is_cpu
        and (layer.kernel_size, layer.stride, layer.padding) == ((3, 3), (1, 1), (1, 1))
        and maps.shape[2] == maps.shape[3] in _SIDES
    )


@torch.compiler.disable  # type: ignore[untyped-decorator]
def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """Equal to `conv2d(maps, weight, padding=1)`, for square maps (N, C, n, n)."""
    of_maps, of_filters, back = _transforms(maps.shape[-1], weight.dtype)
    values = _mix(of_maps, _Swap.apply(maps.flatten(2).mT))
    filters = _mix(of_filters, weight.flatten(2).permute(2, 1, 0))
    return _Swap.apply(_mix(back, values @ filters)).mT.unflatten(2, maps.shape[2:])


class _Swap(torch.autograd.Function):
    """Swaps the first two axes in memory. Autograd would return a view, which slows BatchNorm."""

    @staticmethod
    def forward(context: Any, stack: Tensor) -> Tensor:
        return stack.transpose(0, 1).contiguous()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return gradient.transpose(0, 1).contiguous()


def _mix(matrix: Tensor, stack: Tensor) -> Tensor:
    return (matrix @ stack.flatten(1)).unflatten(1, stack.shape[1:])


@cache
def _transforms(side: int, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """Return the matrices that transform a map and a filter, and the one that transforms back."""
    period, waves = side + 1, list[tuple[float, ...]]()
    for frequency in product(range(period), repeat=2):
        mirrored = tuple(-each % period for each in frequency)
        if frequency == mirrored:
            waves.append((*frequency, 0, 1))
        elif frequency < mirrored:
            # A complex product is three real ones, taken a third of a turn apart.
            waves += [(*frequency, third / 3, 8 / 3) for third in range(3)]
    frequencies, phases, shares = torch.tensor(waves, dtype=torch.float64).split([2, 1, 1], 1)

    def cosines(line: Tensor) -> Tensor:
        turns = frequencies @ torch.cartesian_prod(line, line).double().T / period
        return (2 * torch.pi * (turns + phases)).cos().to(dtype)

    positions, taps = torch.arange(side), torch.arange(-1, 2)
    return cosines(-positions), cosines(taps), (cosines(positions) * shares / period**2).to(dtype).T
