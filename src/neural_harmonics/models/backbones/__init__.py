"""The networks that give an image's features, and finding one's config by name or from JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import timm
from torch import nn

from neural_harmonics.default_recipe import LADDER
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.models.backbones.base import BackboneConfig, BackboneTraits
from neural_harmonics.models.backbones.compact import CompactConfig
from neural_harmonics.models.backbones.hugging_face import TransformersConfig
from neural_harmonics.models.backbones.levelled import LevelledConfig
from neural_harmonics.models.backbones.rare import RareConfig
from neural_harmonics.models.backbones.swift import SwiftConfig
from neural_harmonics.models.backbones.timm_models import TimmConfig
from neural_harmonics.models.backbones.twin import TwinConfig
from neural_harmonics.options import CUSTOM

_OWN: dict[str, type[BackboneConfig]] = {
    "compact": CompactConfig,
    "swift": SwiftConfig,
    "swift_deep": SwiftConfig,
    **dict.fromkeys(LADDER, TwinConfig),
}


@dataclass(frozen=True)
class CustomConfig(BackboneConfig):
    """Stands for a user's own module. `name` is that of its class."""

    kind = CUSTOM
    needs_module = True
    traits = BackboneTraits(may_skip_parameters=True)

    def build(self) -> nn.Module:
        raise HarmonicsError(f"{self.name} is your own module. Pass it, as backbone=module.")


_FAMILIES = (
    CompactConfig,
    CustomConfig,
    LevelledConfig,
    RareConfig,
    SwiftConfig,
    TimmConfig,
    TransformersConfig,
    TwinConfig,
)


def backbone_config(name: str) -> BackboneConfig:
    """Return the config of the network that `--backbone` names."""
    if name in _OWN:
        return _OWN[name](name)
    if name == CUSTOM:
        raise HarmonicsError("A custom backbone is given from Python: train(..., backbone=module).")
    if not timm.is_model(name):
        raise unknown("backbone", name, [*_OWN, *timm.list_models()])
    if "." in name:
        raise HarmonicsError(
            f"{name} names pretrained weights. Start from them with --init {name}, or from "
            f"random ones with --backbone {name.split('.')[0]}."
        )
    return TimmConfig(name)


def backbone_config_from_json(stored: Mapping[str, Any]) -> BackboneConfig:
    family = {family.kind: family for family in _FAMILIES}[stored["kind"]]
    fields = {name: value for name, value in stored.items() if name != "kind"}
    if "network" in fields:
        fields["network"] = backbone_config_from_json(fields["network"])
    return family(**fields)
