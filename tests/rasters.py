"""Scenes as GDAL writes them."""

import warnings

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6)}


def write_raster(path, pixels, driver="GTiff", mask=None, is_beside=False, tags=None, **profile):
    """Write `pixels` (H, W, C). The `mask` is true where they are valid."""
    height, width, count = pixels.shape
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=not is_beside),
        rasterio.open(
            path, "w", driver, width, height, count, dtype=pixels.dtype, **profile
        ) as out,
    ):
        out.write(np.moveaxis(pixels, 2, 0))
        out.update_tags(**tags or {})
        if mask is not None:
            out.write_mask(mask)
    return path


def paint(truth):
    """Noise, tinted in the band that each pixel's class names."""
    noise = np.random.default_rng(0).integers(0, 100, (*truth.shape, 3))
    return (noise + 150 * np.eye(3, dtype=int)[truth]).astype(np.uint8)
