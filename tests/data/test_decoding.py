import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from neural_harmonics.data.decoding import Layout, UnreadableError, decode, read_header

RGB = Layout(16, 3, "stretch")


def encoded(image, kind="PNG", **settings):
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats_give_their_pixels(pixels, kind):
    stored = encoded(Image.fromarray(pixels[0]), kind, lossless=True)
    np.testing.assert_array_equal(decode(stored, RGB), pixels[0])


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


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("orientation", STORED_AS)
def test_every_exif_orientation_comes_out_upright(pixels, orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = encoded(Image.fromarray(STORED_AS[orientation](pixels[0])), kind, exif=exif)
    np.testing.assert_array_equal(decode(stored, RGB), pixels[0])


@pytest.mark.parametrize(
    ("image", "kind", "expected"),
    [
        (Image.new("L", (16, 16), 90), "PNG", (90, 90, 90)),
        (Image.new("1", (16, 16), 1), "PNG", (255, 255, 255)),
        (Image.new("RGB", (16, 16), (9, 80, 200)).quantize(), "PNG", (9, 80, 200)),
        (Image.new("RGBA", (16, 16), (0, 0, 255, 51)), "PNG", (204, 204, 255)),
        (Image.new("LA", (16, 16), (0, 0)), "PNG", (255, 255, 255)),
        (Image.new("CMYK", (16, 16), (255, 0, 0, 0)), "TIFF", (0, 255, 255)),
    ],
    ids=["grey", "bilevel", "palette", "alpha", "grey-alpha", "cmyk"],
)
def test_colour_modes_become_rgb_on_white(image, kind, expected):
    assert (decode(encoded(image, kind), RGB) == expected).all()


def test_colour_becomes_grey_as_in_pillow(pixels):
    grey = decode(pixels[0], Layout(16, 1, "stretch"))[..., 0]
    np.testing.assert_allclose(grey, Image.fromarray(pixels[0]).convert("L"), atol=1)


def test_sixteen_bit_grey_keeps_its_values():
    values = np.array([[0, 256], [4095, 65535]], dtype=np.uint16)
    stored = encoded(Image.fromarray(values))
    assert not read_header(stored).eight_bit
    np.testing.assert_array_equal(decode(stored, Layout(2, 1, "stretch"))[..., 0], values)


def sixteen_bit_colour_png():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"\0" + struct.pack(">HHH", 100, 200, 4095))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND")


def test_what_pillow_would_read_only_in_part_is_refused(pixels):
    pages = [Image.fromarray(page) for page in pixels[:3]]
    jpeg = encoded(pages[0].resize((200, 200)), "JPEG")
    cases = {
        "pages": encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:]),
        "more than 8 bits": sixteen_bit_colour_png(),
        "truncated": jpeg[: len(jpeg) // 2],
        "empty": b"",
        "NaN": np.full((4, 4, 3), np.nan),
    }
    for reason, stored in cases.items():
        with pytest.raises(UnreadableError, match=reason):
            decode(stored, RGB)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_each_fit_treats_borders_as_it_says(dtype, channels):
    wide = np.full((8, 32, channels), 100, dtype)
    wide[:, :8] = 200
    stretch, crop, pad = (decode(wide, Layout(8, channels, f)) for f in ("stretch", "crop", "pad"))
    assert (stretch[:, 0] == 200).all()
    assert (crop == 100).all()
    assert pad[:, 0, -1].tolist() == [0, 0, 0, 200, 200, 0, 0, 0]
