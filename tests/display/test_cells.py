import numpy as np
import pytest

from neural_harmonics.data.sources.tiles import Grid
from neural_harmonics.display.cells import by_patch


@pytest.mark.parametrize("seed", range(20))
def test_a_straight_border_lies_where_its_logits_cross(seed):
    """The logits are a plane over the scene, which neither smoothing nor interpolation changes."""
    rng = np.random.default_rng(seed)
    tile, side = rng.integers(24, 50), rng.integers(7, 12)
    grid = Grid(*rng.integers(3 * tile, 5 * tile, 2), tile)
    angle, centres = rng.uniform(0, 2 * np.pi), (np.arange(side) + 0.5) * tile / side

    def distances(y, x):
        return np.sin(angle) * (y[:, None] - 2 * tile) + np.cos(angle) * (x - 2 * tile)

    corners = [grid.window(number)[:2] for number in range(grid.size)]
    planes = np.stack([distances(top + centres, left + centres) for top, left in corners])
    cells = by_patch(grid, np.arange(grid.size), np.stack([planes, -planes], 3).astype("f4"))
    found = cells.values[np.ix_(*(cells.of_pixels(length, tile) for length in grid[:2]))]
    truth = distances(np.arange(grid.height) + 0.5, np.arange(grid.width) + 0.5)
    is_clear = np.abs(truth) > 1.5 * tile / side
    np.testing.assert_array_equal(found[is_clear], np.where(truth > 0, 1, 2)[is_clear])


def test_a_scene_that_is_narrower_than_a_tile_gets_all_of_its_patches():
    (logits := np.zeros((2, 8, 8, 2), "f4"))[:, :4, :, 0] = logits[:, 4:, :, 1] = 1
    cells = by_patch(Grid(32, 128, 64), np.arange(2), logits)
    assert cells.values[cells.of_pixels(32, 64), 50].tolist() == [1] * 16 + [2] * 16


def test_a_tile_that_was_passed_over_dims_no_neighbour():
    logits = np.broadcast_to(np.log(np.float32([1, 6, 3])), (3, 4, 4, 3))
    cells = by_patch(Grid(16, 16, 8), np.array([0, 1, 3]), logits)
    is_drawn = np.kron([[1, 1], [0, 1]], np.ones((8, 8), int))
    np.testing.assert_array_equal(cells.values, 2 * is_drawn)
    np.testing.assert_array_equal(cells.confidences, 60 * is_drawn)
