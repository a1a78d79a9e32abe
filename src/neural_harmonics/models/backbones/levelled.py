"""Any backbone, with a solved linear layer that reads its features and its later maps."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from neural_harmonics.models.backbones.base import BackboneConfig, BackboneTraits, pooled

# Maps are tapped at these shares of the depth. Earlier ones are less tied to the training images.
_DEPTHS = (1.0, 0.75, 0.5)
# The solve takes time as the cube of this.
_WIDEST_SUMMARY = 4096


@dataclass(frozen=True)
class LevelledConfig(BackboneConfig):
    """`taps` index the `intermediates` of the `network`, and `shape` is that of the matrix."""

    kind = "levelled"

    network: BackboneConfig
    taps: list[int]
    shape: list[int]

    @property
    def traits(self) -> BackboneTraits:
        return BackboneTraits(fixed_size=self.network.traits.fixed_size, may_skip_parameters=True)

    @property
    def format(self) -> int:
        return max(3, self.network.format)

    def build(self) -> nn.Module:
        summariser = Summariser(self.network.build(), self.network, self.taps)
        return LevelledNet(summariser, torch.zeros(self.shape))

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"network": self.network.to_json()}


class Summariser(nn.Module):
    """Gives a network's own features, and then the mean of each map that is tapped."""

    def __init__(self, network: nn.Module, config: BackboneConfig, taps: list[int]) -> None:
        super().__init__()
        self.network, self.config, self.taps = network, config, taps

    def forward(self, images: Tensor) -> Tensor:
        if not self.taps:
            return pooled(self.network(images)).float()
        features, maps = self.config.intermediates(self.network, images)
        return torch.cat(
            [pooled(part.float()) for part in (features, *(maps[i] for i in self.taps))], 1
        )


class LevelledNet(nn.Module):
    levelling: Tensor

    def __init__(self, summariser: Summariser, levelling: Tensor) -> None:
        super().__init__()
        self.summariser = summariser
        self.register_buffer("levelling", levelling)

    def forward(self, images: Tensor) -> Tensor:
        summaries = self.summariser(images)
        # The product cancels a large mean, which would leave little but bfloat16's rounding.
        with torch.autocast(images.device.type, enabled=False):
            return summaries @ self.levelling

    def backbone_config(self) -> LevelledConfig:
        inner = self.summariser
        return LevelledConfig(inner.config.name, inner.config, inner.taps, [*self.levelling.shape])


@torch.no_grad()
def choose_taps(network: nn.Module, config: BackboneConfig, images: Tensor) -> list[int]:
    """Choose the maps to summarise, by running the network on some standardised images."""
    own, (features, maps) = pooled(network(images)), config.intermediates(network, images)

    def is_own(output: Tensor) -> bool:
        mean = pooled(output)
        return mean.shape == own.shape and bool((mean - own).norm() <= 1e-3 * own.norm())

    if not (maps and is_own(features)):
        return []
    taps, width = [], own.shape[1]
    for tap in dict.fromkeys(round(depth * (len(maps) - 1)) for depth in _DEPTHS):
        added = pooled(maps[tap]).shape[1]
        if not is_own(maps[tap]) and width + added <= _WIDEST_SUMMARY:
            taps.append(tap)
            width += added
    return taps
