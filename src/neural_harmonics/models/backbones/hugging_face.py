"""A vision model of the transformers library, or its image tower, as a backbone."""

import inspect
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NotRequired, Self, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.models.backbones.base import BackboneConfig, BackboneTraits
from neural_harmonics.models.backbones.positions import holds_positions, with_fewer_positions
from neural_harmonics.models.backbones.transformers_loading import (
    PATCH_ARGUMENTS,
    empty_model,
    has_two_towers,
    image_method,
    image_model_class,
    load_model,
    quietly,
    transformers_library,
)

_TOWERS = ("vision_config", "image_config")


class TransformersShape(TypedDict):
    """The stored arguments of `TransformersBackbone.rebuilt`."""

    config: dict[str, Any]
    has_pooler: bool
    averages_tokens: NotRequired[bool]
    is_bgr: NotRequired[bool]
    left_out: NotRequired[list[str]]
    is_projected: NotRequired[bool]


@dataclass(frozen=True)
class TransformersConfig(BackboneConfig):
    """`name` is the model's type."""

    kind = "transformers"
    traits = BackboneTraits(may_skip_parameters=True, may_be_wrapped=True)

    shape: TransformersShape

    def build(self) -> nn.Module:
        return TransformersBackbone.rebuilt(**self.shape)

    def for_channels(self, channels: int) -> Self:
        other = self.with_setting(num_channels=channels)
        other.shape.pop("is_bgr", None)
        return other

    def with_setting(self, **change: object) -> Self:
        """Change the part of the library's config that is about images."""
        shape = self.shape.copy()
        config = shape["config"]
        towers = {tower: config[tower] | change for tower in _TOWERS if config.get(tower)}
        shape["config"] = config | (towers or change)
        return replace(self, shape=shape)

    def shrunk(self, network: Any, size: int) -> tuple["TransformersConfig", nn.Module]:
        small = network.for_size(size) or network
        return small.backbone_config(), small

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        features, _, maps = self.unpooled(network, images)
        return features, maps

    def unpooled(self, network: Any, images: Tensor) -> tuple[Tensor, Tensor, Sequence[Tensor]]:
        output = network.run(images, output_hidden_states=True)
        states = output.get("hidden_states") or ()

        def normalised(depth: int) -> Tensor:
            """A few tokens are far longer than the rest, and would be all that a mean shows."""
            state = states[depth]
            return functional.layer_norm(state, state.shape[-1:]) if state.ndim == 3 else state

        last = output.get("last_hidden_state", features := network.features_of(output))
        return features, last, LazySequence(len(states), normalised)

    @property
    def format(self) -> int:
        if self.shape.keys() & {"left_out", "is_projected"}:
            return 7
        return 1 if self.shape.keys() == {"config", "has_pooler"} else 2


class TransformersBackbone(nn.Module):
    """Gives the model's pooled output, or else its class token, or else the mean of its tokens.

    The parts that are `left_out`, such as a text tower, pass their input on and hold no weights.
    """

    def __init__(
        self,
        model: Any,
        has_pooler: bool,
        averages_tokens: bool = False,
        is_bgr: bool = False,
        left_out: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.model, self._has_pooler = model, has_pooler
        self._averages_tokens, self._is_bgr = averages_tokens, is_bgr
        self._left_out: list[str] = []
        self.leave_out(left_out)
        if not has_pooler:
            model.pooler = None
        arguments = inspect.signature(image_method(model)).parameters
        can_resize = "interpolate_pos_encoding" in arguments
        self._settings = {"interpolate_pos_encoding": True} if can_resize else {}
        self._takes_patches = set(PATCH_ARGUMENTS) <= arguments.keys()
        # A masked autoencoder shuffles its patches and drops most of them, even in evaluation.
        is_masked = "noise" in arguments and hasattr(model.config, "mask_ratio")
        self._shuffles = is_masked and isinstance(model.config.patch_size, int)
        if is_masked:
            model.config.mask_ratio = 0.0
        model.config.return_dict = True
        self.register_load_state_dict_pre_hook(_rename_old_tensors)

    @classmethod
    def rebuilt(cls, config: dict[str, Any], is_projected: bool = False, **settings: Any) -> Self:
        with quietly():
            about = transformers_library().AutoConfig.for_model(**config)
        about.architectures = about.architectures if is_projected else None
        kind = image_model_class(about, "The run's model")
        return cls(empty_model(kind, about), **settings)

    def for_size(self, size: int) -> Self | None:
        """Return a network with these weights, and its position embeddings shrunk for `size`.

        It is None if nothing needs that, or if the library has no such embeddings to interpolate.
        """
        weights, own = self.state_dict(), getattr(self.image_config, "image_size", None)
        interpolates = any(hasattr(each, "interpolate_pos_encoding") for each in self.modules())
        if not (own and interpolates and any(map(holds_positions, weights))):
            return None
        config = self.backbone_config().with_setting(
            image_size=size if isinstance(own, int) else [size, size]
        )
        other = self.rebuilt(**config.shape)
        if not (fitted := with_fewer_positions(weights, other.state_dict())):
            return None
        other.load_state_dict(fitted, assign=True)
        return other

    @property
    def image_config(self) -> Any:
        return image_config_of(self.model.config)

    def leave_out(self, parts: Sequence[str]) -> None:
        for part in parts:
            setattr(self.model, part, nn.Identity())
        self._left_out = sorted({*self._left_out, *parts})

    def backbone_config(self) -> TransformersConfig:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        unused = ("id2label", "label2id", "_name_or_path")
        kept = {key: value for key, value in config.items() if key not in unused}
        shape: TransformersShape = {"config": kept, "has_pooler": self._has_pooler}
        if self._averages_tokens:
            shape["averages_tokens"] = True
        if self._is_bgr:
            shape["is_bgr"] = True
        if self._left_out:
            shape["left_out"] = self._left_out
        if type(self.model).__name__.endswith("WithProjection"):
            shape["is_projected"] = True
        return TransformersConfig(self.model.config.model_type, shape)

    def forward(self, images: Tensor) -> Tensor:
        return self.features_of(self.run(images))

    def run(self, images: Tensor, **settings: Any) -> Any:
        settings |= self._settings | {"pixel_values": images.flip(1) if self._is_bgr else images}
        if self._takes_patches:
            settings |= _as_patches(settings["pixel_values"], self.image_config.patch_size)
        if self._shuffles:
            patches = (images.shape[-1] // self.image_config.patch_size) ** 2
            order = torch.arange(patches, device=images.device)
            settings["noise"] = order.expand(images.shape[0], -1)
        is_tower = has_two_towers(self.model)
        return (self.model.get_image_features if is_tower else self.model)(**settings)

    def features_of(self, output: Any) -> Tensor:
        features = output.get("image_embeds", output.get("pooler_output"))
        # A tower may project each of its tokens, and leave the choice among them to its caller.
        if features is not None and not (features.ndim == 3 and has_two_towers(self.model)):
            return features.flatten(1)
        if (hidden := output.get("last_hidden_state") if features is None else features) is None:
            raise HarmonicsError(
                f"A {type(self.model).__name__} gives {abbreviate([*output], 3)}, and no features "
                "of the whole image. Choose an encoder of images, such as facebook/dinov2-small."
            )
        return hidden[:, 0] if hidden.ndim == 3 and not self._averages_tokens else hidden


def image_config_of(config: Any) -> Any:
    """Return the part of a model's config that is about images."""
    return next(filter(None, (getattr(config, tower, None) for tower in _TOWERS)), config)


def _as_patches(images: Tensor, patch: int) -> dict[str, Tensor]:
    """Cut square images up as the processor of a NaFlex model does."""
    count, side = images.shape[0], images.shape[-1] // patch
    grid = images.unflatten(3, (side, patch)).unflatten(2, (side, patch))
    return {
        "pixel_values": grid.permute(0, 2, 4, 3, 5, 1).flatten(3).flatten(1, 2),
        "pixel_attention_mask": images.new_ones(count, side**2, dtype=torch.int32),
        "spatial_shapes": images.new_full((count, 2), side, dtype=torch.int64),
    }


def _rename_old_tensors(backbone: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """transformers renames tensors between its releases, and converts only in `from_pretrained`."""
    model, prefix = backbone.model, f"{prefix}model."
    given = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    if not given.keys() - (names := model.state_dict().keys()):
        return
    with torch.random.fork_rng(devices=[]):
        converted, report = load_model(type(model), None, model.config, state_dict=given)
    if report["unexpected_keys"] or report["mismatched_keys"] or names & report["missing_keys"]:
        return
    for key in given:
        del state[prefix + key]
    state |= {prefix + key: value for key, value in converted.state_dict().items() if key in names}
