"""What every export says of its input, and the proof that it computes what the encoder does."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

import torch
from torch import Tensor

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.head import Head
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


def require_close(found: Tensor, own: Tensor, kind: str, what: str, least: float = 0) -> None:
    scale = own.norm().clamp_min(least)
    if found.shape != own.shape or not (found - own).norm() <= _TOLERANCE * scale:
        raise HarmonicsError(
            f"As {kind}, this model does not give {what}, so nothing was written. "
            "Try the other --format, or another encoder."
        )


@torch.no_grad()
def require_same_outputs(
    encoder: Encoder,
    exported: Callable[[Tensor], Sequence[Tensor | Floats]],
    kind: str,
    classifier: Head | None = None,
) -> None:
    """`exported` gives the features or else the classifier's outputs, those, and any novelty."""
    for count in (1, 3):
        images = trial_images(encoder, count)
        outputs = [*map(torch.as_tensor, exported(images))]
        features = outputs[bool(classifier)]
        require_close(features, encoder(images), kind, "the encoder's own features")
        if classifier:
            # A steep classifier would magnify the features' rounding, so it starts from the file's.
            expected = torch.tensor(classifier.outputs(features.double().numpy()))
            require_close(outputs[0], expected, kind, "the classifier's own outputs", least=1)
        if classifier and (novelty := classifier.novelty):
            plain = encoder.summariser([])(encoder.standardise(images))[:, : encoder.num_features]
            # It is a rank, so rounding may move it by a whole step or two.
            steps = 2 * count / len(novelty.scores) / _TOLERANCE
            own = torch.tensor(novelty(plain.numpy()))
            require_close(outputs[2], own, kind, "the classifier's own novelty", least=steps)
