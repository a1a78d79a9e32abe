"""The classes of a scene's tiles, and a picture of them over the scene."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray

from neural_harmonics.data.sources.tiles import Grid
from neural_harmonics.display.charts import COLOURS, GREY, draw_legend, figure

_TINTS = ("#9ec5fe", "#ffc078", "#96f2d7", "#fcc2d7", "#d0bfff", "#ffe066", "#99e9f2", "#d7b5a6")
_PALETTE = (*COLOURS, *_TINTS)
_OPACITY = 0.75


@dataclass(frozen=True)
class SceneMap:
    """The tiles of one scene that were classified.

    Attributes:
        numbers: Each tile's place in the grid.
        values: Each tile's class, as a position in `classes` or, if there are none, its number.
        thumbnails: Of shape (tiles, side, side, 3).
    """

    grid: Grid
    numbers: NDArray[np.intp]
    values: NDArray[Any]
    classes: Sequence[str]
    thumbnails: NDArray[np.uint8]

    def write_picture(self, path: Path) -> None:
        grid, backdrop = self.grid, self._backdrop()
        (rows, columns), ratio = grid.shape, np.clip(grid.height / grid.width, 0.15, 2)
        is_wide = ratio < 0.5
        size = (11, 18 * ratio + 0.8) if is_wide else (14, 5.8 * ratio + 0.5)
        with figure(*size, "compressed") as drawn:
            plain, over = drawn.subplots(*((2, 1) if is_wide else (1, 2)), sharex=True, sharey=True)
            extent = 0, grid.width, grid.height, 0
            plain.imshow(backdrop, extent=extent)
            over.imshow(backdrop.mean(2), "gray", vmin=0, vmax=255, extent=extent)
            cells: Any = {
                "extent": (0, columns * grid.tile, rows * grid.tile, 0),
                "interpolation": "nearest",
            }
            if self.classes:
                over.imshow(self.palette()[self.cells()], alpha=_OPACITY, **cells)
                draw_legend(over, *self._legend())
            else:
                shown = over.imshow(self.cells(), alpha=_OPACITY, **cells)
                drawn.colorbar(shown, ax=over, label="value")
            for axes in (plain, over):  # Or they would cover the scene's outermost pixels.
                axes.spines[:].set_position(("outward", 3))
            plain.locator_params(nbins=4)
            plain.set_title("The scene")
            over.set_title(f"Predicted for each tile of {grid.tile} px")
            over.set(xlim=extent[:2], ylim=extent[2:])
            drawn.savefig(path, format="png", dpi=130, bbox_inches="tight")

    def cells(self) -> NDArray[Any]:
        """Return the grid of classes, from 1, or of numbers. 0 or NaN marks a tile passed over."""
        if self.classes:
            cells = np.zeros(self.grid.size, np.min_scalar_type(len(self.classes)))
            cells[self.numbers] = self.values + 1
        else:
            cells = np.full(self.grid.size, np.nan, np.float32)
            cells[self.numbers] = self.values
        return cells.reshape(self.grid.shape)

    def palette(self) -> NDArray[np.uint8]:
        """Return the colour of each value of `cells`, as RGBA."""
        return (255 * to_rgba_array(["none", *self._colours()])).round().astype(np.uint8)

    def _backdrop(self) -> NDArray[np.uint8]:
        side = self.thumbnails.shape[1]
        height, width, tile = self.grid
        down, across = side / min(tile, height), side / min(tile, width)
        canvas = np.full((round(height * down), round(width * across), 3), 255, np.uint8)
        for number, thumbnail in zip(self.numbers.tolist(), self.thumbnails, strict=True):
            top, left = self.grid.window(number)[:2]
            place = canvas[round(top * down) :, round(left * across) :][:side, :side]
            place[:] = thumbnail[: place.shape[0], : place.shape[1]]
        return canvas

    def _colours(self) -> list[str]:
        """Give each class a colour. It is the same in every scene, unless there are too many."""
        if len(self.classes) <= len(_PALETTE):
            return list(_PALETTE[: len(self.classes)])
        commonest = [number for number, _ in Counter(self.values.tolist()).most_common()]
        colours = dict(zip(commonest, _PALETTE, strict=False))
        return [colours.get(number, GREY) for number in range(len(self.classes))]

    def _legend(self) -> tuple[dict[str, str], list[str]]:
        """Return the colour of each class that occurs, and its share of the coloured area."""
        height, width, tile = self.grid
        # The last tile of a row or a column colours only what the others leave.
        sides = (np.diff([*range(0, side, tile), side]) for side in (height, width))
        areas = np.outer(*sides).ravel()[self.numbers]
        colours, shares = {}, defaultdict[str, float](float)
        for name, colour, area in zip(
            self.classes, self._colours(), np.bincount(self.values, areas), strict=False
        ):
            if area:
                colours[shown := "(others)" if colour == GREY else name] = colour
                shares[shown] += area / areas.sum()
        return colours, [f"  {share:.1%}" for share in shares.values()]
