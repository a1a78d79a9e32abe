import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.ndimage import gaussian_filter

from neural_harmonics.array_types import Stacked
from neural_harmonics.classify.near_copies import near_copy_sets


def saved_again(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


CHANGES = [
    lambda image: image,
    saved_again,
    lambda image: ImageOps.scale(image, 0.6),
    lambda image: ImageOps.crop(image, tuple(image.width * n // 100 for n in (5, 2, 2, 4))),
    lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    ImageOps.mirror,
    lambda image: image.rotate(90),
]


GAINS = (1.0, 0.45, 0.2, 0.09)


def photo(rng):
    coarse = Image.fromarray(rng.integers(30, 200, (12, 12, 3), dtype=np.uint8))
    return coarse.resize((96, 96), Image.Resampling.BICUBIC)


def form(rng, templates=3):
    page, kind = Image.new("L", (256, 256), 250), int(rng.integers(templates))
    draw = ImageDraw.Draw(page)
    draw.rectangle((16 + 70 * kind, 10, 90 + 70 * kind, 36), fill=40)
    for top in range(50 + 6 * kind, 240, 22 + 8 * kind):
        draw.line((14, top, 242, top), fill=60, width=2)
        # These stand for letters, which are slow to draw.
        page.paste(Image.fromarray(rng.random((7, rng.integers(30, 190))) > 0.3), (20, top + 6))
    return page


def cell(rng):
    y, x = np.mgrid[-1:1:96j, -1:1:96j]
    is_inside = np.hypot(x / rng.uniform(0.7, 0.9), y / rng.uniform(0.7, 0.9)) < 1
    shade = is_inside * (1 + 0.3 * gaussian_filter(rng.normal(size=x.shape), 4))
    return Image.fromarray((shade[..., None] * rng.normal([170, 120, 140], 6)).astype(np.uint8))


def thumbnails_of(images):
    small = [image.convert("RGB").resize((32, 32), Image.Resampling.BILINEAR) for image in images]
    return (np.stack(small).transpose(0, 3, 1, 2) / 255).astype(np.float16)


def sets_of(thumbnails):
    """The features say nothing, so the pixels must do all the work."""
    features = np.random.default_rng(0).normal(size=(len(thumbnails), 8)).astype(np.float32)
    return near_copy_sets(features, thumbnails).tolist()


@pytest.mark.parametrize("draw", [photo, form, cell])
def test_each_kind_of_copy_is_found_and_look_alikes_are_not(draw, rng):
    images = [draw(rng) for _ in range(60)]
    images += [change(image) for change, image in zip(CHANGES, images, strict=False)]
    assert sets_of(thumbnails_of(images)) == [*range(60), *range(len(CHANGES))]


@pytest.mark.parametrize("draw", [photo, form, cell])
def test_ten_different_images_are_no_copies(draw, rng):
    assert sets_of(thumbnails_of([draw(rng) for _ in range(10)])) == [*range(10)]


def test_forms_that_differ_only_in_a_few_letters_are_no_copies(rng):
    pages = [form(np.random.default_rng(0)) for _ in range(40)]
    for page in pages:
        page.paste(Image.fromarray(rng.random((7, 100)) > 0.3), (20, 40))
    assert sets_of(thumbnails_of(pages)) == [*range(40)]


@pytest.mark.parametrize("count", [1, 5, 40])
def test_every_image_may_have_a_copy(count, rng):
    images = [photo(rng) for _ in range(count)]
    images += [ImageOps.scale(image, 0.8) for image in images]
    assert sets_of(thumbnails_of(images)) == 2 * [*range(count)]


def test_an_image_may_have_more_copies_than_neighbours(rng):
    """As in a video, each frame is shaken and noisy. Every other one is also mirrored."""
    frames = [
        change(image.crop((left, top, left + 92, top + 92)))
        for image in [photo(rng) for _ in range(3)]
        for left, top in rng.integers(0, 5, (15, 2)).tolist()
        for change in (saved_again, ImageOps.mirror)
    ]
    noisy = thumbnails_of(frames) + rng.normal(0, 0.01, (90, 3, 32, 32)).astype(np.float16)
    assert sets_of(noisy) == np.arange(3).repeat(30).tolist()


def test_a_caption_does_not_hide_a_copy_that_is_like_nothing_else(rng):
    images = [photo(rng).convert("L") for _ in range(20)]
    ImageDraw.Draw(captioned := images[0].copy()).text((12, 72), "12:00", fill="white")
    assert sets_of(thumbnails_of([*images, captioned])) == [*range(20), 0]


def test_colour_counts_in_each_place(rng):
    """The last two have the first one's luma and mean colour, and only one has its colours."""
    thumbnails = thumbnails_of([photo(rng) for _ in range(20)])[[*range(20), 0, 0]]
    tint = np.array([0.15, -0.0764, 0], np.float16)[:, None, None]
    thumbnails[20, :, 6:14, 6:14] += tint
    thumbnails[20, :, 18:26, 18:26] -= tint
    thumbnails[21] += rng.normal(0, 0.003, (3, 32, 32)).astype(np.float16)
    assert sets_of(thumbnails) == [*range(21), 0]


@pytest.mark.parametrize(("bands", "side"), [(1, 32), (2, 24), (13, 17), (16, 16)])
def test_any_number_of_bands(bands, side, rng):
    images = 0.4 + gaussian_filter(rng.normal(0, 0.3, (20, bands, side, side)), (0, 0, 1, 1))
    copies = 1.1 * images[:3, ..., ::-1] + rng.normal(0, 0.002, images[:3].shape)
    assert sets_of(np.vstack([images, copies]).astype(np.float16)) == [*range(20), 0, 1, 2]


def test_blank_images_are_copies_only_of_their_equals(rng):
    blanks = np.array([0, 0.5, 0.51, 0.5], np.float16)[:, None, None, None] * np.ones((3, 32, 32))
    faint = rng.normal(0.5, 0.002, (4, 3, 32, 32))
    assert sets_of(np.vstack([blanks, faint]).astype(np.float16)) == [0, 1, 2, 1, 3, 4, 5, 6]


def test_one_straight_edge_makes_no_copies(rng):
    shores = 0.3 * (np.arange(32) > 15) + rng.normal(0.2, 0.02, (40, 1, 32, 32))
    assert sets_of(shores.astype(np.float16)) == [*range(40)]


def test_other_exposures_of_a_scene_do_not_hide_a_copy(rng):
    scenes = thumbnails_of([photo(rng) for _ in range(30)]).astype(np.float32)
    exposures = [gain * scenes[0] + rng.normal(0, 0.008, scenes[0].shape) * gain for gain in GAINS]
    copy = exposures[0] + rng.normal(0, 0.005 * GAINS[0], scenes[0].shape)
    sets = sets_of(np.stack([copy, *exposures, *scenes[1:]]).astype(np.float16))
    assert sets[0] == sets[1]


def test_two_arrays_are_read_as_if_they_were_joined(rng):
    whole = rng.random((9, 3, 2))
    stacked, rows = Stacked(np.split(whole, [6])), np.array([8, 0, 6, 5, 6])
    assert stacked.shape == whole.shape
    np.testing.assert_array_equal(list(stacked), whole)
    for wanted in rows, slice(4, 20):
        np.testing.assert_array_equal(stacked[wanted], whole[wanted])
