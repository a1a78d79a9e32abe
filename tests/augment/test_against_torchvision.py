"""Each view has its own parameters, and is compared with torchvision's result for them."""

import math

import numpy as np
import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv

from neural_harmonics.augment.parameters import ViewParameters, draw
from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.augment.views import apply_views

TOLERANCE = 2e-4  # on values in [0, 1]: a twentieth of an 8-bit level
VIEWS, BATCH, SIDE = 3, 8, 40


def images(channels=3):
    batch = torch.rand(BATCH, channels, SIDE, SIDE, generator=torch.Generator().manual_seed(0))
    # Grey, black, white and pure-colour pixels are the corner cases of hue.
    batch[..., 0, :], batch[..., 1, :], batch[..., 2, :] = 0.4, 0.0, 1.0
    batch[..., 3:6, :] = batch[..., 3:6, :].round()
    return batch


def drawn_on_whole_pixels(strength):
    """torchvision crops only on whole pixels."""
    drawn = ViewParameters(*draw(strength, VIEWS, BATCH, np.random.default_rng(0)))
    box = ("top", "left", "height", "width")
    return drawn._replace(**{name: (getattr(drawn, name) * SIDE).floor() / SIDE for name in box})


def by_torchvision(image, p, strength, size):
    box = [round(share * SIDE) for share in (p.top, p.left, p.height, p.width)]
    mode = InterpolationMode.BICUBIC if strength.bicubic else InterpolationMode.BILINEAR
    image = tv.resized_crop(image, *box, [size, size], mode, antialias=True).clamp(0, 1)
    image = tv.horizontal_flip(image) if p.horizontal_flip else image
    image = tv.vertical_flip(image) if p.vertical_flip else image
    image = tv.rotate(image, 90 * p.turns)
    if p.blur_sigma:
        image = tv.gaussian_blur(image, 2 * math.ceil(3 * strength.blur_sigma) + 1, p.blur_sigma)
    image = tv.adjust_contrast(tv.adjust_brightness(image, p.brightness), p.contrast)
    image = tv.adjust_hue(tv.adjust_saturation(image, p.saturation), p.hue)
    image = tv.rgb_to_grayscale(image, len(image)) if p.grey else image
    return tv.solarize(image, 0.5) if p.solarise else image


def each_view(drawn):
    for view, row in np.ndindex(VIEWS, BATCH):
        yield view, row, ViewParameters(*(field[view, row].item() for field in drawn))


STRENGTHS = {
    "crop": {"crop_area": 0.05},
    "flips": {"horizontal_flip": 0.5, "vertical_flip": 0.5},
    "turns": {"quarter_turns": 1},
    "blur": {"blur": 0.7},
    "jitter": {"jitter": 0.8, "brightness": 0.8, "contrast": 0.8, "saturation": 0.8, "hue": 0.5},
    "grey": {"grey": 0.5},
    "solarise": {"solarise": 0.5},
}
STRENGTHS["all"] = {name: value for part in STRENGTHS.values() for name, value in part.items()}
STRENGTHS["bicubic"] = {"crop_area": 0.05, "bicubic": True, "horizontal_flip": 0.5}


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [9, SIDE, 64])
@pytest.mark.parametrize("name", STRENGTHS)
def test_views_agree(name, size, channels):
    strength, batch = Augmentation(**STRENGTHS[name]), images(channels)
    drawn = drawn_on_whole_pixels(strength)
    views = apply_views(batch, drawn, strength, size)
    for view, row, parameters in each_view(drawn):
        expected = by_torchvision(batch[row], parameters, strength, size)
        torch.testing.assert_close(views[view, row], expected, atol=TOLERANCE, rtol=0)


def test_warps_agree_away_from_the_edges():
    strength, batch = Augmentation(rotation=30, shear=20, zoom=0.2, shift=0.1), images()
    drawn = drawn_on_whole_pixels(strength)
    views = apply_views(batch, drawn, strength, SIDE)
    for view, row, p in each_view(drawn):
        expected = tv.affine(
            batch[row],
            math.degrees(p.rotation),
            [p.shift_x * SIDE, p.shift_y * SIDE],
            p.zoom,
            [math.degrees(p.shear), 0],
            InterpolationMode.BILINEAR,
        )
        middle = np.s_[:, 12:28, 12:28]
        torch.testing.assert_close(
            views[view, row][middle], expected[middle], atol=TOLERANCE, rtol=0
        )
