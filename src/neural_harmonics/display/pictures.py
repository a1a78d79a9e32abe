"""Showing images of any depth and band count."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from neural_harmonics.data.formats.common import EIGHT_BIT
from neural_harmonics.data.preprocessing import Preprocessing

_DEVIATIONS_SHOWN = 3


def as_rgb(images: Tensor, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """From (..., C, H, W) in [0, 1] to (..., H, W, 3). Many bands show as three, evenly spaced."""
    values = images.movedim(-3, -1).float().cpu().numpy()
    channels = values.shape[-1]
    if list(preprocessing.ranges) != [EIGHT_BIT]:
        # One bright pixel sets the top of a deep image's range, so stretch round the mean.
        mean, reach = np.array(preprocessing.mean), _DEVIATIONS_SHOWN * np.array(preprocessing.std)
        low, high = np.maximum(mean - reach, 0), np.minimum(mean + reach, 1)
        if channels == 3:
            low, high = low.min(), high.max()
        values = (values - low) / (high - low)
    bands = np.linspace(0, channels - 1, 3).round().astype(int)
    return (255 * values[..., bands].clip(0, 1)).round().astype(np.uint8)
