"""The classes of a scene's parts, and a picture of them over the scene."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray

from neural_harmonics.data.sources.tiles import Grid
from neural_harmonics.display.cells import Cells
from neural_harmonics.display.charts import COLOURS, GREY, draw_legend, figure

_TINTS = ("#9ec5fe", "#ffc078", "#96f2d7", "#fcc2d7", "#d0bfff", "#ffe066", "#99e9f2", "#d7b5a6")
_PALETTE = (*COLOURS, *_TINTS)
_OPACITY, _MOST_CELLS_SHOWN = 0.75, 1600


@dataclass(frozen=True)
class SceneMap:
    """The tiles of one scene that were classified.

    Attributes:
        classes: There are none if the cells hold numbers.
        numbers: Each tile's place in the grid.
        thumbnails: Of shape (tiles, side, side, 3).
    """

    grid: Grid
    cells: Cells
    classes: Sequence[str]
    numbers: NDArray[np.intp]
    thumbnails: NDArray[np.uint8]

    def write_picture(self, path: Path) -> None:
        grid, backdrop = self.grid, self._backdrop()
        step = -(-max(self.cells.values.shape) // _MOST_CELLS_SHOWN)
        values, pitch = self.cells.values[::step, ::step], step * grid.tile / self.cells.per_tile
        (rows, columns), ratio = values.shape, np.clip(grid.height / grid.width, 0.15, 2)
        is_wide = ratio < 0.5
        size = (11, 18 * ratio + 0.8) if is_wide else (14, 5.8 * ratio + 0.5)
        with figure(*size, "compressed") as drawn:
            plain, over = drawn.subplots(*((2, 1) if is_wide else (1, 2)), sharex=True, sharey=True)
            extent = 0, grid.width, grid.height, 0
            plain.imshow(backdrop, extent=extent)
            over.imshow(backdrop.mean(2), "gray", vmin=0, vmax=255, extent=extent)
            cells: Any = {
                "extent": (0, columns * pitch, rows * pitch, 0),
                "interpolation": "nearest",
            }
            if self.classes:
                over.imshow(self.palette()[values], alpha=_OPACITY, **cells)
                draw_legend(over, *self._legend())
            else:
                shown = over.imshow(values, alpha=_OPACITY, **cells)
                drawn.colorbar(shown, ax=over, label="value")
            for axes in (plain, over):  # Or they would cover the scene's outermost pixels.
                axes.spines[:].set_position(("outward", 3))
            plain.locator_params(nbins=4)
            plain.set_title("The scene")
            part = "tile" if self.cells.confidences is None else "patch, in tiles"
            over.set_title(f"Predicted for each {part} of {grid.tile} px")
            over.set(xlim=extent[:2], ylim=extent[2:])
            drawn.savefig(path, format="png", dpi=130, bbox_inches="tight")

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
        commonest = [int(n) for n in np.argsort(-self._areas, kind="stable") if self._areas[n]]
        colours = dict(zip(commonest, _PALETTE, strict=False))
        return [colours.get(number, GREY) for number in range(len(self.classes))]

    @cached_property
    def _areas(self) -> NDArray[Any]:
        """In pixels, for each class. The last tile of a row colours only what the others leave."""
        values, tile = self.cells.values, self.grid.tile
        down, across = (
            np.bincount(self.cells.of_pixels(length, tile), minlength=count)
            for length, count in zip(self.grid[:2], values.shape, strict=True)
        )
        areas = np.outer(down, across).ravel()
        return np.bincount(values.ravel(), areas, len(self.classes) + 1)[1:]

    def _legend(self) -> tuple[dict[str, str], list[str]]:
        """Return the colour of each class that occurs, and its share of the coloured area."""
        colours, shares = {}, defaultdict[str, float](float)
        for name, colour, area in zip(self.classes, self._colours(), self._areas, strict=True):
            if area:
                colours[shown := "(others)" if colour == GREY else name] = colour
                shares[shown] += area / self._areas.sum()
        return colours, [f"  {share:.1%}" for share in shares.values()]
