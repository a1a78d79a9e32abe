"""The default networks on a CPU for images that differ from their mirror images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from neural_harmonics.default_recipe import PROJECTOR_WIDTH
from neural_harmonics.models.backbones.base import BackboneConfig, Levellable, MuonSettings
from neural_harmonics.models.backbones.compact import CompactConfig, CompactNet, Stack, design_stack


class SwiftShape(Stack, total=False):
    activation: Literal["relu", "gelu"]
    summarised: int


@dataclass(frozen=True)
class SwiftConfig(BackboneConfig):
    kind = "swift"
    traits = replace(
        CompactConfig.traits,
        muon=MuonSettings(0.08, 0.05),
        projector_width=PROJECTOR_WIDTH,
        prefers_sphere=True,
    )

    shape: SwiftShape = field(default_factory=SwiftShape)

    def for_images(self, size: int, channels: int) -> Self:
        return replace(self, shape=design_swift(size, channels, self.name == "swift_deep"))

    def build(self) -> nn.Module:
        return SwiftNet(**self.shape)

    def maps(self, network: Any, images: Tensor) -> Sequence[Tensor]:
        return network.maps(images)


def design_swift(size: int, channels: int, is_deep: bool) -> SwiftShape:
    top = [[384, 3, 1, 1], [256, 1, 1, 1]] if is_deep else [[256, 3, 1, 1]]
    stack = design_stack(size, channels, [[64, 3, 1, 2], [192, 3, 1, 2], *top])
    return {**stack, "activation": "gelu", "summarised": 3 if is_deep else 1}


class SwiftNet(CompactNet, Levellable):
    """It trains on the halves of its last map. Once levelled, it reads all of its summaries."""

    def __init__(self, summarised: int, **stack: Any) -> None:
        super().__init__(**stack)
        self.summarised = summarised

    def forward(self, images: Tensor) -> Tensor:
        if self.levelling is None:
            return halves(super().forward(images))
        return self.summarise(images) @ self.levelling

    def summarise(self, images: Tensor) -> Tensor:
        """Return four numbers for each channel. The halves of the last map come first."""
        parts = [(halves(maps), bends(maps)) for maps in self.maps(images)[-self.summarised :]]
        return torch.cat([part for pair in reversed(parts) for part in pair], 1)


def halves(maps: Tensor) -> Tensor:
    """Return the means of a map's upper and lower halves. They share any middle row."""
    rows = maps.permute(0, 2, 3, 1).mean(2)
    height = rows.shape[1]
    return torch.cat([rows[:, : (height + 1) // 2].mean(1), rows[:, height // 2 :].mean(1)], 1)


def bends(maps: Tensor) -> Tensor:
    """Measure how far a map's edges exceed its middle, down and across. Mirroring keeps both."""
    parts = []
    for line in (maps.permute(0, 2, 3, 1).mean(across) for across in (2, 1)):
        places = (torch.arange(line.shape[1], device=maps.device) + 0.5) / line.shape[1]
        wave = 2 * (2 * torch.pi * places[:, None]).cos()
        parts.append((line * wave.to(line.dtype)).mean(1))
    return torch.cat(parts, 1)
