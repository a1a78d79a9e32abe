import numpy as np
import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.preprocessing import Preprocessing


def decoded(images):
    return ImageCache(open_contents(images).whole()).decode(DecodeSpec(*images.shape[2:]))


def measure(images):
    return Preprocessing.measure(decoded(images), images.shape[1])


def test_statistics_of_eight_bit_images(pixels):
    measured = measure(pixels // 2)
    assert (measured.low, measured.high) == ([0] * 3, [255] * 3)
    assert measured.mean == pytest.approx((pixels // 2).mean((0, 1, 2)) / 255)
    assert measured.std == pytest.approx((pixels // 2).std((0, 1, 2)) / 255)


def test_each_band_has_its_own_scale_and_a_constant_one_does_no_harm():
    measured = measure(np.array([[-5, 7], [15, 7]], dtype=np.float32).reshape(2, 1, 1, 2))
    assert (measured.low, measured.high) == ([-5, 7], [15, 8])
    assert (measured.mean, measured.std) == ([0.5, 0], [0.5, 1])
    assert measured.constant_bands == [2]


def test_no_data_is_left_out_of_the_statistics():
    measured = measure(np.array([10, np.nan, -9999, 30], np.float32).reshape(1, 2, 2, 1))
    assert (measured.low, measured.high, measured.mean, measured.std) == ([10], [30], [0.5], [0.5])


@pytest.mark.parametrize(
    ("trained", "given", "accepted"),
    [
        (np.uint8(255), np.float32(255), True),
        (np.uint8(255), np.uint8(3), True),
        (np.uint8(255), np.float32(1), False),
        (np.uint8(255), np.float32(4095), False),
        (np.float32(1), np.uint8(255), False),
        (np.float32(255), np.float32(1), False),
        (np.float32(4095), np.uint8(255), False),
        (np.float32(4095), np.float32(500), True),
        (np.uint16(4095), np.uint16(65535), False),
    ],
)
def test_values_on_another_scale_are_refused(rng, trained, given, accepted):
    measured = measure((rng.random((8, 4, 4, 3)) * trained).astype(trained.dtype))
    found = decoded(np.array([0, given], given.dtype).reshape(2, 1, 1, 1)).index.ranges
    try:
        measured.require_scale(found, "The array")
    except HarmonicsError:
        assert not accepted
    else:
        assert accepted
