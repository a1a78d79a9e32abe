import pytest
import torch

import neural_harmonics as nh

IMAGES = torch.randint(
    256, (5, 3, 12, 16), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
)
NOTHING = {"crop_area": 1, "horizontal_flip": 0, "jitter": 0, "grey": 0}


def test_a_certain_flip_gives_mirror_images():
    views = nh.augment.Views(NOTHING | {"horizontal_flip": 1}, views=3)(square := IMAGES[..., :12])
    torch.testing.assert_close(views, (square.flip(3) / 255).expand(3, -1, -1, -1, -1))


def test_a_seed_fixes_a_sequence_of_views_whatever_the_dtype():
    of_bytes, of_floats = (nh.augment.Views("digits", seed=1) for _ in range(2))
    first, second = of_bytes(IMAGES), of_bytes(IMAGES)
    assert first.shape == (2, 5, 3, 12, 12)
    assert not torch.equal(first, second)
    for expected in (first, second):
        torch.testing.assert_close(of_floats(IMAGES.double() / 255), expected)


def test_it_follows_torchs_seed_and_a_call_leaves_that_alone():
    def draw():
        torch.manual_seed(3)
        make_views, before = nh.augment.Views(), torch.get_rng_state()
        views = make_views(IMAGES)
        assert torch.equal(torch.get_rng_state(), before)
        return views

    assert torch.equal(draw(), draw())


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (IMAGES.float(), "run from 0 to 255"),
        (IMAGES / 128 - 1, "standardise the views afterwards"),
        (IMAGES[0], r"shape \(B, C, H, W\)"),
        (IMAGES.numpy(), "a tensor"),
        (IMAGES[:, :, :, :3].permute(0, 2, 3, 1), "channels last"),
    ],
)
def test_images_that_it_would_misread_are_refused(images, message):
    with pytest.raises(nh.HarmonicsError, match=message):
        nh.augment.Views()(images)


def test_a_size_is_one_number():
    with pytest.raises(nh.HarmonicsError, match="size must be a whole number"):
        nh.augment.Views(size=(16, 16))
