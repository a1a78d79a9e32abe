"""A trained network together with its preprocessing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from neural_harmonics.array_types import Matrix
from neural_harmonics.data.dataset import Data, open_dataset
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.backbones import Blueprint, pooled
from neural_harmonics.models.embedding import Embeddings, Layer, embed_source
from neural_harmonics.models.projector import build_projector
from neural_harmonics.models.scaling import Scaling
from neural_harmonics.spectral.ritz import Harmonics


class Encoder(nn.Module):
    """An image encoder, as `train` and `load` return it.

    `embed` takes images as they are stored. Calling the module takes a float tensor
    (N, C, size, size) scaled to [0, 1], and returns the backbone's features with gradients.

    Attributes:
        backbone: The network that gives the features. It takes standardised images.
        projector: The head whose output the loss saw.
        run: The folder that the encoder is stored in.
    """

    def __init__(
        self,
        backbone: nn.Module,
        blueprint: Blueprint,
        widths: Sequence[int],
        preprocessing: Preprocessing,
        run: Path,
    ) -> None:
        """Private. `widths` are those of the features and then of each projector layer."""
        super().__init__()
        self.backbone = backbone
        self.projector = build_projector(widths[0], widths[1:])
        self.run = run
        self._blueprint, self._widths, self._preprocessing = blueprint, list(widths), preprocessing
        self._scaling = Scaling(preprocessing)
        self._harmonics: Harmonics | None = None
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, layer: Layer = "backbone") -> Tensor:
        features = pooled(self.backbone(self._standardise(images)))
        if layer == "backbone":
            return features
        outputs = self.projector(features)
        if layer == "projector":
            return outputs
        if not (self._harmonics and len(self.eigenvalues)):
            raise HarmonicsError(f"{self.run} has no harmonics. Use another layer.")
        mean, rotation = map(outputs.new_tensor, (self._harmonics.mean, self._harmonics.rotation))
        return (outputs - mean) @ rotation

    @property
    def eigenvalues(self) -> Matrix:
        """For each harmonic, 1 minus its correlation between two views of an image."""
        return self._harmonics.eigenvalues.copy() if self._harmonics else np.empty(0)

    def embed(
        self,
        images: Data,
        *,
        layer: Layer = "backbone",
        dims: int | None = None,
        stack: StackAs | None = None,
        max_megapixels: float | None = None,
    ) -> Embeddings:
        """Return one float32 row for each image, in order.

        Args:
            images: Paths of image files, an array (N, H, W) or (N, H, W, C) on the scale of the
                training images, or anything else that `train` takes.
            layer: backbone, which suits most uses; projector; or harmonics, which is the
                projector's output turned into eigenfunctions, smoothest first.
            dims: Keep only this many harmonics.
            stack: As for `train`. By default, what the encoder was trained with.
            max_megapixels: Likewise.

        Raises:
            HarmonicsError: If an image cannot be read, or does not suit the encoder.
        """
        layout = self._preprocessing.layout(stack=stack, max_megapixels=max_megapixels)
        source = open_dataset(images).whole()
        embeddings, tally = embed_source(self, source, layout, layer, dims)
        for row, reason in tally.skipped:
            raise HarmonicsError(f"Cannot use image {source.ids[row]}: {reason}.")
        if not tally.follows(source):
            raise HarmonicsError(
                "Some of the files hold several images, so rows would not line up with files. "
                "Embed each alone, or use neural_harmonics.embed, which writes ids."
            )
        return embeddings

    def _standardise(self, images: Tensor) -> Tensor:
        return self._scaling.standardise(images).contiguous(memory_format=torch.channels_last)

    @property
    def _device(self) -> torch.device:
        return self._scaling.mean.device
