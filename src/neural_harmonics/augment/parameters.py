"""Drawing the parameters of every view."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neural_harmonics.augment.presets import SMALLEST_SIGMA, Augmentation

_WIDEST_ASPECT = 4 / 3


class ViewParameters(NamedTuple):
    """One value for each view of each image: every field has shape (a, B).

    The crop and the shifts are shares of the image's side, and angles are in radians. An
    operation that a view skips has its neutral value.
    """

    top: Tensor
    left: Tensor
    height: Tensor
    width: Tensor
    horizontal_flip: Tensor
    vertical_flip: Tensor
    turns: Tensor
    blur_sigma: Tensor
    rotation: Tensor
    shear: Tensor
    zoom: Tensor
    shift_x: Tensor
    shift_y: Tensor
    brightness: Tensor
    contrast: Tensor
    saturation: Tensor
    hue: Tensor
    grey: Tensor
    solarise: Tensor
    noise: Tensor


def draw(strength: Augmentation, views: int, batch: int, rng: np.random.Generator) -> Tensor:
    """Draw the fields of `ViewParameters`, stacked so that one copy takes them to the device.

    They are drawn on the host, so every kind of device sees the same views.
    """

    def uniform(low: float, high: float) -> NDArray[np.float64]:
        return rng.uniform(low, high, (views, batch))

    def within(limit: float) -> NDArray[np.float64]:
        return uniform(-limit, limit)

    def chance(probability: float) -> NDArray[np.bool_]:
        return uniform(0, 1) < probability

    area = uniform(strength.crop_area, 1)
    # A crop fits in the image exactly when its aspect lies between area and 1 / area.
    aspect = np.minimum(_WIDEST_ASPECT, 1 / area) ** within(1)
    height, width = np.sqrt(area / aspect), np.sqrt(area * aspect)
    jittered = chance(strength.jitter)
    fields = {
        "top": uniform(0, 1) * (1 - height),
        "left": uniform(0, 1) * (1 - width),
        "height": height,
        "width": width,
        "horizontal_flip": chance(strength.horizontal_flip),
        "vertical_flip": chance(strength.vertical_flip),
        "turns": chance(strength.quarter_turns) * np.floor(uniform(0, 4)),
        "blur_sigma": chance(strength.blur) * uniform(SMALLEST_SIGMA, strength.blur_sigma),
        "rotation": np.radians(within(strength.rotation)),
        "shear": np.radians(within(strength.shear)),
        "zoom": 1 + within(strength.zoom),
        "shift_x": within(strength.shift),
        "shift_y": within(strength.shift),
        "brightness": 1 + jittered * within(strength.brightness),
        "contrast": 1 + jittered * within(strength.contrast),
        "saturation": 1 + jittered * within(strength.saturation),
        "hue": jittered * within(strength.hue),
        "grey": chance(strength.grey),
        "solarise": chance(strength.solarise),
        "noise": uniform(0, strength.noise),
    }
    stacked = np.array([fields[name] for name in ViewParameters._fields], dtype=np.float32)
    return torch.from_numpy(stacked)
