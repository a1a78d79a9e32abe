"""A network together with its preprocessing."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.data.formats.common import ReadOptions, StackAs
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.features.extraction import FeatureExtractor, Layer
from neural_harmonics.features.precision import Precision
from neural_harmonics.models.backbones.base import BackboneConfig, pooled
from neural_harmonics.models.backbones.levelled import LevelledNet
from neural_harmonics.models.scaling import Scaling
from neural_harmonics.spectral.ritz import Harmonics


class Encoder(nn.Module):
    """An image encoder, as `train` and `load` return it.

    `embed` takes images as they are stored. Calling the module takes a float tensor
    (N, C, size, size) scaled to [0, 1], and returns the backbone's features with gradients.

    Attributes:
        backbone: The network that gives the features. It takes standardised images.
        projector: The head whose output the loss saw.
        run: The folder that the encoder is stored in, or None for a published model.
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
        self.backbone_config, self.widths = backbone_config, list(widths)
        self.preprocessing, self.run = preprocessing, run
        self.default_precision: Precision = "float32"
        self.remembered: dict[str, Any] = {}
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                module.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor, layer: Layer = "backbone") -> Tensor:
        """Return the outputs (N, d) of `layer`, for images (N, C, size, size) in [0, 1]."""
        return self.project(pooled(self.backbone(self.standardise(images))), layer)

    def embed(
        self,
        images: Data,
        *,
        layer: Layer = "backbone",
        dims: int | None = None,
        stack: StackAs | None = None,
        max_megapixels: float | None = None,
    ) -> Floats:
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
        dataset = open_contents(images)
        # The rows come with no ids, so nothing may be left out without a word.
        source = (dataset.announced() if any(dataset.left_out.values()) else dataset).whole()
        reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
        extractor = FeatureExtractor(self.for_images(source, **reading), layer, dims, **reading)
        return extractor.extract(source, must_line_up=True).features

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

    # What follows is for the rest of this package, and is no part of the public surface.

    @property
    def device(self) -> torch.device:
        return self.scaling.mean.device

    @property
    def name(self) -> str:
        """What messages call it."""
        return str(self.run or "This encoder")

    @property
    def is_published(self) -> bool:
        return False

    def fingerprint(self, layer: Layer) -> str:
        """A digest of all that decides a layer's outputs for given pixels, other than code."""
        about = [self.backbone_config.to_json(), self.widths, self.preprocessing.to_json()]
        digest = hashlib.sha256(json.dumps(about).encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
        for values in (
            vars(self.harmonics).values() if self.harmonics and layer == "harmonics" else ()
        ):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def with_backbone(self, backbone: nn.Module, config: BackboneConfig) -> "Encoder":
        """An encoder that reads images as this one does, and has no projector."""
        other = Encoder(backbone, config, [self.num_features], self.preprocessing)
        other.default_precision = self.default_precision
        return other.to(self.device).train(backbone.training)

    def split_levelling(self, layer: Layer) -> tuple["Encoder", LevelledNet | None]:
        """An encoder that stops before any levelling, and has the bare network's fingerprint."""
        if layer != "backbone" or not isinstance(backbone := self.backbone, LevelledNet):
            return self, None
        return self.with_backbone(backbone.summariser, backbone.summariser.config), backbone

    def options_for(
        self, given: Mapping[str, Any], **reading: Any
    ) -> tuple[DataOptions, ReadOptions]:
        """How to open DATA for this encoder. What is given replaces what it remembers."""
        how = self.preprocessing.decode_spec(**reading).reading
        return DataOptions.of(given, self.remembered), how

    def for_images(self, source: Source, **reading: Any) -> "Encoder":
        """The encoder to use on `source`. A trained one sees all images as it did in training."""
        return self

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
