"""What the network is given, from files on disk."""

import numpy as np
import pytest
import torch
from PIL import Image

import neural_harmonics as nh

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish", "tiny_network")


@pytest.fixture
def shown(tmp_path):
    """Train a step on a folder, and return the encoder and its batch (N, H, W, C) in [0, 1]."""

    def train(root, **options):
        batches = []

        def spy(images):
            batches.append(images.permute(0, 2, 3, 1).numpy())
            return images

        encoder = nh.train(root, tmp_path / "run", augment=spy, steps=1, device="cpu", **options)
        return encoder, sorted(batches[0], key=np.mean)

    return train


def test_twelve_bits_in_a_sixteen_bit_file_are_scaled_for_the_set(shown, tmp_path, save_image):
    for value in (0, 256, 1000, 4095):
        save_image(tmp_path / "data" / f"{value}.png", np.full((16, 16), value, np.uint16))
    _, images = shown(tmp_path / "data")
    assert [image.mean() for image in images] == pytest.approx([0, 256 / 4095, 1000 / 4095, 1])


def test_mixed_depths_each_get_their_own_scale(shown, tmp_path, save_image, capsys):
    files = {"a": np.uint8(51), "b": np.uint16(0), "c": np.uint16(3000), "d": np.uint16(4000)}
    for name, value in files.items():
        save_image(tmp_path / "data" / f"{name}.png", np.full((16, 16), value))
    encoder, images = shown(tmp_path / "data")
    assert [image.mean() for image in images] == pytest.approx([0, 0.2, 0.75, 1])
    assert "mix depths" in capsys.readouterr().err
    as_bytes, as_words = (np.full((1, 16, 16), v) for v in (np.uint8(51), np.uint16(800)))
    np.testing.assert_allclose(encoder.embed(as_bytes), encoder.embed(as_words), atol=1e-5)


def test_mixed_modes_share_one_channel_count(shown, tmp_path, save_image, capsys):
    for name, image in {
        "grey.png": Image.new("L", (16, 16), 51),
        "palette.png": Image.new("RGB", (16, 16), (255, 0, 0)).quantize(),
        "cmyk.tif": Image.new("CMYK", (16, 16), (255, 0, 0, 0)),
        "alpha.png": Image.new("RGBA", (16, 16), (0, 0, 255, 51)),
    }.items():
        save_image(tmp_path / "data" / name, image)
    _, images = shown(tmp_path / "data")
    expected = [[0.2] * 3, [1, 0, 0], [0, 1, 1], [0.8, 0.8, 1]]
    np.testing.assert_allclose([image[0, 0] for image in images], expected, atol=1e-6)
    assert "laid on white" in capsys.readouterr().err


def test_no_data_takes_its_bands_mean_and_is_counted(shown, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    for value, gap in [(10, np.nan), (30, -9999)]:
        image = np.dstack([np.full((16, 16), value), np.full((16, 16), 5)]).astype(np.float32)
        image[0, 0, 0] = gap
        np.save(tmp_path / "data" / f"{value}.npy", image)
    _, (dark, light) = shown(tmp_path / "data")
    assert (dark[0, :2, 0].tolist(), light[0, :2, 0].tolist()) == ([0.5, 0], [0.5, 1])
    notices = capsys.readouterr().err
    assert "2 values in 2 images are no data" in notices
    assert "constant, and the network sees zeros: 2" in notices


def test_a_turned_photo_is_upright_in_training_and_embedding(shown, pixels, tmp_path, save_image):
    exif = Image.Exif()
    exif[0x0112] = 6
    paths = [
        save_image(tmp_path / "data" / "turned.png", np.rot90(pixels[0]), exif=exif),
        save_image(tmp_path / "data" / "upright.png", pixels[0]),
    ]
    encoder, images = shown(tmp_path / "data")
    np.testing.assert_allclose(images, [pixels[0] / 255] * 2, atol=1e-6)
    np.testing.assert_allclose(*encoder.embed(paths), atol=1e-5)


@pytest.mark.parametrize(
    ("fit", "sees_border"), [("stretch", True), ("pad", True), ("crop", False)]
)
def test_the_fit_is_stored_with_the_encoder(pixels, tmp_path, fit, sees_border):
    nh.train(pixels, tmp_path, steps=1, fit=fit)
    wide = np.zeros((2, 16, 48, 3), np.uint8)
    wide[1, :, :8] = 255
    assert np.allclose(*nh.load(tmp_path).embed(wide), atol=1e-5) != sees_border


def test_an_image_with_other_bands_is_skipped_by_name(shown, rng, tmp_path, capsys):
    (tmp_path / "data").mkdir()
    for name, bands in [("a", 5), ("b", 5), ("odd", 4)]:
        np.save(tmp_path / "data" / name, rng.random((16, 16, bands)))
    assert len(shown(tmp_path / "data")[1]) == 2
    assert "odd.npy: it has 4 bands, and the training images have 5" in capsys.readouterr().err


def test_a_run_inside_the_data_is_not_taken_for_data(pixels, tmp_path, save_image):
    for i in range(2):
        save_image(tmp_path / f"{i}.png", pixels[i])
    nh.train(tmp_path, tmp_path / "run", steps=1)
    save_image(tmp_path / "run" / "plots" / "curve.png", pixels[2])
    assert nh.inspect(tmp_path)["images"] == 2


def test_a_transform_is_seeded_and_checked(pixels, tmp_path):
    def noisy(images):
        return images + torch.rand_like(images)

    first, second = (
        nh.train(pixels, tmp_path / name, augment=noisy, steps=2, device="cpu") for name in "ab"
    )
    np.testing.assert_array_equal(first.embed(pixels), second.embed(pixels))
    with pytest.raises(nh.HarmonicsError, match="augment must turn"):
        nh.train(pixels, tmp_path / "c", augment=lambda images: images[0])
    assert not (tmp_path / "c").exists()
