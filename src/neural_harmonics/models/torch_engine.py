"""Running a network with torch, which takes any network on any device."""

from dataclasses import dataclass

import numpy as np
import torch

from neural_harmonics.array_types import Floats, slices
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.features.runtime import Layer, Precision
from neural_harmonics.models.backbones.levelled import LevelledNet
from neural_harmonics.models.encoder import Encoder


@dataclass(frozen=True)
class TorchEngine:
    encoder: Encoder
    layer: Layer
    taps: list[int]
    precision: Precision
    batch_size: int = 32

    def __call__(self, batch: Pixels, are_views: bool) -> Floats:
        parts = slices(len(batch), self.batch_size)
        return np.concatenate([self._run(batch[part], are_views) for part in parts])

    @torch.no_grad()
    def _run(self, batch: Pixels, are_views: bool) -> Floats:
        """In evaluation mode, so that batching changes nothing."""
        encoder, images = self.encoder, torch.from_numpy(batch)
        images = encoder.resize(images.to(encoder.device) if are_views else encoder.to_unit(images))
        is_in_stages = isinstance(encoder.backbone, LevelledNet) or encoder.output != "features"
        modes = {each: each.training for each in encoder.modules()}
        try:
            with torch.autocast(images.device.type, torch.bfloat16, self.precision != "float32"):
                if any(modes.values()):
                    encoder.eval()
                if self.layer == "backbone" and (self.taps or is_in_stages):
                    outputs = encoder.first_stage(self.taps)(encoder.standardise(images))
                else:
                    outputs = encoder(images, self.layer).float()
        finally:
            for module in filter(modes.get, modes):
                module.training = True
        return outputs.cpu().numpy()
