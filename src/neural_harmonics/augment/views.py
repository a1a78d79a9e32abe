"""From a batch of images to its views."""

import torch
from torch import Tensor

from neural_harmonics.augment.colour import per_view, recolour
from neural_harmonics.augment.geometry import reframe, warp
from neural_harmonics.augment.parameters import ViewParameters
from neural_harmonics.augment.presets import Augmentation


def make_views(
    images: Tensor,
    drawn: ViewParameters,
    strength: Augmentation,
    size: int,
    noise_source: torch.Generator,
) -> Tensor:
    """Turn images (B, C, H, W) in [0, 1] into views (a, B, C, size, size) in [0, 1].

    Only `strength` decides which operations run, so the host never waits for the device.
    """
    views = reframe(images, drawn, strength, size)
    if strength.warps:
        views = warp(views, drawn)
    views = recolour(views, drawn, strength)
    if strength.noise:
        noise = torch.randn(views.shape, generator=noise_source, device=views.device)
        views = torch.addcmul(views, noise, per_view(drawn.noise)).clamp_(0, 1)
    return views
