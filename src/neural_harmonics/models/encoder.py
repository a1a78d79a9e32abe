"""A network together with its preprocessing."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from pathlib import Path
from typing import Self, cast, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.features.runtime import Layer
from neural_harmonics.files import digest_of
from neural_harmonics.hardware import has_bfloat16, tuned_for_throughput
from neural_harmonics.models.alternatives import Alternatives
from neural_harmonics.models.backbones.base import (
    BackboneConfig,
    NoPatchesError,
    measure_backbone,
    pooled,
)
from neural_harmonics.models.backbones.levelled import LevelledNet, Summariser
from neural_harmonics.models.backbones.patches import Patches, Unpooled
from neural_harmonics.models.base import BaseEncoder, Identity
from neural_harmonics.models.identity import identity_of, stored_name_of
from neural_harmonics.models.layout import lay_out_for_speed
from neural_harmonics.models.scaling import Scaling
from neural_harmonics.models.state_dicts import detached
from neural_harmonics.runs.files import Record
from neural_harmonics.spectral.ritz import Harmonics

_OPERATIONS: dict[str, int] = {}


class Encoder(BaseEncoder, nn.Module):
    """An image encoder, as `load`, `adapt` and `train` return it.

    `features` and `embed` take images as they are stored. Calling the module takes a float tensor
    (N, C, size, size) scaled to [0, 1], and returns the backbone's features with gradients.

    Attributes:
        backbone: The network that gives the features. It takes standardised images.
        projector: The head whose output the loss saw.
        run: The folder that the encoder is stored in, or None if it is not stored.
    """

    def __init__(
        self,
        backbone: nn.Module,
        backbone_config: BackboneConfig,
        widths: Sequence[int],
        preprocessing: Preprocessing,
        run: Path | None = None,
    ) -> None:
        """Private. `widths` are those of the features and then of each projector layer."""
        super().__init__()
        self.backbone = backbone
        self.projector = build_projector(widths[0], widths[1:])
        self.scaling = Scaling(preprocessing)
        self.harmonics: Harmonics | None = None
        self.alternatives: Alternatives | None = None
        self.backbone_config, self.widths = backbone_config, list(widths)
        self.preprocessing, self.run = preprocessing, run
        # Maps that it summarises though it does not use them, so as to share a graph that does.
        self.tapped: list[int] = []
        # How it was adapted from its origin, if it was.
        self.adaptation: Record | None = None
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                lay_out_for_speed(module, preprocessing.channels)

    def forward(self, images: Tensor, layer: Layer = "backbone") -> Tensor:
        """Return the outputs (N, d) of `layer`, for images (N, C, size, size) in [0, 1]."""
        return self.project(pooled(self.backbone(self.standardise(images))), layer)

    @property
    def eigenvalues(self) -> Matrix:
        """For each harmonic, 1 minus its correlation between two views of an image."""
        return self.harmonics.eigenvalues.copy() if self.harmonics else np.empty(0)

    @property
    def num_features(self) -> int:
        """The width of the backbone's features."""
        return self.widths[0]

    @property
    def num_outputs(self) -> int:
        """The width of the projector's output."""
        return self.widths[-1]

    def __repr__(self) -> str:
        network, size = self.backbone_config.name, self.preprocessing.size
        return f"<Encoder: {network} at {size} px, with {self.num_features:,} features>"

    # What follows is for the rest of this package, and is no part of the public surface.

    @property
    def device(self) -> torch.device:
        return self.scaling.mean.device

    @property
    def device_type(self) -> str:
        return self.device.type

    @property
    def has_bfloat16(self) -> bool:
        return has_bfloat16(self.device)

    @property
    def is_loaded(self) -> bool:
        return True

    @property
    def patch(self) -> int:
        layers = (each for each in self.backbone.modules() if isinstance(each, nn.Conv2d))
        return next((layer.stride[0] for layer in layers), 1)

    def loaded(self) -> Self:
        return self

    def running(self) -> AbstractContextManager[object]:
        return tuned_for_throughput(self.device)

    def identity(self, layer: Layer = "backbone") -> Identity:
        return identity_of(self, layer)

    def weights_digest(self) -> str:
        return stored_name_of(self.backbone)

    def operations(self) -> int:
        how = self.preprocessing
        key = digest_of([self.backbone_config.to_json(), how.size, how.channels])
        if key not in _OPERATIONS:
            _OPERATIONS[key] = measure_backbone(detached(self.backbone), how.size, how.channels)[1]
        return _OPERATIONS[key]

    def levelling(self) -> Floats | None:
        is_levelled = isinstance(self.backbone, LevelledNet)
        return self.backbone.get_buffer("levelling").cpu().numpy() if is_levelled else None

    def taps(self) -> list[int]:
        return (
            self.backbone.summariser.taps if isinstance(self.backbone, LevelledNet) else self.tapped
        )

    def summariser(self, taps: list[int]) -> Summariser:
        """The part of the backbone that comes before any levelling."""
        if isinstance(self.backbone, LevelledNet):
            return self.backbone.summariser
        return Summariser(self.backbone, self.backbone_config, taps)

    def patches(self) -> Patches:
        inner = self.summariser([])
        return Patches(inner.network, inner.config, self.output != "patches")

    def patch_shape(self) -> tuple[int, int]:
        """The side of the grid of patches, and their width. It refuses a network that has none."""
        how, patches = self.preprocessing, cast(Patches, detached(self.patches()))
        return patches.checked_shape(how.channels, how.size)

    def unpooled_side(self) -> int:
        how, unpooled = self.preprocessing, cast(Unpooled, detached(Unpooled(self.summariser([]))))
        try:
            return unpooled.checked_side(how.channels, how.size)
        except NoPatchesError:
            return 0

    def first_stage(self, taps: list[int]) -> nn.Module:
        """What a runtime runs, on standardised images."""
        if self.output == "unpooled":
            return Unpooled(self.summariser(taps))
        return self.summariser(taps) if self.output == "features" else self.patches()

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        other = copy.copy(self)
        other._modules = dict(self._modules)
        other.preprocessing = preprocessing
        other.scaling = Scaling(preprocessing).to(self.device, self.scaling.mean.dtype)
        other.scaling.train(self.training)
        return other

    def with_backbone(
        self, backbone: nn.Module, config: BackboneConfig, width: int = 0
    ) -> "Encoder":
        """An encoder that reads images as this one does, and has no projector."""
        other = Encoder(backbone, config, [width or self.num_features], self.preprocessing)
        other.arithmetic, other.reading, other.origin = self.arithmetic, self.reading, self.name
        other.is_distilled = self.is_distilled
        if backbone is self.backbone:
            other.tapped = self.taps()
        return other.to(self.device).train(backbone.training)

    def to_unit(self, pixels: Tensor) -> Tensor:
        """From stored pixels (N, H, W, C) to images (N, C, H, W) in [0, 1], on the device."""
        return self.scaling.to_unit(pixels)

    def resize(self, images: Tensor) -> Tensor:
        """Bring whole images to the size that the backbone sees."""
        if images.shape[-1] == (size := self.preprocessing.size):
            return images
        return functional.interpolate(images, size, mode="bilinear", antialias=True)

    def standardise(self, images: Tensor) -> Tensor:
        """From images in [0, 1] to the backbone's input."""
        return self.scaling.standardise(images).contiguous(memory_format=torch.channels_last)

    def project(self, features: Tensor, layer: Layer) -> Tensor:
        """From the backbone's features to the outputs of `layer`."""
        if layer == "backbone":
            return features
        if layer == "projector":
            return self.projector(features)
        if layer != "harmonics":
            raise unknown("layer", layer, get_args(Layer))
        if not (self.harmonics and len(self.eigenvalues)):
            raise HarmonicsError(f"{self.name} has no harmonics. Use another layer.")
        outputs = self.projector(features)
        mean, rotation = map(outputs.new_tensor, (self.harmonics.mean, self.harmonics.rotation))
        return (outputs - mean) @ rotation


def build_projector(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """Linear layers of the given widths, with BatchNorm and ReLU between them."""
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs, *widths]):
        if layers:
            layers += [nn.BatchNorm1d(before), nn.ReLU(inplace=True)]
        layers.append(nn.Linear(before, after, bias=False))
    return nn.Sequential(*layers)
