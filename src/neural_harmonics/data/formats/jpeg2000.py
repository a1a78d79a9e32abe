"""JPEG 2000, in which satellites' scenes often come. GDAL reads it by windows."""

from collections.abc import Iterator

import numpy as np
from rasterio.enums import ColorInterp

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    Header,
    OpenedImages,
    Pixels,
    ReadOptions,
    Wanted,
    Window,
    depth_of,
    on_white,
    with_gaps,
)
from neural_harmonics.data.formats.gdal import Raster, alone, no_data_values
from neural_harmonics.data.formats.image_file import ImageFile
from neural_harmonics.data.formats.no_data import as_stored, marked, masked

_DRIVER = "JP2OpenJPEG"


def open_jpeg2000(file: ImageFile, reading: ReadOptions, wanted: Wanted) -> OpenedImages:
    raster, values = Raster(file, _DRIVER), no_data_values(file, _DRIVER, with_sidecars=True)
    dtype = raster.dtype
    with alone(file, _DRIVER) as scene:
        bits = int(scene.tags(1, "IMAGE_STRUCTURE").get("NBITS", 8 * dtype.itemsize))
        is_palette = scene.colorinterp == (ColorInterp.palette,)
        palette = np.array([*scene.colormap(1).values()], np.uint8)[:, :3] if is_palette else None
        is_flattened = scene.colorinterp[-1] == ColorInterp.alpha and reading.alpha == "white"
    depth, white = EIGHT_BIT if is_palette else depth_of(dtype), 2**bits - 1
    marks = as_stored(values, dtype) if values else None

    def crop(window: Window) -> Iterator[Pixels]:
        pixels = stored = raster(window)
        if palette is not None:
            pixels = palette[stored[..., 0]]
        elif is_flattened:
            pixels = on_white(stored, white)
        if bits < 8 and palette is None:
            pixels = (pixels * (255 / white)).round().astype(np.uint8)
        if is_flattened:
            pixels = with_gaps(pixels, stored[..., -1:] == 0)
        yield pixels if marks is None else with_gaps(pixels, marked(stored, marks, depth))

    channels = 3 if is_palette else raster.bands - is_flattened
    may_have_gaps = is_flattened or marks is not None
    header = Header(raster.height, raster.width, channels, depth, is_flattened, may_have_gaps)
    whole = crop(Window(0, 0, raster.height, raster.width))
    images = OpenedImages(
        [(header, 1)], whole, crop if wanted.in_windows else None, (file, _DRIVER)
    )
    return masked(images, file, _DRIVER)
