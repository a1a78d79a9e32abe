"""Initial weights from elsewhere: timm's, a transformers model's, or those in a file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from torch import nn

from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.files import HEADER_KEY
from neural_harmonics.logs import logger
from neural_harmonics.models.backbones import backbone_config
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.backbones.hugging_face import TransformersBackbone
from neural_harmonics.models.backbones.timm_models import TimmConfig, has_small_stem
from neural_harmonics.models.initial_weights import InitialWeights, ModuleWeights
from neural_harmonics.models.state_dicts import load_weights, read_weights

_SMALLEST_SIZE, _LARGEST_SIZE = 64, 224


class _Pretrained(InitialWeights):
    """Weights that expect images standardised by `mean` and `std`, where those are known."""

    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    def default_size(self, side: int) -> int | None:
        if fixed := self.config.traits.fixed_size:
            return min(fixed, _LARGEST_SIZE)
        return min(max(side, _SMALLEST_SIZE), _LARGEST_SIZE)

    def preprocessing(self, images: CachedImages, size: int) -> Preprocessing:
        measured, channels = Preprocessing.measure(images, size), images.spec.channels
        if len(self.mean) != channels:
            return measured
        return replace(measured, mean=list(self.mean), std=list(self.std))

    def channels(self, found: int) -> int:
        """Grey images become RGB, which the weights know."""
        return len(self.mean) if are_compatible(found, len(self.mean)) else found


class _TimmWeights(_Pretrained):
    def __init__(self, source: str, options: dict[str, Any], size: int | None = None) -> None:
        with _fetching(source):
            about: Any = timm.create_model(source, pretrained=False).pretrained_cfg
        self.config, self.mean, self.std = (
            TimmConfig(about["architecture"]),
            about["mean"],
            about["std"],
        )
        self._source, self._options, self._size = source, options, size

    def default_size(self, side: int) -> int | None:
        return self._size or super().default_size(side)

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        options = TimmConfig(self.config.name).for_images(size, channels).options
        # With its classifier, timm loads strictly. Without, it would let a missing tensor pass.
        with _fetching(self._source):
            published = timm.create_model(self._source, pretrained=True, **options)
        config = TimmConfig(self.config.name, self._options | options)
        backbone = config.build()
        load_weights(backbone, published.state_dict(), self._source)
        return config, backbone


class _TransformersWeights(_Pretrained):
    def __init__(self, source: str, preprocessor: dict[str, Any]) -> None:
        with _fetching(source):
            self._backbone = TransformersBackbone.pretrained(source)
        self.config = self._backbone.backbone_config()
        if preprocessor.get("do_normalize", True):
            self.mean, self.std = (preprocessor.get(key, ()) for key in ("image_mean", "image_std"))

    def default_size(self, side: int) -> int | None:
        has_patches = hasattr(self._backbone.model.config, "patch_size")
        return _LARGEST_SIZE if has_patches else super().default_size(side)

    def build(self, size: int, channels: int) -> tuple[BackboneConfig, nn.Module]:
        return self.config, self._backbone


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


def published_weights(name: str) -> InitialWeights:
    """For a timm name, a Hugging Face repository, or a folder laid out like one."""
    source = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("local-dir:")
    folder = Path(source).expanduser()
    if "/" not in source and not folder.is_dir():
        known = timm.list_pretrained()
        if not any(source in (model, model.partition(".")[0]) for model in known):
            raise unknown("pretrained model or file", name, known)
        return _TimmWeights(source, {})

    def read(file: str) -> dict[str, Any]:
        with _fetching(name):
            path = folder / file if folder.is_dir() else Path(hf_hub_download(source, file))
            return json.loads(path.read_bytes())

    config = read("config.json")
    if "architecture" in config:
        place = f"local-dir:{folder}" if folder.is_dir() else f"hf-hub:{source}"
        return _TimmWeights(place, config.get("model_args", {}), _exported_size(name, config))
    place = str(folder) if folder.is_dir() else source
    return _TransformersWeights(place, read("preprocessor_config.json"))


def _exported_size(name: str, config: dict[str, Any]) -> int | None:
    """For a folder that `export` wrote."""
    if (about := config.get(HEADER_KEY)) is None:
        return None
    is_enlarged = about["size"] != config["pretrained_cfg"]["input_size"][-1]
    if is_enlarged or {*about["low"], *about["high"]} != {0, 255}:
        raise HarmonicsError(
            f"{name} expects images that are {'enlarged' if is_enlarged else 'scaled'} in a way "
            "of its own. Give --init the run that it was exported from."
        )
    return about["size"]


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except HarmonicsError:
        raise
    except Exception as error:  # The hub, its HTTP client and each library have types of their own.
        reason = " ".join(str(error).split())[:200]
        raise HarmonicsError(
            f"Cannot open {name}. Check the name, the path and the connection.\nIt said: {reason}"
        ) from error
