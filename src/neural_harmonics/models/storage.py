"""The encoder's file: safetensors weights, with JSON in the header that says how to rebuild it."""

import copy
import json
from dataclasses import asdict
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import nn

from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, replacing
from neural_harmonics.hardware import pick_device
from neural_harmonics.models.backbones import CUSTOM, build_backbone
from neural_harmonics.models.encoder import Encoder

ENCODER_FILE = "encoder.safetensors"
UNTRAINED_FILE = "untrained.safetensors"
_FORMAT = 1
_HEADER_KEY = "neural_harmonics"


def load(run: PathLike, *, backbone: nn.Module | None = None, device: str = "auto") -> Encoder:
    """Open the encoder of a run.

    Args:
        run: A folder that `train` wrote.
        backbone: For a run trained on your own torch module, a module of the same architecture.
            A run holds weights and no code. The module itself is left unchanged.
        device: auto, cpu, cuda or cuda:N.
    """
    return _read(Path(run).expanduser() / ENCODER_FILE, backbone, pick_device(device))


def load_untrained(trained: Encoder) -> Encoder:
    """Open the same network as it stood before the first step."""
    backbone = trained.backbone if trained._blueprint["kind"] == CUSTOM else None
    return _read(trained.run / UNTRAINED_FILE, backbone, trained._mean.device)


def save(encoder: Encoder, name: str) -> None:
    header = {
        "format": _FORMAT,
        "backbone": encoder._blueprint,
        "widths": encoder._widths,
        "preprocessing": asdict(encoder._preprocessing),
    }
    # safetensors refuses tensors that are channels-last or share memory.
    tensors = {
        key: tensor.to("cpu", copy=True).contiguous()
        for key, tensor in encoder.state_dict().items()
    }
    with replacing(encoder.run / name) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def _read(path: Path, backbone: nn.Module | None, device: torch.device) -> Encoder:
    if not path.is_file():
        raise HarmonicsError(
            f"{path.parent} is not a finished run: it has no {path.name}. "
            "Give the folder that train's --out named."
        )
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise HarmonicsError(f"{path} is damaged or is not an encoder. Copy it again.") from error
    if header["format"] > _FORMAT:
        raise HarmonicsError(
            f"{path} has format {header['format']}, and this release reads up to {_FORMAT}. "
            "Upgrade neural-harmonics."
        )

    blueprint = header["backbone"]
    if blueprint["kind"] == CUSTOM and backbone is None:
        raise HarmonicsError(
            f"{path.parent} was trained on your own {blueprint['name']} module. "
            "Open it from Python, with load(run, backbone=module)."
        )
    # Building draws initial weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]):
        backbone = build_backbone(blueprint) if backbone is None else copy.deepcopy(backbone)
        preprocessing = Preprocessing(**header["preprocessing"])
        encoder = Encoder(
            backbone, blueprint, header["widths"], preprocessing, path.parent.absolute()
        )
    try:
        encoder.load_state_dict(tensors)
    except RuntimeError as error:
        mismatch = str(error).splitlines()[1].strip()[:200]
        raise HarmonicsError(
            f"The weights in {path} do not fit the backbone.\n{mismatch}"
        ) from error
    return encoder.to(device).eval()
