"""Any backbone, pooled over its rarest patches, so that a small defect is not averaged away."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.models.backbones.base import BackboneConfig, BackboneTraits, pooled
from neural_harmonics.models.backbones.patches import Patches

_RAREST_SHARE = 1 / 32


@dataclass(frozen=True)
class RareConfig(BackboneConfig):
    """`shape` is that of the bank of usual patches."""

    kind = "rare"

    network: BackboneConfig
    shape: list[int]

    @property
    def traits(self) -> BackboneTraits:
        return BackboneTraits(fixed_size=self.network.traits.fixed_size, may_skip_parameters=True)

    @property
    def format(self) -> int:
        return 9

    def build(self) -> nn.Module:
        return RareNet(Patches(self.network.build(), self.network, True), torch.zeros(self.shape))

    def to_json(self) -> dict[str, object]:
        return super().to_json() | {"network": self.network.to_json()}


class RareNet(nn.Module):
    """Gives a network's own features, and then the mean of the patches farthest from the bank."""

    bank: Tensor

    def __init__(self, patches: Patches, bank: Tensor) -> None:
        super().__init__()
        self.patches = patches
        self.register_buffer("bank", bank)

    def forward(self, images: Tensor) -> Tensor:
        features, maps = self.patches.config.intermediates(self.patches.network, images)
        patches = self.patches.of(maps or [features], images.shape[-1]).flatten(1, 2)
        # The nearest may be the patch itself, if the bank was drawn from this image.
        cosines = (functional.normalize(patches, dim=2) @ self.bank.T).topk(2).values[..., 1]
        rarest = (-cosines).topk(math.ceil(_RAREST_SHARE * int(patches.shape[1]))).indices
        chosen = patches.gather(1, rarest[..., None].expand(-1, -1, patches.shape[2]))
        return torch.cat([pooled(features).float(), chosen.mean(1)], 1)

    def backbone_config(self) -> RareConfig:
        return RareConfig(self.patches.config.name, self.patches.config, [*self.bank.shape])
