"""Networks sized for a CPU: a frozen whitening stem, and a few convolutions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypedDict, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.models.backbones.base import CONVOLUTIONAL, BackboneConfig, FittedBackbone
from neural_harmonics.models.backbones.fourier import FourierConv2d

_FINAL_GRID = 4
# Keeps whitening from magnifying directions that hold only noise.
_VARIANCE_FLOOR = 1e-2


class Stack(TypedDict, total=False):
    """The stored arguments of a `CompactNet`. It is empty until the images are known."""

    channels: int
    stem: list[int]
    layers: list[list[int]]


@dataclass(frozen=True)
class CompactConfig(BackboneConfig):
    """The plain network, whose features are a mean over positions, as in the paper."""

    kind = "compact"
    traits = replace(CONVOLUTIONAL, may_shrink_to_a_point=False)

    shape: Stack = field(default_factory=Stack)

    def for_images(self, size: int, channels: int) -> Self:
        layers = [[64, 3, 1, 2], [192, 3, 1, 2], [384, 3, 1, 1], [512, 1, 1, 1]]
        return replace(self, shape=design_stack(size, channels, layers))

    def build(self) -> nn.Module:
        return CompactNet(**self.shape)

    def maps(self, network: Any, images: Tensor) -> Sequence[Tensor]:
        return network.maps(images)


def design_stack(size: int, channels: int, layers: list[list[int]], stem_width: int = 48) -> Stack:
    """Return the arguments of a `CompactNet` that brings an image down to about 4 × 4 positions."""
    stride = stem_stride(size)
    kernel = stride + 2
    extra_halvings = max(0, round(math.log2(size / stride / _FINAL_GRID)) - 2)
    return {
        "channels": channels,
        "stem": [min(2 * channels * kernel**2, max(stem_width, 8 * channels)), kernel, stride],
        "layers": [*[[64, 3, 2, 1]] * extra_halvings, *layers],
    }


def stem_stride(size: int) -> int:
    return 1 if size < 16 else 2 if size < 96 else 4


class WhiteningStem(nn.Module):
    """Projects each patch on the principal components of the data's patches, at unit variance.

    Every filter comes with its negative, so that the ReLU after them loses nothing.
    """

    filters: Tensor

    def __init__(self, channels: int, width: int, kernel: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("filters", torch.zeros(width // 2 * 2, channels, kernel, kernel))

    def forward(self, images: Tensor) -> Tensor:
        return functional.conv2d(images, self.filters, stride=self.stride, padding=1).relu_()

    def fit(self, images: Tensor) -> None:
        width, _, kernel, _ = self.filters.shape
        patches = functional.unfold(images, kernel, stride=self.stride).mT.flatten(0, 1)
        variances, directions = self.components((patches.T @ patches / len(patches)).double())
        leading = (directions / (variances + _VARIANCE_FLOOR).sqrt()).T[-(width // 2) :]
        self.filters.copy_(torch.cat([leading, -leading]).view(self.filters.shape))

    def components(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variances in rising order, and their directions as columns."""
        return torch.linalg.eigh(moments)


class CompactNet(nn.Sequential, FittedBackbone):
    """The stem is given as [width, kernel, stride], and each layer adds its pooling factor."""

    def __init__(
        self,
        channels: int,
        stem: Sequence[int],
        layers: Sequence[Sequence[int]],
        activation: Literal["relu", "gelu"] = "relu",
    ) -> None:
        super().__init__(whitening := WhiteningStem(channels, *stem))
        before = len(whitening.filters)
        for width, kernel, stride, pool in layers:
            block = nn.Sequential(
                FourierConv2d(before, width, kernel, stride, kernel // 2, bias=False),
                # Pooling first leaves the next two a quarter of the work.
                nn.MaxPool2d(pool, ceil_mode=True) if pool > 1 else nn.Identity(),
                nn.BatchNorm2d(width),
                nn.GELU() if activation == "gelu" else nn.ReLU(inplace=True),
            )
            self.append(block)
            before = width

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return the output of the stem, and of each layer."""
        return [images := layer(images) for layer in self]

    def fit(self, images: Tensor, views: Tensor) -> None:
        cast(WhiteningStem, self[0]).fit(images)
