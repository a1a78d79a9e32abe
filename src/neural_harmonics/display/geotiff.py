"""Writing a map as a GeoTIFF, through rasterio."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np
import rasterio
from rasterio.io import MemoryFile
from rasterio.session import DummySession

from neural_harmonics.data.formats.common import TRANSPOSING, stored_way_up
from neural_harmonics.data.formats.gdal import Place, without_coordinates_allowed

if TYPE_CHECKING:
    from neural_harmonics.display.scene_map import SceneMap

_BLOCK, _CACHE_BYTES = 512, 2**24


def encode_geotiff(drawn: "SceneMap", place: Place, orientation: object) -> tuple[bytes, bytes]:
    """Return a GeoTIFF, and an .aux.xml file if there is something that its tags cannot hold.

    It has a pixel for each that the scene stores, so every way of locating the scene holds for it
    too. It is made in memory, because GDAL does not report a full disk when it closes a file.
    """
    cells, (height, width, tile) = drawn.cells, drawn.grid
    bands = np.stack([each for each in (cells.values, cells.confidences) if each is not None])
    down, across = cells.of_pixels(height, tile)[:, None], cells.of_pixels(width, tile)
    # These views give each pixel's row and column in the grid, and take no memory.
    rows, columns = (
        stored_way_up(np.broadcast_to(index, (height, width)), orientation)
        for index in (down, across)
    )
    if orientation in TRANSPOSING:
        bands, rows, columns = bands.swapaxes(1, 2), columns, rows
    (height, width), rows, columns = rows.shape, rows[:, 0], columns[0]
    layout = {"tiled": True, "blockxsize": _BLOCK, "blockysize": _BLOCK, "compress": "deflate"}
    with (
        rasterio.Env(session=DummySession(), GDAL_CACHEMAX=_CACHE_BYTES, GDAL_PAM_ENABLED="YES"),
        MemoryFile(filename="map.tif") as file,
        without_coordinates_allowed(),
    ):
        raster = file.open(
            driver="GTiff",
            height=height,
            width=width,
            count=len(bands),
            interleave="band",
            dtype=bands.dtype,
            nodata=0 if drawn.classes else np.nan,
            zlevel=3,  # The usual level takes three times as long.
            **layout,
            **place.profile,
        )
        with MemoryFile(dirname=file.name.split("/")[2], filename="map.tif.aux.xml") as rest:
            with raster:
                for domain, tags in place.tags.items():
                    raster.update_tags(ns=domain or None, **tags)
                if cells.confidences is not None:
                    raster.descriptions = "class", "confidence (%)"
                if drawn.classes:
                    names = enumerate(drawn.classes, 1)
                    raster.update_tags(**{f"CLASS_{number}": name for number, name in names})
                    raster.write_colormap(1, dict(enumerate(drawn.palette().tolist())))
                for top, left in product(range(0, height, _BLOCK), range(0, width, _BLOCK)):
                    bottom, right = min(top + _BLOCK, height), min(left + _BLOCK, width)
                    down, across = rows[top:bottom], columns[left:right]
                    near = bands[:, down.min() : down.max() + 1]
                    block = near.take(across, 2).take(down - down.min(), 1)
                    raster.write(block, window=((top, bottom), (left, right)))
            return file.read(), rest.read()
