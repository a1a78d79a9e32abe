"""Starting from other people's weights: timm's, a transformers model's, or those in a file."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import hf_hub_download
from torch import nn

from neural_harmonics.console import say
from neural_harmonics.data.cache import Decoded
from neural_harmonics.data.decoding import are_compatible
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.files import HEADER_KEY
from neural_harmonics.models.backbones import (
    Blueprint,
    build_backbone,
    design_backbone,
    fixed_size,
    is_resnet,
)
from neural_harmonics.models.hugging_face import TRANSFORMERS, TransformersBackbone
from neural_harmonics.models.starts import RandomStart, Start
from neural_harmonics.models.weights import load_weights, read_weights

_SMALLEST_SIZE, _LARGEST_SIZE = 64, 224


class _Pretrained(Start):
    """Weights that expect images standardised by `mean` and `std`, where those are known."""

    mean: Sequence[float] = ()
    std: Sequence[float] = ()

    def usual_size(self, side: int) -> int | None:
        if fixed := fixed_size(self.name):
            return min(fixed, _LARGEST_SIZE)
        return min(max(side, _SMALLEST_SIZE), _LARGEST_SIZE)

    def preprocessing(self, decoded: Decoded, size: int, data_name: str) -> Preprocessing:
        measured, channels = Preprocessing.measure(decoded, size), decoded.layout.channels
        if len(self.mean) != channels:
            return measured
        return replace(measured, mean=list(self.mean), std=list(self.std))

    def channels(self, found: int) -> int:
        """Grey images become RGB, which the weights know."""
        return len(self.mean) if are_compatible(found, len(self.mean)) else found


class _TimmStart(_Pretrained):
    def __init__(self, source: str, options: dict[str, Any], size: int | None = None) -> None:
        with _fetching(source):
            config: Any = timm.create_model(source, pretrained=False).pretrained_cfg
        self._source, self._options, self.name = source, options, config["architecture"]
        self.mean, self.std, self._size = config["mean"], config["std"], size

    def usual_size(self, side: int) -> int | None:
        return self._size or super().usual_size(side)

    def build(self, size: int, channels: int) -> tuple[Blueprint, nn.Module]:
        blueprint: Blueprint = design_backbone(self.name, size, channels) | {"small_stem": False}
        # With its classifier, timm loads strictly. Without, it would let a missing tensor pass.
        with _fetching(self._source):
            published = timm.create_model(self._source, pretrained=True, **blueprint["options"])
        blueprint["options"] = self._options | blueprint["options"]
        backbone = build_backbone(blueprint)
        load_weights(backbone, published.state_dict(), self._source)
        return blueprint, backbone


class _TransformersStart(_Pretrained):
    def __init__(self, source: str, preprocessor: dict[str, Any]) -> None:
        with _fetching(source):
            self._backbone = TransformersBackbone.pretrained(source)
        self.name = self._backbone.model.config.model_type
        if preprocessor.get("do_normalize", True):
            self.mean, self.std = (preprocessor.get(key, ()) for key in ("image_mean", "image_std"))

    def usual_size(self, side: int) -> int | None:
        has_patches = hasattr(self._backbone.model.config, "patch_size")
        return _LARGEST_SIZE if has_patches else super().usual_size(side)

    def build(self, size: int, channels: int) -> tuple[Blueprint, nn.Module]:
        shape = self._backbone.shape()
        return {"kind": TRANSFORMERS, "name": self.name, "shape": shape}, self._backbone


class FileStart(_Pretrained):
    """Bare weights, for the backbone that `empty` builds."""

    def __init__(self, path: Path, empty: RandomStart) -> None:
        self._path, self._empty, self.name = path, empty, empty.name
        self._weights = read_weights(path)
        if timm.is_model(self.name) and (config := timm.models.get_pretrained_cfg(self.name)):
            self.mean, self.std = config.mean, config.std

    def usual_size(self, side: int) -> int | None:
        return None if self._has_small_stem or not self.mean else super().usual_size(side)

    def build(self, size: int, channels: int) -> tuple[Blueprint, nn.Module]:
        if is_resnet(self.name):
            blueprint = design_backbone(self.name, size, channels)
            backbone = build_backbone(blueprint := blueprint | {"small_stem": self._has_small_stem})
        else:
            blueprint, backbone = self._empty.build(size, channels)
        load_weights(backbone, self._weights, str(self._path))
        if len(self.mean) == channels:
            say(f"{self._path.name} is taken to expect a mean of {self.mean}, as {self.name} does.")
        return blueprint, backbone

    @property
    def _has_small_stem(self) -> bool:
        first = self._weights.get("conv1.weight")
        return first is not None and first.shape[-1] == 3


def published_start(name: str) -> Start:
    """For a timm name, a Hugging Face repository, or a folder laid out like one."""
    source = name.removeprefix("hf-hub:").removeprefix("hf_hub:").removeprefix("local-dir:")
    folder = Path(source).expanduser()
    if "/" not in source and not folder.is_dir():
        known = timm.list_pretrained()
        if not any(source in (model, model.partition(".")[0]) for model in known):
            raise unknown("pretrained model or file", name, known)
        return _TimmStart(source, {})

    def read(file: str) -> dict[str, Any]:
        with _fetching(name):
            path = folder / file if folder.is_dir() else Path(hf_hub_download(source, file))
            return json.loads(path.read_bytes())

    config = read("config.json")
    if "architecture" in config:
        place = f"local-dir:{folder}" if folder.is_dir() else f"hf-hub:{source}"
        return _TimmStart(place, config.get("model_args", {}), _exported_size(name, config))
    place = str(folder) if folder.is_dir() else source
    return _TransformersStart(place, read("preprocessor_config.json"))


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
