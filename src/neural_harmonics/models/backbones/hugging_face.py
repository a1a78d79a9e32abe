"""A vision model of the transformers library, as a backbone."""

import inspect
import json
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor, nn

from neural_harmonics.errors import HarmonicsError, missing_extra
from neural_harmonics.models.backbones.base import BackboneConfig, BackboneTraits


@dataclass(frozen=True)
class TransformersConfig(BackboneConfig):
    """`name` is the model's type, and `shape` is what `TransformersBackbone.rebuilt` takes."""

    kind = "transformers"
    traits = BackboneTraits(may_skip_parameters=True)

    shape: dict[str, Any]

    def build(self) -> nn.Module:
        return TransformersBackbone.rebuilt(**self.shape)


class TransformersBackbone(nn.Module):
    """Gives the model's pooled output or, where it has no pooler, its class token."""

    def __init__(self, model: Any, has_pooler: bool) -> None:
        super().__init__()
        self.model, self._has_pooler = model, has_pooler
        if not has_pooler:
            model.pooler = None
        can_resize = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
        self._settings = {"interpolate_pos_encoding": True} if can_resize else {}

    @classmethod
    def pretrained(cls, source: str) -> Self:
        model, loading = _library().AutoModel.from_pretrained(
            source, output_loading_info=True, trust_remote_code=False, dtype=torch.float32
        )
        if model.main_input_name != "pixel_values":
            raise HarmonicsError(
                f"{source} is a {type(model).__name__}, not a model of images alone."
            )
        # A classifier's checkpoint has no pooler, and the library would make up a random one.
        if lacking := [key for key in loading["missing_keys"] if not key.startswith("pooler.")]:
            raise HarmonicsError(f"{source} lacks the tensor {min(lacking)}.")
        return cls(model, has_pooler=not loading["missing_keys"])

    @classmethod
    def rebuilt(cls, config: dict[str, Any], has_pooler: bool) -> Self:
        library = _library()
        return cls(
            library.AutoModel.from_config(library.AutoConfig.for_model(**config)), has_pooler
        )

    def backbone_config(self) -> TransformersConfig:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        unused = ("id2label", "label2id", "_name_or_path")
        kept = {key: value for key, value in config.items() if key not in unused}
        shape = {"config": kept, "has_pooler": self._has_pooler}
        return TransformersConfig(self.model.config.model_type, shape)

    def forward(self, images: Tensor) -> Tensor:
        output = self.model(pixel_values=images, **self._settings)
        features = getattr(output, "pooler_output", None)
        if features is not None:
            return features.flatten(1)
        hidden = output.last_hidden_state
        return hidden[:, 0] if hidden.ndim == 3 else hidden


def _library() -> ModuleType:
    try:
        import transformers
    except ImportError:
        raise missing_extra("A transformers model", "transformers", "transformers") from None
    return transformers
