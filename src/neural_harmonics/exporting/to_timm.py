"""A folder that `timm.create_model("local-dir:…")` opens."""

import json
import shutil
import tempfile
from pathlib import Path

import safetensors.torch
import timm
import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.data.resizing import EvalTransform
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.exporting.checking import description, require_same_outputs
from neural_harmonics.files import HEADER_KEY, atomic_write, require_writable
from neural_harmonics.models.backbones.levelled import LevelledConfig
from neural_harmonics.models.backbones.timm_models import TimmConfig
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import cpu_copies

_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_CROP_MODES = {"stretch": "squash", "crop": "center", "pad": "border", "fold": "squash"}
# The stride of a stock ResNet's stem and pooling together.
_STOCK_STRIDE = 4


def export_timm(encoder: Encoder, folder: Path, overwrite: bool) -> str:
    """Write timm's folder, and return a line on how to use it."""
    config, weights = encoder.backbone_config, cpu_copies(encoder.backbone.state_dict())
    if isinstance(config, LevelledConfig):
        raise HarmonicsError(f"timm cannot build an adapted {config.name}. Use --format onnx.")
    has_small_stem = isinstance(config, TimmConfig) and config.small_stem
    if not isinstance(config, TimmConfig) or (has_small_stem and "conv1.weight" not in weights):
        raise HarmonicsError(
            f"timm cannot build this run's {config.name}{' stem' * has_small_stem}. "
            "Use --format onnx, or train with a timm --backbone such as resnet18."
        )
    require_writable(folder, "Choose another --out.")
    if not overwrite and (taken := [n for n in (_CONFIG, _WEIGHTS) if (folder / n).exists()]):
        raise HarmonicsError(
            f"{folder / taken[0]} exists. Choose another --out, or pass --overwrite."
        )

    enlargement = _STOCK_STRIDE if has_small_stem else 1
    with tempfile.TemporaryDirectory() as name:
        draft = Path(name)
        about = _hub_config(encoder, config, enlargement)
        (draft / _CONFIG).write_text(json.dumps(about, indent=2), "utf-8")
        stock = _with_stock_stem(weights) if has_small_stem else weights
        (draft / _WEIGHTS).write_bytes(safetensors.torch.save(stock))
        with torch.random.fork_rng(devices=[]):
            model = timm.create_model(f"local-dir:{draft}", pretrained=True).eval()

        def features(images: Tensor) -> Tensor:
            standard = encoder.scaling.standardise(images)
            return model(functional.interpolate(standard, scale_factor=enlargement))

        require_same_outputs(encoder, lambda images: [features(images)], "a timm model")
        for file in (_WEIGHTS, _CONFIG):
            with atomic_write(folder / file) as scratch:
                shutil.copyfile(draft / file, scratch)
    how = encoder.preprocessing
    enlarged = f", with each pixel then repeated to make {how.size * enlargement} px"
    return (
        f'Open it with timm.create_model("local-dir:{folder}", pretrained=True).\n'
        f"It takes {how.channels}-channel images of {how.size} px{enlarged * has_small_stem}."
    )


def _hub_config(encoder: Encoder, config: TimmConfig, enlargement: int) -> dict[str, object]:
    how = encoder.preprocessing
    side, is_enlarged = how.size * enlargement, enlargement > 1
    resize = how.transform or EvalTransform(1.0, "nearest" if is_enlarged else "bilinear", "round")
    options = {name: value for name, value in config.options.items() if name != "num_classes"}
    tag = options.pop("pretrained_cfg_overlay", {})
    return {
        "architecture": config.name,
        "num_classes": 0,
        "num_features": encoder.num_features,
        "model_args": {
            **options,
            **({"replace_stem_pool": True} if is_enlarged else {}),
        },
        "pretrained_cfg": {
            **tag,
            "input_size": [how.channels, side, side],
            "fixed_input_size": "img_size" in config.options,
            "interpolation": resize.interpolation,
            "crop_pct": resize.crop_pct,
            "crop_mode": _CROP_MODES[how.fit],
            "mean": how.mean,
            "std": how.std,
            "num_classes": 0,
        },
        HEADER_KEY: description(encoder),
    }


def _with_stock_stem(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """timm has no stem of stride 1, but its own equals ours on an image enlarged four times.

    Every third tap of its 7 × 7 filter then falls on one of three neighbouring pixels, at every
    second position. The convolution that takes the place of its pooling picks those positions.
    """
    small = weights["conv1.weight"]
    width = len(small)
    spread, picking = small.new_zeros(*small.shape[:2], 7, 7), small.new_zeros(width, width, 3, 3)
    spread[..., ::3, ::3], picking[..., 2, 2] = small, torch.eye(width)
    identity = torch.nn.BatchNorm2d(width)
    unchanged = identity.state_dict() | {"running_var": torch.ones(width) - identity.eps}
    return {
        **weights,
        "conv1.weight": spread,
        "maxpool.0.weight": picking,
        **{f"maxpool.1.{name}": tensor for name, tensor in unchanged.items()},
    }
