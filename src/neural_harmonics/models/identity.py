"""Digests that tell one network from another, and so can stand for it while it is not loaded."""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from xxhash import xxh3_128

from neural_harmonics.features.runtime import Layer
from neural_harmonics.files import digest_of
from neural_harmonics.models.backbones.base import BackboneConfig
from neural_harmonics.models.backbones.levelled import LevelledNet
from neural_harmonics.models.backbones.positions import holds_positions
from neural_harmonics.models.base import Identity

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder

_NOT_SETTINGS = ("training", "name_or_path")
_KNOWN_CODE = ("neural_harmonics", "timm", "torch", "torchvision", "transformers")


def identity_of(encoder: "Encoder", layer: Layer) -> Identity:
    networks = [encoder.backbone] + [encoder.projector] * (layer != "backbone")
    digests = [*map(_weights_of, networks)]
    if layer == "harmonics" and encoder.harmonics:
        digests += [xxh3_128(x.tobytes()).hexdigest() for x in vars(encoder.harmonics).values()]
    whole = inner = "-".join(digests), _architecture_of(encoder.backbone_config, *networks)
    if layer == "backbone" and isinstance(encoder.backbone, LevelledNet):
        network, config = encoder.backbone.summariser.network, encoder.backbone.summariser.config
        inner = _weights_of(network), _architecture_of(config, network)
    return Identity(*whole, *inner, _has_users_code(encoder))


def stored_name_of(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for _, tensor in sorted(network.state_dict().items()):
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def is_same_model(first: "Encoder", second: "Encoder") -> bool:
    """At any sizes, so the position embeddings are not compared."""
    ours, theirs = (each.backbone.state_dict() for each in (first, second))
    return ours.keys() == theirs.keys() and all(
        holds_positions(name) or ours[name].cpu().equal(theirs[name].cpu()) for name in ours
    )


def _weights_of(network: nn.Module) -> str:
    return _digest(network.state_dict().values())


def _architecture_of(config: BackboneConfig, *networks: nn.Module) -> str:
    """A user may have swapped an activation, or set another kind of pooling."""
    modules = [module for network in networks for module in network.modules()]
    kinds = [type(module).__name__ for module in modules]
    settings = [
        f"{name}={value!r}"
        for module in modules
        for name, value in vars(module).items()
        if name not in _NOT_SETTINGS and not name.startswith("_")
        if isinstance(value, int | float | str | tuple | None)
    ]
    buffers = _digest(buffer for network in networks for buffer in network.buffers())
    return digest_of([config.to_json(), kinds, settings, buffers])


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = xxh3_128()
    for tensor in tensors:
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _has_users_code(encoder: "Encoder") -> bool:
    """A module or a hook of the user's own may change while its weights do not."""
    code: list[object] = []
    for module in encoder.modules():
        hooks = *module._forward_hooks.values(), *module._forward_pre_hooks.values()
        code += [type(module), module.forward, *hooks]
    libraries = {str(getattr(each, "__module__", "")).partition(".")[0] for each in code}
    return encoder.backbone_config.needs_module or not libraries.issubset(_KNOWN_CODE)
