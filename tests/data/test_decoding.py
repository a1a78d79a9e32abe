import numpy as np
import pytest
from PIL import Image

from neural_harmonics.data.decoding import DecodeSpec, decode
from neural_harmonics.data.formats.common import ReadOptions, UnreadableError


def test_colour_becomes_grey_as_in_pillow(pixels):
    (grey,) = decode(pixels[0], DecodeSpec(16, 1))
    np.testing.assert_allclose(grey.pixels[..., 0], Image.fromarray(pixels[0]).convert("L"), atol=1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_each_fit_treats_borders_as_it_says(dtype, channels):
    wide = np.full((8, 32, channels), 100, dtype)
    wide[:, :8] = 200
    stretch, crop, pad = (
        decode(wide, DecodeSpec(8, channels, fit))[0].pixels for fit in ("stretch", "crop", "pad")
    )
    assert (stretch[:, 0] == 200).all()
    assert (crop == 100).all()
    assert pad[:, 0, -1].clip(0).tolist() == [0, 0, 0, 200, 200, 0, 0, 0]


@pytest.mark.parametrize(("gap", "mark"), [(np.nan, None), (-9999, None), (-3.4e38, None), (7, 7)])
def test_no_data_neither_spreads_nor_darkens_its_edge(gap, mark):
    image = np.full((8, 8, 1), 50, np.float32)
    image[:, :4] = gap
    (picture,) = decode(image, DecodeSpec(4, 1, reading=ReadOptions(no_data=mark)))
    np.testing.assert_allclose(picture.pixels[0, :, 0], [np.nan, np.nan, 50, 50])
    assert (picture.missing, picture.extremes) == (32, (50, 50))


def test_an_image_of_nothing_but_no_data_is_unreadable():
    with pytest.raises(UnreadableError, match="no data"):
        decode(np.full((4, 4, 3), np.nan), DecodeSpec(4, 3))


def test_copies_share_a_digest_whatever_their_format(pixels, tmp_path, save_image):
    nearly = pixels[0].copy()
    nearly[0, 0, 0] ^= 1
    files = {"a.png": pixels[0], "b.bmp": pixels[0], "c.png": nearly}
    paths = [save_image(tmp_path / name, image) for name, image in files.items()]
    a, b, c = (decode(path, DecodeSpec(4, 3))[0].digest for path in paths)
    assert a == b != c


def test_a_fault_of_our_own_is_not_taken_for_a_damaged_file(pixels, monkeypatch):
    monkeypatch.setattr("neural_harmonics.data.decoding.make_square", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        decode(pixels[0], DecodeSpec(8, 3))


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad", "fold"])
@pytest.mark.parametrize("shape", [(30, 20), (10, 90)])
@pytest.mark.parametrize("no_data", [None, 7])
def test_a_file_decodes_exactly_as_its_array(fit, shape, no_data, rng, tmp_path):
    values = rng.integers(0, 256, (*shape, 3), dtype=np.uint8)
    Image.fromarray(values).save(tmp_path / "a.png")
    spec = DecodeSpec(16, 3, fit, ReadOptions(no_data=no_data))
    [of_file], [of_array] = decode(tmp_path / "a.png", spec), decode(values, spec)
    np.testing.assert_array_equal(of_file.pixels, of_array.pixels, strict=True)
    assert of_file[1:] == of_array[1:]
