"""A published model's network, as an encoder."""

from dataclasses import replace
from typing import Self

import torch
from torch import nn

from neural_harmonics.data.formats.common import EIGHT_BIT, ReadOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import Fit
from neural_harmonics.logs import timed
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.backbones.levelled import choose_taps
from neural_harmonics.models.base import Arithmetic
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.pretrained import published_weights, with_channels
from neural_harmonics.models.published import Published, Unrepeatable
from neural_harmonics.models.state_dicts import detached


class PublishedEncoder(Published, Encoder):
    def __init__(
        self,
        source: str,
        backbone: nn.Module,
        config: BackboneConfig,
        width: int,
        preprocessing: Preprocessing,
        unrepeatable: Unrepeatable | None,
    ) -> None:
        super().__init__(backbone, config, [width], preprocessing)
        self.origin, self.arithmetic, self.unrepeatable = (
            source,
            Arithmetic("bfloat16"),
            unrepeatable,
        )
        self._taps: dict[str, list[int]] = {}  # Copies share it.
        self.eval()

    def with_bands(self, preprocessing: Preprocessing) -> Self:
        other = self.with_preprocessing(preprocessing)
        with torch.random.fork_rng(devices=[]):
            config, backbone = with_channels(
                self.backbone_config, self.backbone, preprocessing.size, preprocessing.channels
            )
        other.backbone_config = config
        other.backbone = other.with_backbone(backbone.eval(), config).backbone
        return other

    def useful_taps(self) -> list[int]:
        if (key := self.identity().architecture) not in self._taps:
            size, seeded = self.preprocessing.size, torch.Generator().manual_seed(0)
            trial = torch.randn(1, self.preprocessing.channels, size, size, generator=seeded)
            self._taps[key] = choose_taps(detached(self.backbone), self.backbone_config, trial)
        return self._taps[key]


def open_published(name: str, image_size: int | None, fit: Fit | None) -> PublishedEncoder:
    # Building draws initial weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]), timed(f"Opening {name}"):
        weights = published_weights(name)
        own_size, own_fit, way = weights.resizing()
        transform, unrepeatable = (None, way) if isinstance(way, Unrepeatable) else (way, None)
        size, channels = image_size or own_size, len(weights.mean)
        config, backbone, width = weights.measured(size, channels)
        scale = [0.0] * channels, [255.0] * channels, [*weights.mean], [*weights.std]
        preprocessing = Preprocessing(
            size, own_fit, ReadOptions(), {EIGHT_BIT: [0, 255]}, *scale, transform
        )
        if fit:
            preprocessing = replace(preprocessing.with_fit(fit), is_fit_given=True)
        return PublishedEncoder(name, backbone, config, width, preprocessing, unrepeatable)
