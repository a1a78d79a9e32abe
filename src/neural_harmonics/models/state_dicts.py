"""Reading a file of weights, and putting every one of them in its place."""

import copy
import pickle
import re
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn

from neural_harmonics.errors import HarmonicsError, abbreviate

# Where training programs put the weights, and what their wrappers put before each name.
_CONTAINERS = ("state_dict", "model_state_dict", "model")
_WRAPPERS = re.compile(r"^((module|_orig_mod|model|backbone|encoder|encoder_q|base_encoder)\.)+")
# Plain data that training programs save beside the weights: their arguments, and NumPy scores.
_HARMLESS: list[Any] = [
    Namespace,
    np.dtype,
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i8")),
]


def read_weights(path: Path) -> dict[str, Tensor]:
    """Read the tensors, and strip wrappers' prefixes from their names. It runs no code."""
    try:
        if path.suffix.lower() == ".safetensors":
            stored: Any = safetensors.torch.load_file(path)
        else:
            with torch.serialization.safe_globals(_HARMLESS):
                stored = torch.load(path, map_location="cpu", weights_only=True)
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        RuntimeError,
        EOFError,
        KeyError,
        IndexError,
    ) as error:
        raise HarmonicsError(
            f"{path} is damaged, or holds Python objects and not weights alone. "
            "If you trust it, open it with "
            "torch.load(weights_only=False), and save its state_dict alone."
        ) from error
    if isinstance(stored, Mapping):
        stored = next(
            (stored[k] for k in _CONTAINERS if isinstance(stored.get(k), Mapping)), stored
        )
    entries = stored.items() if isinstance(stored, Mapping) else ()
    if not (tensors := {name: value for name, value in entries if isinstance(value, Tensor)}):
        keys = f" Its keys are {abbreviate([*stored])}." if entries else ""
        raise HarmonicsError(f"Cannot find the weights in {path}.{keys} Save one state_dict alone.")
    return _unwrapped(tensors, str(path))


def load_weights(backbone: nn.Module, weights: Mapping[str, Tensor], source: str) -> None:
    """Copy `weights` into the backbone, without their heads. Any other difference is an error."""
    own, weights = _unwrapped(backbone.state_dict(), "The backbone"), _unwrapped(weights, source)
    remedy = "Check --backbone and --image-size."
    if not own.keys() & weights.keys():
        raise HarmonicsError(
            f"{source} has names like {next(iter(weights))}, and the backbone names like "
            f"{next(iter(own), 'none')}. Check --backbone, or rename the tensors."
        )
    if lacking := [n for n in own if n not in weights and not n.endswith("num_batches_tracked")]:
        raise HarmonicsError(
            f"{source} lacks {len(lacking)} of the backbone's tensors, such as {lacking[0]}. "
            "Check --backbone."
        )
    # A ResNet-34 holds every tensor of a ResNet-18.
    parts = {name.partition(".")[0] for name in own} - {"head"}
    if extra := [name for name in weights if name not in own and name.partition(".")[0] in parts]:
        raise HarmonicsError(f"The backbone has no place for {extra[0]}, of {source}. {remedy}")
    for name in (name for name in own if name in weights):
        place, tensor = own[name], weights[name]
        if tensor.ndim == place.ndim == 4 and tensor.shape[1] == 3 != place.shape[1]:
            tensor = adapt_input_conv(place.shape[1], tensor)
        if tensor.shape != place.shape:
            raise HarmonicsError(
                f"{name} has shape {tuple(tensor.shape)} in {source}, and the backbone needs "
                f"{tuple(place.shape)}. {remedy}"
            )
        place.copy_(tensor.detach())


def sharing_weights(network: nn.Module) -> nn.Module:
    """Copy everything but the memory of the parameters. The copy may be run or moved freely."""
    shared = {
        id(each): nn.Parameter(each.detach(), each.requires_grad) for each in network.parameters()
    }
    return copy.deepcopy(network, shared)


def detached(network: nn.Module) -> nn.Module:
    """Such a copy on the CPU, in evaluation mode, which never learns."""
    return sharing_weights(network).requires_grad_(False).cpu().eval()


def _unwrapped(weights: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
    names: dict[str, str] = {}
    for name in weights:
        bare = _WRAPPERS.sub("", name.replace("._orig_mod.", "."))
        if names.setdefault(bare, name) != name:
            raise HarmonicsError(f"{source} holds both {names[bare]} and {name}. Keep one network.")
    return {bare: weights[name] for bare, name in names.items()}
