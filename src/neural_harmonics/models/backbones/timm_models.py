"""Any model of the timm library, as a backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import timm
from torch import Tensor, nn

from neural_harmonics.errors import unknown
from neural_harmonics.models.backbones.base import CONVOLUTIONAL, BackboneConfig, BackboneTraits
from neural_harmonics.models.state_dicts import sharing_weights

_LARGEST_FOR_SMALL_STEM = 64


@dataclass(frozen=True)
class TimmConfig(BackboneConfig):
    """`options` are arguments of `timm.create_model`, and `small_stem` is for small images."""

    kind = "timm"

    options: Mapping[str, Any] = field(default_factory=dict)
    small_stem: bool = False

    @property
    def traits(self) -> BackboneTraits:
        published = timm.models.get_pretrained_cfg(self.name)
        size = published.input_size[-1] if published and published.fixed_input_size else None
        return replace(CONVOLUTIONAL if self._is_resnet else BackboneTraits(), fixed_size=size)

    def for_images(self, size: int, channels: int) -> Self:
        options = {"in_chans": channels} | ({"img_size": size} if self.traits.fixed_size else {})
        small_stem = self._is_resnet and size <= _LARGEST_FOR_SMALL_STEM
        return replace(self, options=options, small_stem=small_stem)

    def for_weights(self, weights: Mapping[str, Tensor]) -> Self:
        return replace(self, small_stem=self._is_resnet and has_small_stem(weights))

    def for_channels(self, channels: int) -> Self:
        return replace(self, options={**self.options, "in_chans": channels})

    def published_statistics(self) -> tuple[Sequence[float], Sequence[float]]:
        published = timm.models.get_pretrained_cfg(self.name)
        return (published.mean, published.std) if published else ((), ())

    def shrunk(self, network: Any, size: int) -> tuple[Self, nn.Module] | None:
        if not hasattr(network, "set_input_size"):
            return None
        (small := cast(Any, sharing_weights(network))).set_input_size(img_size=(size, size))
        return replace(self, options={**self.options, "img_size": size}), small

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        if not hasattr(network, "forward_intermediates"):
            return super().intermediates(network, images)
        try:
            last, maps = network.forward_intermediates(images, norm=True)
        except AssertionError:  # That is how timm says that a network has no norm for its maps.
            last, maps = network.forward_intermediates(images)
        return network.forward_head(last), maps

    def build(self) -> nn.Module:
        if not timm.is_model(self.name):
            raise unknown("backbone", self.name, timm.list_models())
        model = timm.create_model(self.name, **{**self.options, "num_classes": 0})
        if self.small_stem:
            _shrink_stem(model)
        return model

    @property
    def _is_resnet(self) -> bool:
        return timm.models.is_model_in_modules(self.name, ["resnet"])


def has_small_stem(weights: Mapping[str, Tensor]) -> bool:
    first = weights.get("conv1.weight")
    return first is not None and first.shape[-1] == 3


def _shrink_stem(model: Any) -> None:
    """Use a 3 × 3 layer with no stride or pooling, since the usual stem loses a small image."""
    if isinstance(model.conv1, nn.Conv2d):
        old = model.conv1
        model.conv1 = nn.Conv2d(old.in_channels, old.out_channels, 3, padding=1, bias=False)
    else:
        model.conv1[0].stride = (1, 1)
    model.maxpool = nn.Identity()
