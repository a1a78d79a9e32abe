"""Stored pixels to a network's input, on the device."""

import numpy as np
import torch
from torch import Tensor, nn

from neural_harmonics.data.preprocessing import Preprocessing


class Scaling(nn.Module):
    """The two steps of `Preprocessing`. It learns nothing, and adds no key to a state dict."""

    low: Tensor
    span: Tensor
    mean: Tensor
    std: Tensor

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        constants = {
            "low": preprocessing.low,
            "span": np.subtract(preprocessing.high, preprocessing.low),
            "mean": preprocessing.mean,
            "std": preprocessing.std,
        }
        for name, values in constants.items():
            per_channel = torch.tensor(values, dtype=torch.float32)[:, None, None]
            self.register_buffer(name, per_channel, persistent=False)

    def to_unit(self, pixels: Tensor) -> Tensor:
        """From stored pixels (N, H, W, C) to images (N, C, H, W) in [0, 1]."""
        planes = pixels.to(self.low.device).permute(0, 3, 1, 2).contiguous()
        images = (planes - self.low).div_(self.span)
        if pixels.is_floating_point():
            # No data is NaN and takes its band's mean. Padding is −∞ and turns black.
            images = torch.where(images.isnan(), self.mean, images).nan_to_num_(neginf=0)
        return images

    def standardise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std
