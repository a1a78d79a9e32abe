import numpy as np
import pytest
import torch

from neural_harmonics import HarmonicsError
from neural_harmonics.augment.parameters import ViewParameters, draw
from neural_harmonics.augment.presets import PRESETS, Augmentation
from neural_harmonics.augment.views import apply_views


def views_of(images, strength, size, views=2, seed=0):
    drawn = ViewParameters(*draw(strength, views, len(images), np.random.default_rng(seed)))
    noise = torch.randn(images.shape[1], size, size, generator=torch.Generator().manual_seed(seed))
    return apply_views(images, drawn, strength, size, noise if strength.noise else None)


@pytest.mark.parametrize("channels", [1, 3, 13])
def test_zero_strength_is_the_identity(rng, channels):
    images = torch.from_numpy(rng.random((4, channels, 12, 12), dtype=np.float32))
    still = Augmentation(jitter=1, brightness=0, contrast=0, saturation=0, hue=0)
    torch.testing.assert_close(views_of(images, still, 12), images.expand(2, *images.shape))


@pytest.mark.parametrize("channels", [1, 2, 3, 13])
@pytest.mark.parametrize("preset", PRESETS)
def test_copies_of_one_image_get_different_views_in_range(rng, preset, channels):
    images = torch.from_numpy(rng.random((1, channels, 20, 20), dtype=np.float32)).repeat(
        8, 1, 1, 1
    )
    views = views_of(images, PRESETS[preset], 16)
    assert views.shape == (2, 8, channels, 16, 16)
    assert -1e-6 <= views.min() <= views.max() <= 1 + 1e-6
    assert len(views.flatten(0, 1).unique(dim=0)) == 16


def test_shrinking_is_antialiased():
    stripes = (torch.arange(96) % 2).float().expand(16, 1, 96, 96)
    assert (views_of(stripes, Augmentation(crop_area=0.5), 12) - 0.5).abs().max() < 0.05


def test_noise_has_the_drawn_deviation():
    strength = Augmentation(noise=0.1)
    drawn = ViewParameters(*draw(strength, 2, 6, np.random.default_rng(0)))
    views = views_of(torch.full((6, 3, 64, 64), 0.5), strength, 64)
    torch.testing.assert_close(views.std((2, 3, 4)), drawn.noise, rtol=0.03, atol=0)


def test_parameters_follow_their_settings(rng):
    strength = Augmentation(
        crop_area=0.2, horizontal_flip=0.5, quarter_turns=1, jitter=0.8, grey=0.1
    )
    p = ViewParameters(*draw(strength, 2, 20_000, rng))
    area, aspect = p.height * p.width, p.width / p.height
    assert (area.min(), area.mean(), area.max()) == pytest.approx((0.2, 0.6, 1), abs=0.01)
    assert (aspect.min(), aspect.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.01)
    assert min(p.top.min(), p.left.min()) >= 0
    assert max((p.top + p.height).max(), (p.left + p.width).max()) <= 1 + 1e-6
    shares = [p.horizontal_flip, p.vertical_flip, p.grey, p.brightness != 1, p.turns == 3]
    assert [s.float().mean() for s in shares] == pytest.approx([0.5, 0, 0.1, 0.8, 0.25], abs=0.01)


@pytest.mark.parametrize("setting", [{"grey": 1.5}, {"crop_area": 0}, {"hue": float("nan")}])
def test_strengths_out_of_range_are_named(setting):
    with pytest.raises(HarmonicsError, match=f"augment.{next(iter(setting))}"):
        Augmentation(**setting)
