"""Fitting the parts of a network that are measured from the data and not learned."""

import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from neural_harmonics.models.compact import WhiteningStem
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.feed import Feed

_BATCHES = 8


def fit_whitening(encoder: Encoder, feed: Feed) -> None:
    for module in encoder.backbone.modules():
        if isinstance(module, WhiteningStem):
            module.fit(encoder._scaling.standardise(torch.cat(_whole_images(encoder, feed))))


def fit_batch_norm(encoder: Encoder, feed: Feed) -> None:
    """Measure BatchNorm's statistics on whole images, since those are what gets embedded."""
    update_bn(_whole_images(encoder, feed), _Projecting(encoder))


class _Projecting(torch.nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(images, "projector")


def _whole_images(encoder: Encoder, feed: Feed) -> list[Tensor]:
    batches = (
        encoder._scaling.to_unit(feed.batch(i)) for i in range(min(_BATCHES, feed.steps_per_epoch))
    )
    size = encoder._preprocessing.size
    return [
        functional.interpolate(batch, size, mode="bilinear", antialias=True) for batch in batches
    ]
