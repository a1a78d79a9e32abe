"""A vision model of the transformers library, as a backbone."""

import inspect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, NotRequired, Self, TypedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import shows_bars
from neural_harmonics.models.backbones.base import BackboneConfig, BackboneTraits

_CLASS_TOKENS = ("cls_token", "class_embedding")
# A config may name a repository of compiled kernels in either of these. None is torch's own code.
_INSTALLED_LAYERS = {"attn_implementation": None, "experts_implementation": None}


class TransformersShape(TypedDict):
    """The stored arguments of `TransformersBackbone.rebuilt`."""

    config: dict[str, object]
    has_pooler: bool
    averages_tokens: NotRequired[bool]
    is_bgr: NotRequired[bool]


@dataclass(frozen=True)
class TransformersConfig(BackboneConfig):
    """`name` is the model's type."""

    kind = "transformers"
    traits = BackboneTraits(may_skip_parameters=True, may_be_wrapped=True)

    shape: TransformersShape

    def build(self) -> nn.Module:
        return TransformersBackbone.rebuilt(**self.shape)

    def for_channels(self, channels: int) -> Self:
        shape = self.shape.copy()
        shape["config"] = shape["config"] | {"num_channels": channels}
        shape.pop("is_bgr", None)
        return replace(self, shape=shape)

    def intermediates(self, network: Any, images: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
        output = network.run(images, output_hidden_states=True)
        states = output.hidden_states or ()

        def normalised(depth: int) -> Tensor:
            """A few tokens are far longer than the rest, and would be all that a mean shows."""
            state = states[depth]
            return functional.layer_norm(state, state.shape[-1:]) if state.ndim == 3 else state

        return network.features_of(output), LazySequence(len(states), normalised)

    @property
    def format(self) -> int:
        return 1 if self.shape.keys() == {"config", "has_pooler"} else 2


class TransformersBackbone(nn.Module):
    """Gives the model's pooled output, or else its class token, or else the mean of its tokens."""

    def __init__(
        self, model: Any, has_pooler: bool, averages_tokens: bool = False, is_bgr: bool = False
    ) -> None:
        super().__init__()
        self.model, self._has_pooler = model, has_pooler
        self._averages_tokens, self._is_bgr = averages_tokens, is_bgr
        if not has_pooler:
            model.pooler = None
        arguments = inspect.signature(model.forward).parameters
        can_resize = "interpolate_pos_encoding" in arguments
        self._settings = {"interpolate_pos_encoding": True} if can_resize else {}
        # A masked autoencoder shuffles its patches and drops most of them, even in evaluation.
        self._shuffles = "noise" in arguments and hasattr(model.config, "mask_ratio")
        if self._shuffles:
            model.config.mask_ratio = 0.0
        self.register_load_state_dict_pre_hook(_rename_old_tensors)

    @classmethod
    def pretrained(cls, source: str, is_bgr: bool) -> Self:
        with _quietly():
            library = transformers_library()
            config = library.AutoConfig.from_pretrained(source, trust_remote_code=False)
            model, loading = _load(library.AutoModel, source, config)
        if model.main_input_name != "pixel_values":
            raise HarmonicsError(
                f"{source} is a {type(model).__name__}, not a model of images alone. "
                "Choose a vision model, or timm's copy of this one's image tower."
            )
        # A classifier's checkpoint has no pooler, and the library would make up a random one.
        if lacking := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
            raise HarmonicsError(f"{source} lacks the tensor {min(lacking)}.")
        has_pooler = not loading["missing_keys"]
        pools = has_pooler and getattr(model, "pooler", None) is not None
        has_token = any(name.endswith(_CLASS_TOKENS) for name, _ in model.named_parameters())
        return cls(model, has_pooler, not (pools or has_token), is_bgr)

    @classmethod
    def rebuilt(cls, config: dict[str, object], **settings: bool) -> Self:
        library = transformers_library()
        model = library.AutoModel.from_config(
            library.AutoConfig.for_model(**config), **_INSTALLED_LAYERS
        )
        return cls(model, **settings)

    def backbone_config(self) -> TransformersConfig:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        unused = ("id2label", "label2id", "_name_or_path")
        kept = {key: value for key, value in config.items() if key not in unused}
        shape: TransformersShape = {"config": kept, "has_pooler": self._has_pooler}
        if self._averages_tokens:
            shape["averages_tokens"] = True
        if self._is_bgr:
            shape["is_bgr"] = True
        return TransformersConfig(self.model.config.model_type, shape)

    def forward(self, images: Tensor) -> Tensor:
        return self.features_of(self.run(images))

    def run(self, images: Tensor, **settings: Any) -> Any:
        settings |= self._settings
        if self._shuffles:
            patches = (images.shape[-1] // self.model.config.patch_size) ** 2
            order = torch.arange(patches, device=images.device)
            settings["noise"] = order.expand(images.shape[0], -1)
        return self.model(pixel_values=images.flip(1) if self._is_bgr else images, **settings)

    def features_of(self, output: Any) -> Tensor:
        features = getattr(output, "pooler_output", None)
        if features is not None:
            return features.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 and not self._averages_tokens else hidden


def _load(kind: Any, source: str | None, config: Any, **options: Any) -> Any:
    """Return a model and the report of its loading. No code is downloaded, now or in training."""
    return kind.from_pretrained(
        source,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
        use_kernels=False,
        **_INSTALLED_LAYERS,
        **options,
    )


@contextmanager
def _quietly() -> Iterator[None]:
    """The library would warn of the heads and the pooler that are left out on purpose."""
    logs = transformers_library().utils.logging
    verbosity = logs.get_verbosity()
    hides_bars = logs.is_progress_bar_enabled() and not shows_bars()
    logs.set_verbosity_error()
    if hides_bars:
        logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if hides_bars:
            logs.enable_progress_bar()


def transformers_library() -> ModuleType:
    """It takes seconds to import, so only a model that needs it pays for that."""
    import transformers

    return transformers


def _rename_old_tensors(backbone: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """transformers renames tensors between its releases, and converts only in `from_pretrained`."""
    model, prefix = backbone.model, f"{prefix}model."
    given = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    if not given.keys() - (names := model.state_dict().keys()):
        return
    with _quietly(), torch.random.fork_rng(devices=[]):
        converted, loading = _load(type(model), None, model.config, state_dict=given)
    if not (loading["unexpected_keys"] or names & loading["missing_keys"]):
        for key in given:
            del state[prefix + key]
        state |= {
            prefix + key: tensor for key, tensor in converted.state_dict().items() if key in names
        }
