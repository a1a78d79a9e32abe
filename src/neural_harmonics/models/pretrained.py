"""Initial weights from elsewhere: timm's, a transformers model's, or those in a file."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data.config import resolve_data_config
from torch import nn

from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import EvalTransform, Fit
from neural_harmonics.errors import HarmonicsError, UnsuitableSizeError, quoted
from neural_harmonics.logs import logger
from neural_harmonics.models.backbones import backbone_config
from neural_harmonics.models.backbones.base import (
    BackboneConfig,
    feature_width,
)
from neural_harmonics.models.backbones.timm_models import TimmConfig, has_small_stem
from neural_harmonics.models.from_transformers import as_backbone, lacking, read_config, read_model
from neural_harmonics.models.hub import ModelFile, Repository, translate_hub_errors
from neural_harmonics.models.image_processor import ImageProcessor
from neural_harmonics.models.initial_weights import InitialWeights, ModuleWeights
from neural_harmonics.models.published import Unrepeatable
from neural_harmonics.models.state_dicts import load_weights, read_weights, sharing_weights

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
    """A model that its makers published together with its preprocessing.

    Attributes:
        name: What the user called it.
        shape: The height and width of its makers' images.
    """

    name: str
    shape: tuple[int, int]

    @abstractmethod
    def resizing(self) -> tuple[int, Fit, EvalTransform | Unrepeatable]:
        """Return the makers' size and resizing, or what keeps us from repeating that."""

    @abstractmethod
    def _build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]: ...

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        return self.measured(size, channels)[:2]

    def _or_own_size(self, size: int) -> int:
        """A network that is tied to a size may not go to any other."""
        if size != (own := min(self.shape)):
            try:
                with torch.random.fork_rng(devices=[]):
                    self.measured(size, len(self.mean))
            except UnsuitableSizeError:
                return own
        return size

    def measured(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module, int]:
        """Build the network, and run it to find the width of its features.

        Each call gives a new network, since some alter themselves as they run. The networks may
        share the memory of their weights, so only one of them may be trained.

        Whatever was changed is blamed for a failure only if the model works without that change.
        """
        try:
            config, backbone = self._build(size, channels)
            return config, backbone, feature_width(backbone, size, channels)
        except UnsuitableSizeError as error:
            own, said = min(self.shape), quoted(error.__cause__ or error)
            if channels != len(self.mean):
                self.measured(size, len(self.mean))
                raise _too_many_bands(self.name, channels) from error
            if size != own:
                self.measured(own, channels)
                raise UnsuitableSizeError(
                    f"{self.name} cannot take {size} px images. Use its own, with --image-size "
                    f"{own}.\n{said}"
                ) from error
            if own != max(self.shape):
                raise HarmonicsError(
                    f"{self.name} is not square: it is made for images {self.shape[0]} px high and "
                    f"{self.shape[1]} wide, and all are made square here. Choose another model."
                ) from error
            raise HarmonicsError(
                f"{self.name} fails even on images of its own size, {own} px. Choose another "
                f"model.\n{said}"
            ) from error


class _TimmWeights(PublishedWeights):
    """`timm.create_model(source, **stored)` opens it, and `options` rebuild it with no files."""

    def __init__(
        self,
        name: str,
        source: str,
        options: dict[str, object],
        size: int | None = None,
        stored: dict[str, Any] | None = None,
    ) -> None:
        self._create = partial(timm.create_model, source, **stored or {})
        with translate_hub_errors(name):
            about: Any = self._create(pretrained=False).pretrained_cfg
        self.config = TimmConfig(about["architecture"])
        self._about = resolve_data_config(pretrained_cfg=about)
        self.name, self.shape = name, self._about["input_size"][1:]
        self.mean, self.std = self._about["mean"], self._about["std"]
        self._options, self._size = options, size
        self._loaded: list[tuple[TimmConfig, nn.Module]] = []
        # A few architectures take the width of a layer from the tag of their weights.
        tag, usual = about.get("tag"), timm.get_pretrained_cfg(self.config.name)
        if tag and usual and tag != usual.tag:
            self._options = options | {"pretrained_cfg_overlay": {"tag": tag}}

    def resizing(self) -> tuple[int, Fit, EvalTransform | Unrepeatable]:
        about, (height, width) = self._about, self.shape
        if height != width:
            return min(height, width), "stretch", Unrepeatable.NOT_SQUARE
        is_ours = about["crop_mode"] != "border" and about["crop_pct"] <= 1
        transform = EvalTransform(about["crop_pct"], about["interpolation"], "round")
        fit: Fit = "stretch" if about["crop_mode"] == "squash" else "crop"
        return height, fit, transform if is_ours else Unrepeatable.OTHER

    def default_size(self, side: int) -> int | None:
        if not self._size and (fixed := self.config.traits.fixed_size):
            return self._or_own_size(min(fixed, _LARGEST_SIZE))
        return self._size or super().default_size(side)

    def _build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        options = TimmConfig(self.config.name).for_images(size, channels).options
        config = TimmConfig(self.config.name, {**self._options, **options})
        backbone = next((each for known, each in self._loaded if known == config), None)
        if backbone is None:
            self._loaded.append((config, backbone := self._load(config, options)))
        return config, sharing_weights(backbone)

    def _load(self, config: TimmConfig, options: Mapping[str, Any]) -> nn.Module:
        """timm fits the weights to the size as it reads them, in each model's own way."""
        try:
            # With its classifier, timm loads strictly. Without, it would let a missing tensor pass.
            published = self._create(pretrained=True, **options)
        except Exception as error:
            with translate_hub_errors(self.name):
                self._create(pretrained=True)
            raise UnsuitableSizeError from error
        backbone = config.build()
        load_weights(backbone, published.state_dict(), self.name)
        return backbone


class _TransformersWeights(PublishedWeights):
    def __init__(self, repository: Repository, config: Any) -> None:
        self._processor = processor = ImageProcessor(repository, config)
        self.name, self.shape = repository.name, processor.shape
        self.mean, self.std = processor.mean, processor.std
        model, missing = read_model(repository, config)
        trial = torch.randn(1, len(self.mean), *self.shape)
        with translate_hub_errors(self.name):
            self._backbone = as_backbone(self.name, model, missing, processor.is_bgr, trial)
        self.config = self._backbone.backbone_config()

    def resizing(self) -> tuple[int, Fit, EvalTransform | Unrepeatable]:
        return self._processor.resizing()

    def default_size(self, side: int) -> int | None:
        has_patches = hasattr(self._backbone.image_config, "patch_size")
        return self._or_own_size(_LARGEST_SIZE) if has_patches else super().default_size(side)

    def _build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        # At their own size, the features are the makers', however the library gets them.
        resized = None if size == min(self.shape) else self._backbone.for_size(size)
        config = resized.backbone_config() if resized else self.config
        backbone = resized or sharing_weights(self._backbone)
        if channels == len(self.mean):
            return config, backbone
        feature_width(backbone, size, len(self.mean))  # If this fails, the size is to blame.
        return with_channels(config, backbone, size, channels)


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
    repository = Repository.named(name)
    if "/" not in repository.place and not repository.is_folder:
        _require_timm_name(repository)
        return _TimmWeights(name, repository.place, {})

    file = repository.read_config()
    options = file.get("model_args") or {}
    if "architecture" in file and "model_type" not in file:
        if not timm.is_model(file["architecture"]):
            raise HarmonicsError(
                f"{name} is a {file['architecture']}, which timm {timm.__version__} does not know. "
                "Upgrade timm, or choose another model."
            )
        return _TimmWeights(name, repository.timm_name, options, _exported_size(name, file))
    config = read_config(repository, file)
    if config.model_type != "timm_wrapper":
        return _TransformersWeights(repository, config)
    # transformers reads its own files, and timm then fits the weights to any size or bands.
    model, missing = read_model(repository, config)
    if missing:
        raise lacking(name, missing)
    about = getattr(config, "pretrained_cfg", None) or model.timm_model.pretrained_cfg
    about = about | {"source": None, "state_dict": model.timm_model.state_dict(), "num_classes": 0}
    stored = options | {"pretrained_cfg": about, "num_classes": 0}
    return _TimmWeights(name, config.architecture, options, stored=stored)


def with_channels(
    config: BackboneConfig, backbone: nn.Module, size: int, channels: int
) -> tuple[BackboneConfig, nn.Module]:
    """Copy a network for RGB, and repeat its first filters across `channels` bands."""
    widened = (config := config.for_channels(channels)).build()
    try:
        load_weights(widened, backbone.state_dict(), config.name)
        feature_width(widened, size, channels)
    except HarmonicsError as error:
        raise _too_many_bands(config.name, channels) from error
    return config, widened


def _too_many_bands(name: str, channels: int) -> HarmonicsError:
    return HarmonicsError(
        f"The first layer of {name} cannot be fitted to images of {channels} bands. Change "
        "--bands, or choose another model."
    )


def _require_timm_name(repository: Repository) -> None:
    name, place, known = repository.name, repository.place, timm.list_pretrained()
    if any(place in (model, model.partition(".")[0]) for model in known):
        if repository.revision:
            raise HarmonicsError(f"A revision needs the name of a repository, as in timm/{name}.")
    elif place in timm.list_models():
        raise HarmonicsError(
            f"timm has no published weights for {name}. Choose another, or use train --backbone."
        )
    else:
        close = " or ".join(get_close_matches(place, known))
        hint = f"Did you mean {close}?" if close else _HUB_NAMES
        raise HarmonicsError(f"{name} is not a finished run, a file or a timm model. {hint}")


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
