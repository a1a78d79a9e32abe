"""The default networks on a CPU.

They are equivariant to mirroring (Cohen and Welling, 2016). Each filter has a twin, its mirror
image, so what is learned of a shape that faces left is known of one that faces right. The first
half of a map's channels come from the filters, and the second half from their twins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics import default_recipe as recipe
from neural_harmonics.models.backbones.base import (
    BackboneConfig,
    BackboneTraits,
    FittedBackbone,
    Levellable,
    MuonSettings,
)
from neural_harmonics.models.backbones.compact import (
    Stack,
    WhiteningStem,
    design_stack,
    stem_stride,
)
from neural_harmonics.models.backbones.dictionary import fit_filters
from neural_harmonics.models.backbones.fourier import convolve, pays_to_transform
from neural_harmonics.models.backbones.swift import SwiftConfig, halves

# This is added to a whitened patch's mean square, which is about 1, so faint patches stay faint.
_CONTRAST_FLOOR = 0.6


class TwinShape(Stack, total=False):
    keeps_colour: bool
    is_wide: bool


@dataclass(frozen=True)
class TwinConfig(BackboneConfig):
    kind = "twin"

    shape: TwinShape = field(default_factory=TwinShape)

    @property
    def traits(self) -> BackboneTraits:
        rung = recipe.LADDER[self.name]
        shared = recipe.MOMENTUM, recipe.ADAMW_SHARE, recipe.NORM_RATE
        return replace(
            SwiftConfig.traits,
            muon=MuonSettings(rung.rate, rung.weight_decay, *shared, projector_optimizer="muon"),
            late_scale=recipe.LATE_SCALE,
            prefers_contrast=rung.prefers_contrast,
            photos=rung.photos,
            orientation=rung.orientation,
            ignores_mirroring=True,
        )

    @property
    def format(self) -> int:
        return 8 if "is_wide" in self.shape else 6 if "keeps_colour" in self.shape else 5

    def for_images(self, size: int, channels: int) -> Self:
        filters = recipe.STEM_FILTERS * max(2, stem_stride(size))
        layers = recipe.LADDER[self.name].layers
        shape = cast(TwinShape, design_stack(size, channels, layers, filters))
        shape["keeps_colour"] = True
        if layers[-1][0] > recipe.FEATURES:
            shape["is_wide"] = True
        return replace(self, shape=shape)

    def build(self) -> nn.Module:
        return TwinNet(**self.shape)

    def maps(self, network: Any, images: Tensor) -> Sequence[Tensor]:
        return [*map(_unfold, network._maps(images))]


class TwinNet(Levellable, FittedBackbone):
    """The layers are given as for `CompactNet`. Its features are shared by each pair of twins.

    It trains on the means of its last map's halves. If it `is_wide`, that would give too many
    features, so it trains on the mean of the whole map. Its long runs repay more summaries too.
    """

    def __init__(
        self,
        channels: int,
        stem: Sequence[int],
        layers: Sequence[Sequence[int]],
        keeps_colour: bool = False,
        is_wide: bool = False,
    ) -> None:
        super().__init__()
        self.is_wide = is_wide
        self.stem = TwinStem(channels, *stem, keeps_colour=keeps_colour)
        self.blocks = nn.ModuleList()
        before = len(self.stem.filters)
        for width, kernel, stride, pool in layers:
            self.blocks.append(TwinBlock(before, width, kernel, stride, pool))
            before = width

    def forward(self, images: Tensor) -> Tensor:
        if self.levelling is None:
            return self._pooled(self._maps(images)[-1])
        return self.summarise(images) @ self.levelling

    def summarise(self, images: Tensor) -> Tensor:
        """Return the features that train, then root mean squares over parts of the maps."""
        maps = self._maps(images)
        squares = [each.relu().square() for each in maps[0 if self.is_wide else 1 :]]
        energies = [*map(halves, squares), *map(_centre, squares[1:] if self.is_wide else [])]
        # The small term keeps the root's gradient finite, for a run that starts from this one.
        return torch.cat([self._pooled(maps[-1]), *((e + 1e-4).sqrt() for e in energies)], 1)

    def _pooled(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).mean((1, 2)) if self.is_wide else halves(maps)

    @torch.no_grad()
    def fit(self, images: Tensor, views: Tensor) -> None:
        self.stem.fit(images)
        self.train()._maps(views, fits=True)

    def _maps(self, images: Tensor, fits: bool = False) -> list[Tensor]:
        maps, twins, folded = self.stem(images), self.stem.twins, []
        for block in self.blocks:
            if fits:
                fit_filters(cast(TwinBlock, block).convolution, maps)
            folded.append(block(maps, twins))
            maps = _unfold(folded[-1])
            twins = (torch.arange(width := maps.shape[1], device=maps.device) - width // 2) % width
        return folded


class TwinStem(WhiteningStem):
    """Whitens patches and evens out their contrast. `twins` gives each channel's mirror image.

    If it `keeps_colour`, it spares the flat filters, which measure a patch's mean. Otherwise a
    colour fades wherever there is texture, which costs about three points on flowers.
    """

    twins: Tensor

    def __init__(
        self, channels: int, width: int, kernel: int, stride: int, *, keeps_colour: bool
    ) -> None:
        super().__init__(channels, width, kernel, stride)
        self.keeps_colour = keeps_colour
        self.register_buffer("twins", torch.arange(len(self.filters)))

    def forward(self, images: Tensor) -> Tensor:
        maps, filters = super().forward(images).permute(0, 2, 3, 1), self.filters
        is_flat = filters.mean((2, 3)).square().sum(1) > filters.square().mean((2, 3)).sum(1) / 2
        is_evened = ~is_flat if self.keeps_colour else torch.ones_like(is_flat)
        # Half of the filters give zero, since the rest are their negatives.
        energy = maps.square() @ (2 * is_evened / is_evened.sum().clamp_min(1))[:, None].to(maps)
        scales = torch.where(is_evened, (energy + _CONTRAST_FLOOR).rsqrt(), 1)
        return (maps * scales).permute(0, 3, 1, 2)

    def fit(self, images: Tensor) -> None:
        super().fit(images)
        # A symmetric filter is its own twin, and an antisymmetric one's is its negative.
        is_odd = (self.filters * self.filters.flip(3)).sum((1, 2, 3)) < 0
        own = torch.arange(len(is_odd), device=is_odd.device)
        self.twins.copy_(torch.where(is_odd, own.roll(len(own) // 2), own))

    def components(self, moments: Tensor) -> tuple[Tensor, Tensor]:
        """The patches' mirror images count too, so each component is even or odd."""
        identity = torch.eye(len(moments)).to(moments)
        mirror = identity.unflatten(1, self.filters.shape[1:]).flip(3).flatten(1)
        moments = (moments + mirror @ moments @ mirror) / 2
        # The shift parts the even from the odd, which could otherwise mix where variances tie.
        directions = torch.linalg.eigh(moments + (1 + moments.trace()) * mirror).eigenvectors
        variances, order = (directions * (moments @ directions)).sum(0).sort()
        return variances, directions[:, order]


class TwinBlock(nn.Module):
    """Convolution, pooling, BatchNorm and GELU. Twins share all their parameters."""

    def __init__(self, before: int, width: int, kernel: int, stride: int, pool: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(before, width // 2, kernel, stride, kernel // 2, bias=False)
        self.pool = nn.MaxPool2d(pool, ceil_mode=True) if pool > 1 else nn.Identity()
        self.norm = nn.BatchNorm2d(width // 2)

    def forward(self, maps: Tensor, twins: Tensor) -> Tensor:
        """Return folded maps. `twins` says how mirroring permutes the channels of `maps`."""
        layer = self.convolution
        taps = layer.weight.permute(0, 2, 3, 1)
        weight = torch.cat([taps, taps.index_select(3, twins).flip(2)]).permute(0, 3, 1, 2)
        if pays_to_transform(layer, maps):
            maps = convolve(maps, weight)
        elif self.training and layer.kernel_size == layer.stride == (1, 1):
            # A CPU takes the gradients of a plain product faster.
            maps = functional.linear(maps.movedim(1, 3), weight.flatten(1)).movedim(3, 1)
        else:
            maps = functional.conv2d(maps, weight, None, layer.stride, layer.padding)
        return functional.gelu(self.norm(_fold(self.pool(maps))))


def _centre(folded: Tensor) -> Tensor:
    """Return a mean over positions that is weighted by a Gaussian, a quarter of the side wide."""
    side = folded.shape[2]
    places = (torch.arange(side, device=folded.device) + 0.5) / side - 0.5
    bell = (-8 * places.square()).softmax(0).to(folded.dtype)
    weights = bell[:, None, None] * bell[:, None].expand(-1, 2) / 2
    return weights.flatten() @ folded.permute(0, 2, 3, 1).flatten(1, 2)


def _fold(maps: Tensor) -> Tensor:
    """Fold (N, 2C, H, W) into (N, C, H, 2W), with twins side by side. It needs no copy."""
    return maps.permute(0, 2, 3, 1).unflatten(3, (2, -1)).flatten(2, 3).permute(0, 3, 1, 2)


def _unfold(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).flatten(3).permute(0, 3, 1, 2)
