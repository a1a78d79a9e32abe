"""A network together with its preprocessing."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self, get_args

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Data, Dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.joining import Labelled
from neural_harmonics.data.options import NO_OPTIONS, DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.tiles import TileSource
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.features.extraction import FeatureExtractor, not_lined_up
from neural_harmonics.features.features import Features
from neural_harmonics.features.runtime import Layer, Precision
from neural_harmonics.models.alternatives import Alternatives
from neural_harmonics.models.backbones.base import BackboneConfig, pooled
from neural_harmonics.models.layout import lay_out_for_speed
from neural_harmonics.models.runtime import TorchRuntime
from neural_harmonics.models.scaling import Scaling
from neural_harmonics.options import convert
from neural_harmonics.runs.files import Record
from neural_harmonics.spectral.ritz import Harmonics


class Encoder(nn.Module):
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
        self.precision: Precision = "float32"
        self.reading: DataOptions = NO_OPTIONS
        # The model or run that it came from, and how it was adapted from that, if it was.
        self.origin: str | None = None
        self.adaptation: Record | None = None
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                lay_out_for_speed(module, preprocessing.channels)

    def forward(self, images: Tensor, layer: Layer = "backbone") -> Tensor:
        """Return the outputs (N, d) of `layer`, for images (N, C, size, size) in [0, 1]."""
        return self.project(pooled(self.backbone(self.standardise(images))), layer)

    def features(
        self,
        data: Data,
        *,
        layer: Layer = "backbone",
        dims: int | None = None,
        **options: Annotated[Any, DataOptions, ReadOptions],
    ) -> Features:
        """Return the features of every image that can be read, with their ids.

        They are cached, so the network sees each image only once.

        Args:
            data: A `Dataset`, or anything that one takes. Every split is embedded.
            layer: backbone, which suits most uses; projector; or harmonics, which is the
                projector's output turned into eigenfunctions, smoothest first.
            dims: Keep only this many harmonics.
            **options: Those of `Dataset`. By default, images are read as they were for the run.
        """
        return self.features_of(Dataset.of(data, **options), layer, dims)

    def embed(
        self,
        images: Data,
        *,
        layer: Layer = "backbone",
        dims: int | None = None,
        **options: Annotated[Any, DataOptions, ReadOptions],
    ) -> Floats:
        """Return one float32 row for each image, in order.

        It takes what `features` takes. The rows have no ids, so an unusable file is an error. For
        the same reason, a run's tiles are cut from a path or a `Dataset`, but not from the items
        of a list or an array.

        Raises:
            HarmonicsError: If an image cannot be read, or does not suit the encoder.
        """
        if self.reading.tile and not isinstance(images, str | os.PathLike | Dataset):
            options = {"tile": 0, **options}
        encoder, opened = self.open(dataset := Dataset.of(images, **options), is_quiet=True)
        opened.contents.warn_of_pictures_left_out()
        source = opened.contents.whole()
        if dataset.is_a_sequence and isinstance(source, TileSource) and len(source.grids) > 1:
            raise not_lined_up(f"The images are cut into tiles of {opened.contents.tile} px")
        extractor = encoder.for_images(source).extractor(layer, dims)
        return extractor.extract(source, must_line_up=not opened.contents.tile).values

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
    def name(self) -> str:
        """What messages call it."""
        return str(self.run or self.origin or "This encoder")

    @property
    def is_published(self) -> bool:
        return False

    def open(
        self, dataset: Dataset, is_quiet: bool = False, uses_labels: bool = True
    ) -> tuple[Self, Labelled]:
        """List the data as this encoder reads it, and give an encoder that remembers how.

        What the data set states wins. Even when it `is_quiet`, nothing is left out without a word.
        """
        opened = dataset.open(self.reading, self.preprocessing.reading)
        if not is_quiet or any(opened.contents.left_out.values()):
            dataset.announce(opened.contents, uses_labels and not is_quiet)
        decoding = dataset.decoding(self.preprocessing.reading)
        encoder = self.with_preprocessing(replace(self.preprocessing, reading=decoding))
        encoder.reading = opened.contents.reading
        return encoder, opened

    def features_of(
        self,
        dataset: Dataset,
        layer: Layer = "backbone",
        dims: int | None = None,
        with_thumbnails: bool = False,
    ) -> Features:
        encoder, opened = self.open(dataset)
        source = opened.contents.whole()
        extractor = encoder.for_images(source).extractor(layer, dims)
        found = extractor.extract(
            source, thumbnails=extractor.thumbnails if with_thumbnails else None
        )
        whole = partial(encoder._whole_extractor, source, layer, dims)
        return replace(
            found,
            contents=opened.contents,
            has_given_labels=dataset.has_given_labels,
            whole_extractor=whole if self._has_makers_fit else None,
        )

    def extractor(self, layer: Layer = "backbone", dims: int | None = None) -> FeatureExtractor:
        if layer not in get_args(Layer):
            raise unknown("layer", layer, get_args(Layer))
        if dims is not None:
            dims, stored = convert("dims", dims, int), len(self.eigenvalues)
            require(layer == "harmonics", "layer", layer, "harmonics when dims is given")
            require(
                1 <= dims <= stored, "dims", dims, f"from 1 to the {stored} harmonics of this run"
            )
        return FeatureExtractor(TorchRuntime(self, layer), dims)

    def for_images(self, source: Source) -> "Encoder":
        """The encoder to use on `source`, in which no image's features depend on another image."""
        return self

    def settled_on(self, source: Source) -> "Encoder":
        """The encoder for new work on `source`, such as a classifier or an audit.

        It sees each image whole, unless the user chose another fit, and it has one scale for
        `source` and for all later images.
        """
        return self._seeing_whole(source) if self._has_makers_fit else self

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """A copy that shares the weights, and whose own attributes may be set freely."""
        other = copy.copy(self)
        other._modules = dict(self._modules)
        other.preprocessing = preprocessing
        other.scaling = Scaling(preprocessing).to(self.device, self.scaling.mean.dtype)
        other.scaling.train(self.training)
        return other

    def with_precision(self, precision: Precision) -> Self:
        other = self.with_preprocessing(self.preprocessing)
        other.precision = precision
        return other

    def with_backbone(self, backbone: nn.Module, config: BackboneConfig) -> "Encoder":
        """An encoder that reads images as this one does, and has no projector."""
        other = Encoder(backbone, config, [self.num_features], self.preprocessing)
        other.precision, other.reading, other.origin = self.precision, self.reading, self.name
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

    @property
    def _has_makers_fit(self) -> bool:
        """Whether new work replaces the fit. A run that loses nothing keeps its own."""
        return self.preprocessing.crops_unasked

    def _seeing_whole(self, source: Source) -> Self:
        cache = ImageCache(source, is_streaming=True)
        return self.with_preprocessing(self.preprocessing.whole_for(cache))

    def _whole_extractor(self, source: Source, layer: Layer, dims: int | None) -> FeatureExtractor:
        return self._seeing_whole(source).for_images(source).extractor(layer, dims)


def build_projector(inputs: int, widths: Sequence[int]) -> nn.Sequential:
    """Linear layers of the given widths, with BatchNorm and ReLU between them."""
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs, *widths]):
        if layers:
            layers += [nn.BatchNorm1d(before), nn.ReLU(inplace=True)]
        layers.append(nn.Linear(before, after, bias=False))
    return nn.Sequential(*layers)
