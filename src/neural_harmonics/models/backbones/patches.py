"""Any backbone, with features for each patch of an image."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.models.backbones.base import BackboneConfig, NoPatchesError, pooled
from neural_harmonics.models.backbones.levelled import Summariser

# A coarser map would blur a small defect into its surroundings.
_LARGEST_STRIDE = 16
_EARLIER_DEPTH = 2 / 3
# A norm after the pooling stays above this, and a learned head does not.
_LEAST_COSINE = 0.8


class Patches(nn.Module):
    """Gives (N, side, side, d), from the deepest map that is fine enough.

    If it `is_blended`, it adds an earlier map of the same shape, which has kept more texture.
    """

    def __init__(self, network: nn.Module, config: BackboneConfig, is_blended: bool) -> None:
        super().__init__()
        self.network, self.config, self.is_blended = network, config, is_blended

    def forward(self, images: Tensor) -> Tensor:
        return self.of(self.config.maps(self.network, images), images.shape[-1])

    def of(self, maps: Sequence[Tensor], size: int) -> Tensor:
        grids = (grid_of(each, self.config) for each in reversed(maps))
        fine = next((grid for grid in grids if grid.shape[1] * _LARGEST_STRIDE >= size), None)
        grid = (grid_of(maps[-1], self.config) if fine is None else fine).float()
        if not self.is_blended:
            return grid
        earlier = grid_of(maps[round(_EARLIER_DEPTH * (len(maps) - 1))], self.config)
        return grid + earlier if earlier.shape == grid.shape else grid

    @torch.no_grad()
    def checked_shape(self, channels: int, size: int) -> tuple[int, int]:
        grids = self(plain_and_marked(channels, size))
        require_mark(grids, self.config)
        return grids.shape[1], grids.shape[-1]


class Unpooled(nn.Module):
    """Gives (N, 1 + side², d): an image's summaries, and then the same for each patch alone."""

    def __init__(self, summariser: Summariser) -> None:
        super().__init__()
        self.network, self.config = summariser.network, summariser.config
        self.taps = summariser.taps

    def forward(self, images: Tensor) -> Tensor:
        features, last, maps = self.config.unpooled(self.network, images)
        tapped = [maps[i].float() for i in self.taps]
        own, *others = (grid_of(each, self.config) for each in (last.float(), *tapped))
        patches = torch.cat([own, *(_with_side(each, own.shape[1]) for each in others)], 3)
        whole = torch.cat([*map(pooled, (features.float(), *tapped))], 1)
        return torch.cat([whole[:, None], patches.flatten(1, 2)], 1)

    @torch.no_grad()
    def checked_side(self, channels: int, size: int) -> int:
        """The patches must lie in the same space as the features, or a layer would misread them."""
        images = plain_and_marked(channels, size)
        features, last, _ = self.config.unpooled(self.network, images)
        require_mark(grids := grid_of(last, self.config), self.config)
        features, mean = pooled(features)[1], pooled(last)[1]
        guesses = [mean, last[1, 0]] if last.ndim == 3 else [mean]
        if not any(
            guess.shape == features.shape
            and torch.cosine_similarity(guess, features, 0) > _LEAST_COSINE
            for guess in guesses
        ):
            raise NoPatchesError.of(self.config)
        return grids.shape[1]


def grid_of(output: Tensor, config: BackboneConfig) -> Tensor:
    if output.ndim == 4 and output.shape[2] == output.shape[3]:
        return output.permute(0, 2, 3, 1)
    if output.ndim != 3:
        raise NoPatchesError.of(config)
    side = math.isqrt(output.shape[1])  # Any class token and registers come first.
    return output[:, -(side**2) :].unflatten(1, (side, side))


def _with_side(grid: Tensor, side: int) -> Tensor:
    if grid.shape[1] == side:
        return grid
    return functional.adaptive_avg_pool2d(grid.movedim(3, 1), side).movedim(1, 3)


def plain_and_marked(channels: int, size: int) -> Tensor:
    images = torch.zeros(2, channels, size, size)
    # Mirrored, transposed or turned, this block would lie elsewhere.
    mark = images[1, :, size // 4 : size // 2, 3 * size // 4 :]
    mark += 2 * torch.randn(mark.shape, generator=torch.Generator().manual_seed(0))
    return images


def require_mark(grids: Tensor, config: BackboneConfig) -> None:
    """Networks lay their tokens out in many ways, so a mark must show where it was made."""
    change = (grids[1] - grids[0]).square().sum(-1)
    quarters = functional.adaptive_avg_pool2d(change[None], 4)[0]
    if not quarters[:2, 2:].max() > quarters[2:].max().maximum(quarters[:, :2].max()):
        raise NoPatchesError.of(config)
