import numpy as np
import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.data.preprocessing import Preprocessing


def test_statistics_of_eight_bit_images(pixels):
    measured = Preprocessing.measure(pixels // 2, 16, "pad")
    assert (measured.low, measured.high) == ([0] * 3, [255] * 3)
    assert measured.mean == pytest.approx((pixels // 2).mean((0, 1, 2)) / 255)
    assert measured.std == pytest.approx((pixels // 2).std((0, 1, 2)) / 255)


def test_each_band_has_its_own_scale_and_a_constant_one_does_no_harm():
    bands = np.array([[-5, 7], [15, 7]], dtype=np.float32).reshape(2, 1, 1, 2)
    measured = Preprocessing.measure(bands, 1, "pad")
    assert (measured.low, measured.high) == ([-5, 7], [15, 8])
    assert (measured.mean, measured.std) == ([0.5, 0], [0.5, 1])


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
    ],
)
def test_values_on_another_scale_are_refused(rng, trained, given, accepted):
    images = (rng.random((8, 4, 4, 3)) * trained).astype(trained.dtype)
    measured = Preprocessing.measure(images, 4, "pad")
    try:
        measured.require_scale(np.array([0, given], dtype=given.dtype), "The array")
    except HarmonicsError:
        assert not accepted
    else:
        assert accepted
