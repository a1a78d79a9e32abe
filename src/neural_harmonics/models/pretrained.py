"""Initial weights from elsewhere: timm's, a transformers model's, or those in a file."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
from timm.data.config import resolve_data_config
from torch import nn

from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import EvalTransform, Fit
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger
from neural_harmonics.models.backbones import backbone_config
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.backbones.hugging_face import TransformersBackbone
from neural_harmonics.models.backbones.timm_models import TimmConfig, has_small_stem
from neural_harmonics.models.hub import (
    MissingFileError,
    ModelFile,
    read_model_file,
    translate_hub_errors,
)
from neural_harmonics.models.image_processor import ImageProcessor
from neural_harmonics.models.initial_weights import InitialWeights, ModuleWeights
from neural_harmonics.models.state_dicts import load_weights, read_weights

_SMALLEST_SIZE, _LARGEST_SIZE = 64, 224
_HUB_NAMES = "A Hugging Face name has the form owner/model."


class _Pretrained(InitialWeights):
    """Weights that expect images standardised by `mean` and `std`, where those are known."""

    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    def default_size(self, side: int) -> int | None:
        if fixed := self.config.traits.fixed_size:
            return min(fixed, _LARGEST_SIZE)
        return min(max(side, _SMALLEST_SIZE), _LARGEST_SIZE)

    def preprocessing(self, images: CachedImages, size: int) -> Preprocessing:
        if len(self.mean) != images.spec.channels:
            return super().preprocessing(images, size)
        return replace(
            Preprocessing.measure(images, size), mean=list(self.mean), std=list(self.std)
        )

    def channels(self, found: int) -> int:
        """Grey images become RGB, which the weights know."""
        return len(self.mean) if are_compatible(found, len(self.mean)) else found


class PublishedWeights(_Pretrained):
    """A model that its makers published together with its preprocessing."""

    @abstractmethod
    def resizing(self) -> tuple[int, Fit, EvalTransform | None]:
        """Return the makers' size and resizing. The transform is None if we cannot repeat it."""


class _TimmWeights(PublishedWeights):
    def __init__(self, source: str, options: dict[str, object], size: int | None = None) -> None:
        with translate_hub_errors(source):
            about: Any = timm.create_model(source, pretrained=False).pretrained_cfg
        self.config, self._about = TimmConfig(about["architecture"]), about
        self.mean, self.std = about["mean"], about["std"]
        self._source, self._options, self._size = source, options, size

    def resizing(self) -> tuple[int, Fit, EvalTransform | None]:
        about = resolve_data_config(pretrained_cfg=self._about)
        _, height, width = about["input_size"]
        is_ours = height == width and about["crop_mode"] != "border" and about["crop_pct"] <= 1
        transform = EvalTransform(about["crop_pct"], about["interpolation"], "round")
        fit: Fit = "stretch" if about["crop_mode"] == "squash" else "crop"
        return min(height, width), fit, transform if is_ours else None

    def default_size(self, side: int) -> int | None:
        return self._size or super().default_size(side)

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        options = TimmConfig(self.config.name).for_images(size, channels).options
        # With its classifier, timm loads strictly. Without, it would let a missing tensor pass.
        with translate_hub_errors(self._source):
            published = timm.create_model(self._source, pretrained=True, **options)
        config = TimmConfig(self.config.name, {**self._options, **options})
        backbone = config.build()
        load_weights(backbone, published.state_dict(), self._source)
        return config, backbone


class _TransformersWeights(PublishedWeights):
    def __init__(self, source: str, preprocessor: ModelFile) -> None:
        declared = preprocessor.get("image_mean") or (), preprocessor.get("image_std") or ()
        is_grey = isinstance(declared[0], list) and len(declared[0]) == 1
        self._processor = processor = None if is_grey else ImageProcessor(source)
        self.mean, self.std = (processor.mean, processor.std) if processor else declared
        with translate_hub_errors(source):
            self._backbone = TransformersBackbone.pretrained(
                source, bool(processor and processor.is_bgr)
            )
        self.config = self._backbone.backbone_config()

    def resizing(self) -> tuple[int, Fit, EvalTransform | None]:
        return self._processor.resizing() if self._processor else (_LARGEST_SIZE, "stretch", None)

    def default_size(self, side: int) -> int | None:
        has_patches = hasattr(self._backbone.model.config, "patch_size")
        return _LARGEST_SIZE if has_patches else super().default_size(side)

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        if channels == len(self.mean):
            return self.config, self._backbone
        return with_channels(self.config, self._backbone, channels)


class FileWeights(_Pretrained):
    """A file of bare weights, for a named backbone or a user's own module."""

    def __init__(self, path: Path, backbone: str | nn.Module) -> None:
        self._module = None if isinstance(backbone, str) else ModuleWeights(backbone)
        self.config = self._module.config if self._module else backbone_config(str(backbone))
        self._path, self._weights = path, read_weights(path)
        self.mean, self.std = self.config.published_statistics()

    def default_size(self, side: int) -> int | None:
        is_published_form = self.mean and not has_small_stem(self._weights)
        return super().default_size(side) if is_published_form else None

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        config = self.config.for_images(size, channels).for_weights(self._weights)
        backbone = self._module.build(size, channels)[1] if self._module else config.build()
        load_weights(backbone, self._weights, str(self._path))
        if len(self.mean) == channels:
            logger.info(
                f"{self._path.name} is taken to expect a mean of {self.mean}, like {config.name}."
            )
        return config, backbone


def published_weights(name: str) -> PublishedWeights:
    """Open a timm name, a Hugging Face repository, or a folder laid out like one."""
    source = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("local-dir:")
    folder = Path(source).expanduser()
    if "/" not in source and not folder.is_dir():
        known = timm.list_pretrained()
        if not any(source in (model, model.partition(".")[0]) for model in known):
            close = " or ".join(get_close_matches(source, known))
            hint = f"Did you mean {close}?" if close else _HUB_NAMES
            raise HarmonicsError(f"{name} is not a finished run, a file or a timm model. {hint}")
        return _TimmWeights(source, {})

    config = read_model_file(source, "config.json")
    if "architecture" in config:
        place = f"local-dir:{folder}" if folder.is_dir() else f"hf-hub:{source}"
        return _TimmWeights(place, config.get("model_args", {}), _exported_size(name, config))
    try:
        preprocessor = read_model_file(source, "preprocessor_config.json")
    except MissingFileError as error:
        raise HarmonicsError(
            f"{name} is a {config.get('model_type', 'model')} with no preprocessor_config.json, "
            "so it is not for images. Choose a vision model, such as facebook/dinov2-small."
        ) from error
    return _TransformersWeights(str(folder) if folder.is_dir() else source, preprocessor)


def with_channels(
    config: BackboneConfig, backbone: nn.Module, channels: int
) -> tuple[BackboneConfig, nn.Module]:
    """Copy a network for RGB, and repeat its first filters across `channels` bands."""
    widened = (config := config.for_channels(channels)).build()
    load_weights(widened, backbone.state_dict(), config.name)
    return config, widened


def _exported_size(name: str, config: ModelFile) -> int | None:
    """Return the image size of a folder that `export` wrote, and None for any other."""
    if (about := config.get("neural_harmonics")) is None:
        return None
    is_enlarged = about["size"] != config["pretrained_cfg"]["input_size"][-1]
    if is_enlarged or {*about["low"], *about["high"]} != {0, 255}:
        raise HarmonicsError(
            f"{name} expects images that are {'enlarged' if is_enlarged else 'scaled'} in a way "
            "of its own. Give the run that it was exported from."
        )
    return about["size"]
