"""What `predict --map` writes: a picture of the classes over a scene, or a GeoTIFF of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import tifffile
from matplotlib.colors import to_rgba_array
from numpy.typing import NDArray

from neural_harmonics.data.sources.tiles import Grid
from neural_harmonics.display.charts import COLOURS, GREY, draw_legend, figure
from neural_harmonics.files import atomic_write

_TINTS = ("#9ec5fe", "#ffc078", "#96f2d7", "#fcc2d7", "#d0bfff", "#ffe066", "#99e9f2", "#d7b5a6")
_PALETTE = (*COLOURS, *_TINTS)
_OPACITY = 0.75
_BLOCK = 512
_GDAL_METADATA, _GDAL_NO_DATA = 42112, 42113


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
        with figure(*size, "compressed") as drawn, atomic_write(path) as scratch:
            plain, over = drawn.subplots(*((2, 1) if is_wide else (1, 2)), sharex=True, sharey=True)
            extent = 0, grid.width, grid.height, 0
            plain.imshow(backdrop, extent=extent)
            over.imshow(backdrop.mean(2), "gray", vmin=0, vmax=255, extent=extent)
            cells: Any = {
                "extent": (0, columns * grid.tile, rows * grid.tile, 0),
                "interpolation": "nearest",
            }
            if self.classes:
                colours = np.zeros((grid.size, 4))
                colours[self.numbers] = to_rgba_array(self._colours(), _OPACITY)[self.values]
                over.imshow(colours.reshape(rows, columns, 4), **cells)
                draw_legend(over, *self._legend())
            else:
                shown = over.imshow(self._cells(self.values, np.nan), alpha=_OPACITY, **cells)
                drawn.colorbar(shown, ax=over, label="value")
            plain.locator_params(nbins=4)
            plain.set_title("The scene")
            over.set_title(f"Predicted for each tile of {grid.tile} px")
            over.set(xlim=extent[:2], ylim=extent[2:])
            drawn.savefig(scratch, format="png", dpi=130, bbox_inches="tight")

    def write_geotiff(self, path: Path, georeference: Sequence[Any]) -> None:
        """Write a GeoTIFF of the scene's own size, so that the scene's coordinates still hold."""
        palette = None
        tags = [*georeference, (_GDAL_NO_DATA, "s", 0, "0" if self.classes else "nan", True)]
        if self.classes:
            kind = np.min_scalar_type(len(self.classes))
            cells = self._cells((self.values + 1).astype(kind), 0)
            palette = np.zeros((3, 2 ** (8 * kind.itemsize)), np.uint16)
            palette[:, 1 : len(self.classes) + 1] = 65535 * to_rgba_array(self._colours())[:, :3].T
            items = (
                f'<Item name="CLASS_{n}">{escape(c)}</Item>' for n, c in enumerate(self.classes, 1)
            )
            names = f"<GDALMetadata>{''.join(items)}</GDALMetadata>"
            tags.append((_GDAL_METADATA, "s", 0, names.encode("ascii", "xmlcharrefreplace"), True))
        else:
            cells = self._cells(self.values.astype(np.float32), np.nan)
        height, width, tile = self.grid

        def blocks() -> Iterator[NDArray[Any]]:
            for top, left in product(range(0, height, _BLOCK), range(0, width, _BLOCK)):
                rows = np.arange(top, min(top + _BLOCK, height)) // tile
                yield cells[rows][:, np.arange(left, min(left + _BLOCK, width)) // tile]

        with atomic_write(path) as scratch:
            tifffile.imwrite(
                scratch,
                blocks(),
                shape=(height, width),
                dtype=cells.dtype,
                tile=(_BLOCK, _BLOCK),
                compression="zlib",
                extratags=tags,
                metadata=None,
                photometric="palette" if self.classes else None,
                colormap=palette,
            )

    def _cells(self, values: NDArray[Any], blank: float) -> NDArray[Any]:
        cells = np.full(self.grid.size, blank, values.dtype)
        cells[self.numbers] = values
        return cells.reshape(self.grid.shape)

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
        """Return the colour of each class that occurs, and its share of the tiles."""
        colours, counts = {}, Counter[str]()
        for name, colour, count in zip(
            self.classes, self._colours(), np.bincount(self.values), strict=False
        ):
            if count:
                colours[shown := "(others)" if colour == GREY else name] = colour
                counts[shown] += count
        return colours, [f"  {count / len(self.values):.1%}" for count in counts.values()]
