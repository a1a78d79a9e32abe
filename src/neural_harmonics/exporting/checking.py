"""What every export says of its input, and the proof that it computes what the encoder does."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.models.encoder import Encoder

_FORMAT = 1
_TOLERANCE = 1e-3


def description(encoder: Encoder) -> dict[str, object]:
    how = encoder.preprocessing
    about: dict[str, object] = {
        "format": _FORMAT,
        "size": how.size,
        "fit": how.fit,
        "low": how.low,
        "high": how.high,
    }
    if how.transform:
        about |= asdict(how.transform)
    return about | ({"ranges": how.ranges} if len(how.ranges) > 1 else {})


def trial_images(encoder: Encoder, count: int) -> Tensor:
    how = encoder.preprocessing
    shape = (count, how.channels, how.size, how.size)
    return torch.rand(shape, generator=torch.Generator().manual_seed(count))


@torch.no_grad()
def require_same_features(encoder: Encoder, exported: Callable[[Tensor], Any], kind: str) -> None:
    for count in (1, 3):
        images = trial_images(encoder, count)
        expected, found = encoder(images), torch.as_tensor(exported(images))
        is_close = found.shape == expected.shape and (
            (found - expected).norm() <= _TOLERANCE * expected.norm()
        )
        if not is_close:
            raise HarmonicsError(
                f"As {kind}, this backbone does not give the encoder's own features, "
                "so nothing was written. Try the other --format."
            )
