import io

import numpy as np
import png
import pytest
from PIL import Image

from neural_harmonics.data.formats.common import UnreadableError


def encoded(image, kind="PNG", **settings):
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return buffer.getvalue()


def written_by_pypng(values, **settings):
    buffer, (height, width, _) = io.BytesIO(), values.shape
    png.Writer(width, height, **settings).write(buffer, values.reshape(height, -1).tolist())
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats_give_their_pixels(read, pixels, kind):
    stored = encoded(Image.fromarray(pixels[0]), kind, lossless=True)
    np.testing.assert_array_equal(read(stored), pixels[:1])


# How a camera stores an upright picture under each orientation tag.
STORED_AS = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_every_exif_orientation_comes_out_upright(read, pixels, orientation, kind):
    exif, upright = Image.Exif(), pixels[0, :9]
    exif[0x0112] = orientation
    turned = Image.fromarray(STORED_AS[orientation](upright))
    np.testing.assert_array_equal(read(encoded(turned, kind, exif=exif, lossless=True)), [upright])


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("L", (16, 16), 90), "PNG", [90]),
        (Image.new("1", (16, 16), 1), "PNG", [255]),
        (Image.new("RGB", (16, 16), (9, 80, 200)).quantize(), "PNG", [9, 80, 200]),
        (Image.new("RGBA", (16, 16), (0, 0, 255, 51)), "PNG", [204, 204, 255]),
        (Image.new("RGBA", (16, 16), (0, 0, 255, 51)), "TIFF", [204, 204, 255]),
        (Image.new("LA", (16, 16), (0, 0)), "PNG", [255]),
        (Image.new("CMYK", (16, 16), (255, 0, 0, 0)), "TIFF", [0, 255, 255]),
        (Image.new("CMYK", (16, 16), (255, 0, 0, 0)), "JPEG", [0, 255, 255]),
    ],
)
def test_colour_modes_become_grey_or_rgb_on_white(read, image, kind, expected):
    (frame,) = read(encoded(image, kind))
    assert np.unique(frame.reshape(256, -1), axis=0).tolist() == [expected]


def test_alpha_can_be_kept_as_a_band(read):
    (frame,) = read(encoded(Image.new("RGBA", (4, 4), (1, 2, 3, 51))), alpha="band")
    assert frame[0, 0].tolist() == [1, 2, 3, 51]


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interlace", [False, True])
def test_sixteen_bit_png_keeps_its_values(read, rng, channels, interlace):
    values = rng.integers(0, 2**16, (5, 4, channels))
    values[0, :, 0] = [0, 256, 4095, 65535]
    stored = written_by_pypng(values, bitdepth=16, greyscale=channels == 1, interlace=interlace)
    np.testing.assert_array_equal(read(stored), [values])


def test_a_transparent_grey_of_two_bits_turns_white(read):
    stored = written_by_pypng(
        np.arange(4).reshape(1, 4, 1), bitdepth=2, greyscale=True, transparent=1
    )
    assert read(stored)[0].ravel().tolist() == [0, 255, 170, 255]


def test_an_animation_gives_every_frame(read, pixels):
    first, *rest = map(Image.fromarray, pixels[:3])
    stored = encoded(first, save_all=True, append_images=rest)
    np.testing.assert_array_equal(read(stored), pixels[:3])


def test_damage_is_named(read, pixels):
    picture = Image.fromarray(pixels[0]).resize((200, 200))
    jpeg, flipped = encoded(picture, "JPEG"), bytearray(encoded(picture))
    flipped[-14] ^= 1
    cases = {
        "truncated": jpeg[: len(jpeg) // 2],
        "empty": b"",
        "checksum": bytes(flipped),
        "unsupported format": b"<html>Not found</html>",
    }
    for reason, stored in cases.items():
        with pytest.raises(UnreadableError, match=reason):
            read(stored)


def test_a_huge_image_is_refused_from_its_header(read):
    buffer = io.BytesIO()
    png.Writer(20_000, 10_000, greyscale=True).write_preamble(buffer)
    png.write_chunk(buffer, b"IDAT")
    with pytest.raises(UnreadableError, match=r"200 megapixels.*150.*--max-megapixels"):
        read(buffer.getvalue())


def test_the_limit_on_pixels_is_ours_and_not_pillows(read, pixels, monkeypatch):
    stored = encoded(Image.fromarray(pixels[0]))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(read(stored), pixels[:1])
    assert Image.MAX_IMAGE_PIXELS == 10
    with pytest.raises(UnreadableError, match="over the limit"):
        read(stored, max_megapixels=1e-4)
