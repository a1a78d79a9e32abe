"""From the answers for a scene's tiles, or for their patches, to one grid over the scene."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from neural_harmonics.array_types import Floats
from neural_harmonics.data.sources.tiles import Grid

# In patches. A patch depends on the rest of its tile, so without this the tiles' edges would show.
_SMOOTHING = 2
# Up to this many cells, borders are interpolated between the patches' centres.
_MOST_CELLS = 2**22


class Cells(NamedTuple):
    """A map with `per_tile` cells along each side of a tile.

    Attributes:
        values: Classes from 1, or numbers. 0 or NaN marks a tile that was passed over.
        confidences: The probability of each cell's class, in percent.
    """

    values: NDArray[Any]
    per_tile: int = 1
    confidences: NDArray[Any] | None = None

    def of_pixels(self, length: int, tile: int) -> NDArray[np.intp]:
        """The cell that holds each pixel along a side of the scene."""
        return np.arange(length) * self.per_tile // tile


def by_tile(grid: Grid, numbers: NDArray[np.intp], values: NDArray[Any], classes: int) -> Cells:
    """`values` are positions among the `classes` or, if there are none, numbers."""
    if classes:
        cells = np.zeros(grid.size, np.min_scalar_type(classes))
        cells[numbers] = values + 1
    else:
        cells = np.full(grid.size, np.nan, np.float32)
        cells[numbers] = values
    return Cells(cells.reshape(grid.shape))


def by_patch(grid: Grid, numbers: NDArray[np.intp], logits: Floats) -> Cells:
    """`logits` is (tiles, side, side, classes), for the tiles of the grid that have `numbers`."""
    side, classes = logits.shape[2:]
    (tile_rows, rows), (tile_columns, columns) = (
        _along(length, grid.tile, side) for length in grid[:2]
    )
    places = np.full(grid.size, -1, np.int32)
    places[numbers] = np.arange(len(numbers))
    tiles = places.reshape(grid.shape)[np.ix_(tile_rows, tile_columns)]
    is_known = tiles >= 0
    zoom = max(1, min(math.isqrt(_MOST_CELLS // tiles.size), grid.tile // side))
    shape = zoom * len(rows), zoom * len(columns)

    def spread(values: Floats) -> Floats:
        smooth = Image.fromarray(
            gaussian_filter(np.multiply(values, is_known, dtype=np.float32), _SMOOTHING)
        )
        return np.asarray(smooth.resize(shape[::-1], Image.Resampling.BILINEAR))

    weights = np.maximum(spread(np.ones(tiles.shape, np.float32)), 1e-6)
    best, total = np.full((2, *shape), -np.inf, np.float32)
    values = np.zeros(shape, np.min_scalar_type(classes))
    for number in range(classes):  # One at a time, so that memory does not grow with them.
        own = spread(logits[tiles, rows[:, None], columns, number]) / weights
        values[own > best] = number + 1
        best, total = np.maximum(best, own), np.logaddexp(total, own)
    percents = np.maximum(100 * np.exp(best - total), 1).round().astype(values.dtype)
    is_drawn = is_known.repeat(zoom, 0).repeat(zoom, 1)
    return Cells(values * is_drawn, zoom * side, percents * is_drawn)


def _along(length: int, tile: int, side: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For each cell along one side of the scene, the tile and the patch that hold its centre."""
    cells = np.arange(-(-length * side // tile))
    tiles = cells // side
    extent = min(tile, length)
    within = (cells + 0.5) * tile / side - np.minimum(tiles * tile, length - extent)
    return tiles, np.minimum((within * side / extent).astype(np.intp), side - 1)
