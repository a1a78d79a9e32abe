import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.scaling import resized, standardise, to_unit
from neural_harmonics.models.scaling import Scaling


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_numpy_scales_pixels_as_torch_does(dtype, rng):
    how = Preprocessing(8, "pad", ReadOptions(), {}, [5, -3], [200, 300], [0.2, 0.7], [0.1, 0.4])
    pixels = rng.integers(0, 256, (3, 8, 8, 2)).astype(dtype)
    if dtype is np.float32:
        pixels[0, 0], pixels[1, 2, 3, 1] = -np.inf, np.nan
    theirs = Scaling(how)
    expected = theirs.standardise(theirs.to_unit(torch.from_numpy(pixels)))
    np.testing.assert_allclose(standardise(to_unit(pixels, how), how), expected, atol=1e-6)


@pytest.mark.parametrize(("before", "after"), [(140, 32), (33, 32), (9, 20), (16, 16)])
def test_resizing_is_torchs_antialiased_bilinear(before, after, rng):
    images = rng.random((2, 3, before, before), np.float32)
    expected = torch.nn.functional.interpolate(
        torch.from_numpy(images), after, mode="bilinear", antialias=True
    )
    np.testing.assert_allclose(resized(images, after), expected, atol=1e-5)


def test_resizing_does_not_depend_on_the_number_of_threads(rng):
    images, found = rng.random((1, 3, 224, 224), np.float32), []
    for threads in (1, 2):
        with threadpool_limits(threads, "blas"):
            found.append(resized(images, 112))
    np.testing.assert_array_equal(*found)
