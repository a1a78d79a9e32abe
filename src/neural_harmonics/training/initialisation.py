"""From `--init` and `--backbone` to the weights that a run starts with."""

from pathlib import Path

import torch
from torch import nn

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.initial_weights import (
    InitialWeights,
    ModuleWeights,
    RandomWeights,
    RunWeights,
)
from neural_harmonics.models.opening import names_a_path
from neural_harmonics.models.pretrained import FileWeights, published_weights
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.runs.files import (
    CHECKPOINT_FILE,
    CONFIG_FILE,
    ENCODER_FILE,
    RUN_FILES,
    SUCCESSOR_FOLDER,
    UNTRAINED_FILE,
    is_finished,
    read_config,
    was_trained,
)
from neural_harmonics.runs.replacing import settle
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint
from neural_harmonics.training.config.defaults import default_backbone
from neural_harmonics.training.config.options import TrainOptions

_WEIGHT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar")


def choose_initial_weights(
    options: TrainOptions, module: nn.Module | None, device: torch.device, work: float, images: int
) -> InitialWeights:
    backbone = options.backbone if module is None else module
    if options.init is None:
        if module is not None:
            return ModuleWeights(module)
        if options.backbone is not None:
            return RandomWeights(options.backbone)
        return RandomWeights(default_backbone(options, device, work, images))
    settle(path := Path(options.init).expanduser())
    is_in_a_run = (path.parent / UNTRAINED_FILE).exists()
    weights: InitialWeights
    if (path / CONFIG_FILE).exists() and not (path / "config.json").exists():
        weights = _from_run(path / (ENCODER_FILE if is_finished(path) else CHECKPOINT_FILE), module)
    elif path.name in (ENCODER_FILE, UNTRAINED_FILE, CHECKPOINT_FILE) and is_in_a_run:
        weights = _from_run(path, module)
    elif path.is_file():
        if backbone is None:
            raise HarmonicsError(f"Say with --backbone which network {path} holds the weights of.")
        weights = FileWeights(path, backbone)
    elif not path.is_dir() and (path.suffix in _WEIGHT_SUFFIXES or names_a_path(options.init)):
        raise HarmonicsError(f"No such file or folder: {options.init}.")
    else:
        weights = published_weights(options.init)
    if options.backbone not in (None, weights.config.option):
        raise HarmonicsError(
            f"{options.init} is a {weights.config.option}, not a {options.backbone}. "
            "Leave --backbone out."
        )
    return weights


def require_apart(origin: str | None, run: Path, use: str) -> None:
    """Refuse to replace the run's own `init` or `teacher`, since it could not then be repeated."""
    folders = run, run / SUCCESSOR_FOLDER
    cleared = [(folder / name).resolve() for folder in folders for name in (".", *RUN_FILES)]
    if origin and Path(origin).expanduser().resolve() in cleared:
        raise HarmonicsError(
            f"A run cannot replace {origin}, which it {use}. Choose another --out."
        )


def _from_run(path: Path, module: nn.Module | None) -> RunWeights:
    if path.name != CHECKPOINT_FILE:
        state = EncoderState.read(path)
    elif not path.exists():
        raise HarmonicsError(f"{path.parent} has saved no trained weights. Leave --init out.")
    elif (checkpoint := Checkpoint.read(path.parent)).finished:
        state = EncoderState.read(path.with_name(ENCODER_FILE))
    else:
        state = checkpoint.encoder
    config = path.with_name(CONFIG_FILE)
    is_trained = not config.exists() or was_trained(read_config(config))
    return RunWeights(state.build(path.parent, module), is_trained)
