"""The encoder's file: safetensors weights, with JSON in the header that says how to rebuild it."""

import copy
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import nn

from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, PathLike, read_tensors, replacing, require_format
from neural_harmonics.hardware import pick_device
from neural_harmonics.models.backbones import build_backbone
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.options import CUSTOM
from neural_harmonics.run_files import ENCODER_FILE, UNTRAINED_FILE
from neural_harmonics.spectral.ritz import Harmonics

_FORMAT = 1
_HARMONICS = "harmonics."


class Packed(NamedTuple):
    """An encoder as plain data."""

    header: dict[str, Any]
    tensors: dict[str, torch.Tensor]


def load(run: PathLike, *, backbone: nn.Module | None = None, device: str = "auto") -> Encoder:
    """Open the encoder of a run.

    Args:
        run: A folder that `train` wrote.
        backbone: For a run trained on your own torch module, a module of the same architecture.
            A run holds weights and no code. The module itself is left unchanged.
        device: auto, cpu, cuda or cuda:N.
    """
    folder, place = Path(run).expanduser(), pick_device(device)
    return unpack(read_packed(folder / ENCODER_FILE), folder, backbone).to(place)


def load_untrained(trained: Encoder) -> Encoder:
    """Open the same network as it stood before the first step."""
    backbone = trained.backbone if trained._blueprint["kind"] == CUSTOM else None
    packed = read_packed(trained.run / UNTRAINED_FILE)
    return unpack(packed, trained.run, backbone).to(trained._device)


def save(encoder: Encoder, name: str) -> None:
    write_tensors(encoder.run / name, *pack(encoder))


def pack(encoder: Encoder) -> Packed:
    header = {
        "format": _FORMAT,
        "backbone": encoder._blueprint,
        "widths": encoder._widths,
        "preprocessing": asdict(encoder._preprocessing),
    }
    tensors = storable(encoder.state_dict())
    for key, values in vars(encoder._harmonics).items() if encoder._harmonics else ():
        tensors[_HARMONICS + key] = torch.from_numpy(values.copy())
    return Packed(header, tensors)


def write_tensors(path: Path, header: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(header)}))


def digest(encoder: Encoder) -> str:
    """A fingerprint of the backbone's weights, which ties a classifier to them."""
    fingerprint = hashlib.sha256()
    for _, tensor in sorted(storable(encoder.backbone.state_dict()).items()):
        fingerprint.update(tensor.flatten().view(torch.uint8).numpy().data)
    return fingerprint.hexdigest()


def storable(state: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    # safetensors refuses tensors that are channels-last or share memory.
    return {key: tensor.to("cpu", copy=True).contiguous() for key, tensor in state.items()}


def read_packed(path: Path) -> Packed:
    if not path.is_file():
        is_under_way = path.name == ENCODER_FILE and path.with_name(UNTRAINED_FILE).exists()
        remedy = (
            "Finish it with train --resume."
            if is_under_way
            else "Give the folder that train's --out named."
        )
        raise HarmonicsError(
            f"{path.parent} is not a finished run: it has no {path.name}. {remedy}"
        )
    return Packed(*read_tensors(path, "pt", _FORMAT))


def unpack(packed: Packed, run: Path, backbone: nn.Module | None) -> Encoder:
    header, tensors = packed.header, dict(packed.tensors)
    require_format(run, header["format"], _FORMAT)
    blueprint = header["backbone"]
    if blueprint["kind"] == CUSTOM and backbone is None:
        raise HarmonicsError(
            f"{run} was trained on your own {blueprint['name']} module. "
            "Open it from Python, and pass backbone=module."
        )
    # Building draws initial weights, which must not move the caller's random state.
    with torch.random.fork_rng(devices=[]):
        backbone = build_backbone(blueprint) if backbone is None else copy.deepcopy(backbone)
        preprocessing = Preprocessing.from_json(header["preprocessing"])
        encoder = Encoder(backbone, blueprint, header["widths"], preprocessing, run.absolute())
    if keys := [key for key in tensors if key.startswith(_HARMONICS)]:
        arrays = {key.removeprefix(_HARMONICS): tensors.pop(key).numpy() for key in keys}
        encoder._harmonics = Harmonics(**arrays)
    try:
        encoder.load_state_dict(tensors)
    except RuntimeError as error:
        mismatch = str(error).splitlines()[1].strip()[:200]
        raise HarmonicsError(
            f"The weights in {run} do not fit the backbone.\n{mismatch}"
        ) from error
    return encoder.cpu().eval()
