"""What a classifier and a detector share as objects that hold an encoder."""

from collections.abc import Mapping

from sklearn.base import BaseEstimator
from torch import nn

from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.loading import load
from neural_harmonics.models.opening import EncoderLike, EncoderOptions, open_encoder
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.pipeline.predictor import require_run


class EncoderEstimator(BaseEstimator):
    def __getstate__(self) -> dict[str, object]:
        """transformers gives a network hooks that cannot be pickled, so it goes as its weights."""
        return {
            name: EncoderState.of(value) if _has_library_hooks(value) else value
            for name, value in super().__getstate__().items()
        }

    def __setstate__(self, state: Mapping[str, object]) -> None:
        super().__setstate__(
            {k: v.build() if isinstance(v, EncoderState) else v for k, v in state.items()}
        )


def encoder_of_run(run: EncoderLike, backbone: nn.Module | None, device: str) -> Encoder:
    require_run(run)
    if backbone is None or isinstance(run, BaseEncoder):
        return open_encoder(run, EncoderOptions(device=device)).loaded()
    return load(run, backbone=backbone, device=device)


def _has_library_hooks(value: object) -> bool:
    if not isinstance(value, Encoder) or value.backbone_config.needs_module:
        return False
    return any(module._forward_hooks for module in value.modules())
