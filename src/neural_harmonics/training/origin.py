"""From `--init` and `--backbone` to the network that a run starts as."""

from pathlib import Path

import torch
from torch import nn

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.pretrained import FileStart, published_start
from neural_harmonics.models.starts import RandomStart, RunStart, Start
from neural_harmonics.models.storage import read_packed, unpack
from neural_harmonics.run_files import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    ENCODER_FILE,
    RUN_FILES,
    UNTRAINED_FILE,
    is_finished,
)
from neural_harmonics.training.checkpoint import Checkpoint
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.defaults import usual_backbone

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar")


def choose_start(options: TrainOptions, module: nn.Module | None, device: torch.device) -> Start:
    backbone = options.backbone if module is None else module
    if options.init is None:
        return RandomStart(usual_backbone(options, device) if backbone is None else backbone)
    path = Path(options.init).expanduser()
    start: Start
    if (path / CONFIG_FILE).exists() and not (path / "config.json").exists():
        start = _from_run(path / (ENCODER_FILE if is_finished(path) else CHECKPOINT_FILE), module)
    elif path.name in (ENCODER_FILE, UNTRAINED_FILE, CHECKPOINT_FILE) and _is_in_a_run(path):
        start = _from_run(path, module)
    elif path.is_file():
        if backbone is None:
            raise HarmonicsError(f"Say with --backbone which network {path} holds the weights of.")
        start = FileStart(path, RandomStart(backbone))
    elif not path.is_dir() and (path.suffix in _WEIGHT_SUFFIXES or _is_a_path(options.init)):
        raise HarmonicsError(f"No such file or folder: {options.init}.")
    else:
        start = published_start(options.init)
    if options.backbone not in (None, start.name):
        raise HarmonicsError(
            f"{options.init} is a {start.name}, not a {options.backbone}. Leave --backbone out."
        )
    return start


def require_apart(init: str | None, run: Path) -> None:
    """A new run clears its folder before it has a checkpoint of its own."""
    cleared = [(run / name).resolve() for name in (".", *RUN_FILES)]
    if init and Path(init).expanduser().resolve() in cleared:
        raise HarmonicsError(
            f"A run cannot replace {init}, which it starts from. Choose another --out."
        )


def _from_run(path: Path, module: nn.Module | None) -> RunStart:
    if path.name != CHECKPOINT_FILE:
        packed = read_packed(path)
    elif not path.exists():
        raise HarmonicsError(f"{path.parent} has saved no trained weights. Leave --init out.")
    elif (saved := Checkpoint.read(path.parent)).finished:
        packed = read_packed(path.with_name(ENCODER_FILE))
    else:
        packed = saved.encoder
    return RunStart(unpack(packed, path.parent, module))


def _is_in_a_run(path: Path) -> bool:
    return (path.parent / UNTRAINED_FILE).exists()


def _is_a_path(name: str) -> bool:
    """A repository's name is owner/model, so nothing else with a slash is sent to the hub."""
    if ":" in name:
        return False
    return (
        name.startswith((".", "~", "/"))
        or name.count("/") > 1
        or ("/" in name and Path(name).parent.is_dir())
    )
