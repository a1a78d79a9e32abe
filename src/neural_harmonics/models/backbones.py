"""Choosing and building a backbone.

A backbone is built from a blueprint, plain JSON that is stored with the encoder. Defaults can
therefore change without changing how an old encoder opens.
"""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.models.compact import CompactNet, design_compact
from neural_harmonics.models.hugging_face import TRANSFORMERS, TransformersBackbone
from neural_harmonics.models.swift import SwiftNet, design_swift
from neural_harmonics.options import CUSTOM

Blueprint = dict[str, Any]

COMPACT, SWIFT, SWIFT_DEEP = OWN_BACKBONES = "compact", "swift", "swift_deep"
_LARGEST_FOR_SMALL_STEM = 64


def design_backbone(backbone: str | nn.Module, size: int, channels: int) -> Blueprint:
    if isinstance(backbone, nn.Module):
        return {"kind": CUSTOM, "name": type(backbone).__name__}
    if backbone == COMPACT:
        return {"kind": COMPACT, "name": COMPACT, "shape": design_compact(size, channels)}
    if backbone in (SWIFT, SWIFT_DEEP):
        shape = design_swift(size, channels, backbone == SWIFT_DEEP)
        return {"kind": SWIFT, "name": backbone, "shape": shape}
    return {
        "kind": "timm",
        "name": backbone,
        "options": {"in_chans": channels, **({"img_size": size} if fixed_size(backbone) else {})},
        "small_stem": is_resnet(backbone) and size <= _LARGEST_FOR_SMALL_STEM,
    }


def build_backbone(blueprint: Blueprint) -> nn.Module:
    if blueprint["kind"] == COMPACT:
        return CompactNet(**blueprint["shape"])
    if blueprint["kind"] == SWIFT:
        return SwiftNet(**blueprint["shape"])
    if blueprint["kind"] == TRANSFORMERS:
        return TransformersBackbone.rebuilt(**blueprint["shape"])
    require_backbone(blueprint["name"])
    model = timm.create_model(blueprint["name"], **{**blueprint["options"], "num_classes": 0})
    if blueprint["small_stem"]:
        _shrink_stem(model)
    return model


def require_backbone(name: str) -> None:
    if name == CUSTOM:
        raise HarmonicsError("A custom backbone is given from Python: train(..., backbone=module).")
    if "." in name and timm.is_model(name):
        raise HarmonicsError(
            f"{name} names pretrained weights. Start from them with --init {name}, or from "
            f"random ones with --backbone {name.split('.')[0]}."
        )
    if name not in OWN_BACKBONES and not timm.is_model(name):
        raise unknown("backbone", name, [*OWN_BACKBONES, *timm.list_models()])


def is_resnet(name: str) -> bool:
    return timm.models.is_model_in_modules(name, ["resnet"])


def is_well_known(name: str) -> bool:
    """Convolutions that BatchNorm follows, for images of any size, and no branch on a value."""
    return name in OWN_BACKBONES or is_resnet(name)


def fixed_size(name: str) -> int | None:
    """The usual input size of a timm model that takes only one size once built, such as a ViT."""
    config = timm.models.get_pretrained_cfg(name) if timm.is_model(name) else None
    return config.input_size[-1] if config and config.fixed_input_size else None


def pooled(output: Tensor) -> Tensor:
    """Average a feature map (N, d, H, W) or tokens (N, T, d) to features (N, d)."""
    if output.ndim == 2:
        return output
    return output.mean((2, 3) if output.ndim == 4 else 1)


def measure_backbone(backbone: nn.Module, size: int, channels: int) -> tuple[int, int]:
    """Return the width of the features, and the operations in one image's forward pass."""
    try:
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            output = backbone.eval()(torch.zeros(2, channels, size, size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise HarmonicsError(
            f"The backbone cannot take {size} px images of {channels} channels. Change it or "
            f"--image-size.\nIt said: {str(error).partition(chr(10))[0]}"
        ) from error
    if not isinstance(output, Tensor) or output.ndim not in (2, 3, 4):
        raise HarmonicsError("The backbone must return (N, d), (N, tokens, d) or (N, d, H, W).")
    return pooled(output).shape[1], counter.get_total_flops() // 2


def _shrink_stem(model: Any) -> None:
    """A 3 × 3 stride-1 first layer and no pooling: the usual stem discards a small image."""
    if isinstance(model.conv1, nn.Conv2d):
        old = model.conv1
        model.conv1 = nn.Conv2d(old.in_channels, old.out_channels, 3, padding=1, bias=False)
    else:
        model.conv1[0].stride = (1, 1)
    model.maxpool = nn.Identity()
