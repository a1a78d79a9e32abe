"""From a transformers repository to a backbone that holds its makers' weights, and no others."""

from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.backbones.hugging_face import TransformersBackbone
from neural_harmonics.models.backbones.transformers_loading import (
    has_two_towers,
    image_model_class,
    load_model,
    quietly,
    transformers_library,
)
from neural_harmonics.models.hub import CONFIG, ModelFile, Repository, translate_hub_errors

_CLASS_TOKENS = ("cls_token", "class_embedding")


def read_config(repository: Repository, file: ModelFile) -> Any:
    """Return the library's config of a model of images, and refuse any other."""
    library, name, kind = transformers_library(), repository.name, file.get("model_type", "")
    if kind not in library.CONFIG_MAPPING and "auto_map" not in file:
        raise HarmonicsError(
            f"{name} is a {kind} model, which transformers {library.__version__} does not know. "
            "Upgrade transformers, or choose another model."
            if kind
            else f"{name} is for neither timm nor transformers: its {CONFIG} names no architecture "
            "and no model_type. For a file of weights, use train --init with --backbone."
        )
    if file.get("quantization_config"):
        raise HarmonicsError(
            f"{name} is quantised, and such layers may download compiled code. Choose the model "
            "that it was made from."
        )
    with translate_hub_errors(name), quietly():
        config = library.AutoConfig.from_pretrained(
            repository.place, revision=repository.revision, trust_remote_code=False
        )
        image_model_class(config, name)
    return config


def read_model(repository: Repository, config: Any) -> tuple[Any, set[str]]:
    """Return the model, and the names of the tensors that its files lack."""
    name = repository.name
    with translate_hub_errors(name):
        model, report = load_model(
            image_model_class(config, name), repository.place, config, revision=repository.revision
        )
    if report["mismatched_keys"]:
        key, stored, needed = min(report["mismatched_keys"])
        raise HarmonicsError(
            f"{key} has shape {tuple(stored)} in {name}, and its {CONFIG} needs {tuple(needed)}. "
            "Download or save the model again."
        )
    return model, set(report["missing_keys"])


def lacking(name: str, tensors: Collection[str]) -> HarmonicsError:
    return HarmonicsError(
        f"{name} lacks {len(tensors)} of its model's tensors, such as {min(tensors)}. "
        "Download or save it again."
    )


@torch.no_grad()
def as_backbone(
    name: str, model: Any, missing: set[str], is_bgr: bool, trial: Tensor
) -> TransformersBackbone:
    """The library draws `missing` tensors at random, so the features may depend on none of them."""
    # A classifier's checkpoint has neither the pooler nor the projection of the model it came from.
    absent = [
        part
        for part, module in model.named_children()
        if (keys := module.state_dict(prefix=f"{part}.").keys()) and keys <= missing
    ]
    has_pooler = "pooler" not in absent
    pools = has_pooler and getattr(model, "pooler", None) is not None
    has_token = any(key.endswith(_CLASS_TOKENS) for key, _ in model.named_parameters())
    backbone = TransformersBackbone(model, has_pooler, not (pools or has_token), is_bgr)
    if has_two_towers(model):
        backbone.leave_out(_idle_parts(backbone, trial))
        if model.config.architectures not in (None, [type(model).__name__]):
            backbone.leave_out([part for part in absent if part.endswith("projection")])

    if drawn := {key: tensor for key, tensor in model.state_dict().items() if key in missing}:
        for tensor in drawn.values():
            tensor.copy_(1 + torch.rand(tensor.shape))
        features = backbone(trial)
        for tensor in drawn.values():
            tensor.zero_()
        if not torch.equal(features, backbone(trial)):
            raise lacking(name, drawn)
    return backbone


def _idle_parts(backbone: TransformersBackbone, trial: Tensor) -> list[str]:
    """Return the parts of the model that an image never reaches."""
    idle = dict(backbone.model.named_children())

    def reached(part: str, *_: object) -> None:
        idle.pop(part, None)

    with ExitStack() as hooks:
        for part, child in idle.items():
            for module in child.modules():
                hooks.enter_context(module.register_forward_pre_hook(partial(reached, part)))
        backbone(trial)
    return [*idle]
