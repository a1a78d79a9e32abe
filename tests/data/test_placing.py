import numpy as np
import pytest

from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.placing import placed
from neural_harmonics.data.resizing import EvalTransform, make_square

MAKERS = EvalTransform(0.875, "bicubic", "round")


@pytest.mark.parametrize("shape", [(90, 90), (70, 131), (131, 70), (41, 403), (403, 41), (1, 1)])
@pytest.mark.parametrize(
    ("fit", "transform"),
    [("stretch", None), ("pad", None), ("fold", None), ("crop", None), ("crop", MAKERS)],
)
def test_every_value_goes_back_to_the_pixel_that_it_came_from(shape, fit, transform):
    spec = DecodeSpec(128, 2, fit, transform=transform)
    places = np.indices(shape, np.float32)
    square = np.nan_to_num(make_square(np.dstack(places), 128, fit, transform), neginf=0)
    for band, truth in enumerate(places):
        back = placed(np.ascontiguousarray(square[..., band]), *shape, spec)
        assert back.shape == shape
        # Values blend where two pieces or a margin meet.
        assert np.nanquantile(np.abs(back - truth), 0.75) < 0.01 * max(shape) + 0.1
    kept = (
        (min(shape) * (transform.crop_pct if transform else 1)) ** 2
        if fit == "crop"
        else truth.size
    )
    assert np.isfinite(back).sum() == pytest.approx(kept, rel=0.06, abs=1)


def test_a_peak_that_two_cells_share_lies_between_them():
    grid = np.zeros((8, 8), np.float32)
    grid[2:4, 4:6] = 1
    values = placed(grid, 81, 81, DecodeSpec(128, 1, "stretch"))
    assert np.unravel_index(values.argmax(), values.shape) == (30, 50)
    linear = placed(grid, 81, 81, DecodeSpec(128, 1, "stretch"), is_cubic=False)
    assert (linear.min(), linear.max()) == (0, 1)
