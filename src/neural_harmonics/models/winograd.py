"""3 × 3 convolutions of small maps, with up to six times fewer multiplications.

Convolving is multiplying polynomials, and a product of polynomials follows from its values at a
few points (Toom, Cook and Winograd). So a map of n × n positions takes (n + 2)² products of
channel matrices in place of 9n². torch has no such kernel for CPUs.
"""

from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

# On larger maps, moving the values costs more than the products that it saves, and rounding grows.
_SIDES = range(2, 9)


class WinogradConv2d(nn.Conv2d):
    """A Conv2d that takes the short cut where it pays: training in float32 on a CPU."""

    def forward(self, maps: Tensor) -> Tensor:
        if (
            self.training
            and maps.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and (self.kernel_size, self.stride, self.padding) == ((3, 3), (1, 1), (1, 1))
            and maps.shape[2] == maps.shape[3] in _SIDES
        ):
            return convolve(maps, self.weight)
        return super().forward(maps)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def convolve(maps: Tensor, weight: Tensor) -> Tensor:
    """Equal to `conv2d(maps, weight, padding=1)`, for square maps (N, C, n, n)."""
    side = maps.shape[-1]
    positions, taps = (tensor.flatten(2).mT for tensor in (maps, weight))
    outputs = _Convolve.apply(positions, taps, _transforms(side, maps.dtype))
    return outputs.unflatten(1, (side, side)).permute(0, 3, 1, 2)


class _Transforms(NamedTuple):
    """From a map's positions and a filter's taps to values at the points, and back to a map."""

    of_maps: Tensor
    of_filters: Tensor
    back: Tensor


class _Convolve(torch.autograd.Function):
    """Every tensor is (images or filters, places, channels). Autograd would copy them about."""

    @staticmethod
    def forward(context: Any, positions: Tensor, taps: Tensor, transforms: _Transforms) -> Tensor:
        values, filters = _mix(transforms.of_maps, positions), _mix(transforms.of_filters, taps)
        context.save_for_backward(values, filters, *transforms)
        return _mix(transforms.back, _multiply(values, filters.transpose(0, 2)))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, None]:
        values, filters, of_maps, of_filters, back = context.saved_tensors
        products = _mix(back.T, gradient)
        for_taps = _mix(of_filters.T, _multiply(products.transpose(0, 2), values))
        if not context.needs_input_grad[0]:
            return None, for_taps, None
        return _mix(of_maps.T, _multiply(products, filters)), for_taps, None


def _mix(matrix: Tensor, stack: Tensor) -> Tensor:
    return torch.bmm(matrix.expand(len(stack), -1, -1), stack)


def _multiply(left: Tensor, right: Tensor) -> Tensor:
    """One matrix product for each point."""
    return torch.bmm(left.transpose(0, 1), right.transpose(0, 1)).transpose(0, 1)


@cache
def _transforms(side: int, dtype: torch.dtype) -> _Transforms:
    # Points spread evenly over the projective line keep the inverse well conditioned.
    angles = torch.arange(side + 2, dtype=torch.float64)[:, None] * torch.pi / (side + 2)

    def powers(terms: int) -> Tensor:
        return angles.sin() ** torch.arange(terms) * angles.cos() ** torch.arange(terms).flip(0)

    # conv2d correlates, so the taps are reversed. Its padding drops the product's two ends.
    along_a_line = powers(side), powers(3).flip(1), powers(side + 2).inverse()[1:-1].contiguous()
    return _Transforms(*(torch.kron(matrix, matrix).to(dtype) for matrix in along_a_line))
