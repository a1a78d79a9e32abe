"""Changing values. Views have shape (a, B, C, H, W) and lie in [0, 1].

Three channels are taken for RGB. Other channel counts have no saturation, hue or grey, and
contrast keeps the mean of each of their bands, since those means are often the signal.
"""

import torch
from torch import Tensor

from neural_harmonics.augment.parameters import ViewParameters
from neural_harmonics.augment.presets import Augmentation


def recolour(views: Tensor, drawn: ViewParameters, strength: Augmentation) -> Tensor:
    """Apply colour jitter, grey and solarisation."""
    is_rgb = views.shape[2] == 3
    if strength.jitter:
        views = (views * per_view(drawn.brightness)).clamp_(0, 1)
        means = views.mean((-2, -1), keepdim=True)
        level = _luma(means) if is_rgb else means
        views = torch.lerp(level, views, per_view(drawn.contrast)).clamp_(0, 1)
    if strength.jitter and is_rgb:
        views = torch.lerp(_luma(views), views, per_view(drawn.saturation)).clamp_(0, 1)
        views = _turn_hue(views, per_view(drawn.hue))
    if strength.grey and is_rgb:
        views = torch.lerp(views, _luma(views), per_view(drawn.grey))
    if strength.solarise:
        views = torch.lerp(views, torch.minimum(views, 1 - views), per_view(drawn.solarise))
    return views


def per_view(values: Tensor) -> Tensor:
    return values[..., None, None, None]


def _luma(views: Tensor) -> Tensor:
    red, green, blue = views.split(1, dim=2)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _turn_hue(views: Tensor, turn: Tensor) -> Tensor:
    """Turn the hue of HSV, which keeps each pixel's largest and smallest channel."""
    red, green, blue = views.split(1, dim=2)
    largest = torch.maximum(torch.maximum(red, green), blue)
    chroma = largest - torch.minimum(torch.minimum(red, green), blue)
    # The distance from red on the wheel, in sixths: 0 at red, 2 at green and blue, 3 at cyan.
    away = ((green + blue - red - (largest - chroma)) / chroma.clamp_min(1e-8)).add_(1)
    hue = torch.copysign(away, green - blue).add_(6 * turn)
    # A channel is full within one sixth of its own hue, and empty beyond two.
    distance = hue - torch.arange(0, 6, 2, device=views.device)[:, None, None]
    distance = distance.sub_((distance / 6).round_(), alpha=6).abs_()
    return torch.addcmul(largest, chroma, distance.sub_(1).clamp_(0, 1), value=-1)
