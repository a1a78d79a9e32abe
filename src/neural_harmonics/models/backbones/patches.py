"""Any backbone, as a grid of features with one for each patch of an image."""

import math

import torch
from torch import Tensor, nn

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.backbones.base import BackboneConfig

# A coarser map would blur a small defect into its surroundings.
_LARGEST_STRIDE = 16


class Patches(nn.Module):
    """Gives (N, side, side, d), from the deepest map that is fine enough."""

    def __init__(self, network: nn.Module, config: BackboneConfig) -> None:
        super().__init__()
        self.network, self.config = network, config

    def forward(self, images: Tensor) -> Tensor:
        maps = self.config.maps(self.network, images)
        grids = (self._grid(each) for each in reversed(maps))
        fine = (grid for grid in grids if grid.shape[1] * _LARGEST_STRIDE >= images.shape[-1])
        return (self._grid(maps[-1]) if (grid := next(fine, None)) is None else grid).float()

    @torch.no_grad()
    def checked_shape(self, channels: int, size: int) -> tuple[int, int]:
        """Networks lay their tokens out in many ways, so a mark must show where it was made."""
        images = torch.zeros(2, channels, size, size)
        # Mirrored, transposed or turned, this block would lie elsewhere.
        block = slice(size // 4, size // 2), slice(3 * size // 4, size)
        mark = images[1, :, *block]
        mark += 2 * torch.randn(mark.shape, generator=torch.Generator().manual_seed(0))
        plain, marked = self(images)
        change = (marked - plain).square().sum(-1)
        quarters = nn.functional.adaptive_avg_pool2d(change[None], 4)[0]
        if not quarters[:2, 2:].max() > quarters[2:].max().maximum(quarters[:, :2].max()):
            raise self._refusal()
        return len(plain), plain.shape[-1]

    def _grid(self, output: Tensor) -> Tensor:
        if output.ndim == 4 and output.shape[2] == output.shape[3]:
            return output.permute(0, 2, 3, 1)
        if output.ndim != 3:
            raise self._refusal()
        side = math.isqrt(output.shape[1])  # Any class token and registers come first.
        return output[:, -(side**2) :].unflatten(1, (side, side))

    def _refusal(self) -> HarmonicsError:
        return HarmonicsError(
            f"{self.config.name} gives no features that can be placed in the image. Choose another "
            "encoder, such as facebook/dinov2-small."
        )
