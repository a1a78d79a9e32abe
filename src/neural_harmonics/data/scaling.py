"""From stored pixels to a network's input, in NumPy. `models.scaling` does it on a device."""

from functools import lru_cache

import numpy as np

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.threads import one_thread


def to_unit(pixels: Pixels, how: Preprocessing) -> Floats:
    """From stored pixels (N, H, W, C) to images (N, C, H, W) in [0, 1]."""
    images = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    images -= _per_channel(how.low)
    images /= _per_channel(np.subtract(how.high, how.low).tolist())
    if pixels.dtype.kind == "f":
        # No data is NaN and takes its band's mean. Padding is −∞ and turns black.
        np.copyto(images, _per_channel(how.mean), where=np.isnan(images))
        images[np.isneginf(images)] = 0
    return images


def standardise(images: Floats, how: Preprocessing) -> Floats:
    centred = images - _per_channel(how.mean)
    centred /= _per_channel(how.std)
    return centred


def resized(images: Floats, side: int) -> Floats:
    """Resize images (N, C, H, W) to squares, with an antialiased bilinear filter."""
    if images.shape[2:] == (side, side):
        return images
    down, across = (_filter(length, side) for length in images.shape[2:])
    with one_thread():  # Threads change the last digit, which int8 can round to a whole step.
        return down @ images @ across.T


@lru_cache(maxsize=16)
def _filter(before: int, after: int) -> Floats:
    scale = before / after
    gaps = (np.arange(after)[:, None] + 0.5) * scale - (np.arange(before) + 0.5)
    weights = np.maximum(1 - np.abs(gaps) / max(scale, 1), 0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _per_channel(values: list[float]) -> Floats:
    return np.array(values, np.float32)[:, None, None]
