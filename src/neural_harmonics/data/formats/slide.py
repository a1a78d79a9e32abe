"""Microscope slides, as OpenSlide reads them."""

from collections.abc import Iterator

import numpy as np
from openslide import PROPERTY_NAME_BACKGROUND_COLOR, OpenSlide, OpenSlideCache, OpenSlideError
from PIL import Image

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    MOSTLY_MISSING,
    Header,
    NoImageError,
    OpenedImages,
    Pixels,
    ReadOptions,
    Wanted,
    Window,
)
from neural_harmonics.data.formats.image_file import ImageFile

# This holds a row of the usual blocks of a slide that is 100,000 px wide.
_BYTES_KEPT = 128_000_000
_OVERVIEW_MEGAPIXELS = 25
_ROWS_AT_ONCE = 1024
_FROM_A_SMALL_LEVEL = (
    "are slides, and each is shrunk from a small level to one square. --tile N cuts them into tiles"
)


def open_slide(file: ImageFile, reading: ReadOptions, wanted: Wanted) -> OpenedImages | None:
    """Return None unless a scanner made the file.

    Tiles come from the finest level. A whole slide does too, unless that is over the limit.
    """
    if OpenSlide.detect_format(file.path) in (None, "generic-tiff"):
        return None
    slide, level = _Slide(file), 0
    megapixels = [width * height / 1e6 for width, height in slide.sizes]
    if megapixels[0] > reading.max_megapixels and not wanted.in_windows:
        most = min(reading.max_megapixels, _OVERVIEW_MEGAPIXELS)
        level = next((n for n, size in enumerate(megapixels) if size <= most), len(megapixels) - 1)
    width, height = slide.sizes[level]

    def whole() -> Iterator[Pixels]:
        pixels = np.empty((height, width, 3), np.uint8)
        # At a coarser level a row may begin between two pixels, which OpenSlide would blend.
        step = height if level else _ROWS_AT_ONCE
        for top in range(0, height, step):
            region = slide.region(Window(top, 0, min(step, height - top), width), level)
            pixels[top : top + step] = slide.on_glass(region)
        yield pixels

    def crop(window: Window) -> Iterator[Pixels]:
        region = slide.region(window, 0)
        if 2 * region.getchannel("A").histogram()[0] > window.height * window.width:
            raise NoImageError(MOSTLY_MISSING)
        yield slide.on_glass(region)

    header = Header(height, width, 3, EIGHT_BIT, notice=_FROM_A_SMALL_LEVEL if level else "")
    return OpenedImages([(header, 1)], whole(), crop if wanted.in_windows else None)


class _Slide:
    def __init__(self, file: ImageFile) -> None:
        self._file, self._cache = file, OpenSlideCache(_BYTES_KEPT)
        self._handle = self._open()
        self.sizes = self._handle.level_dimensions
        self._glass = "#" + self._handle.properties.get(PROPERTY_NAME_BACKGROUND_COLOR, "ffffff")

    def region(self, window: Window, level: int) -> Image.Image:
        """Return RGBA, which is transparent where nothing was scanned."""
        request = (window.left, window.top), level, (window.width, window.height)
        try:
            return self._handle.read_region(*request)
        except OpenSlideError:
            # After one damaged block, a handle refuses every other block too.
            region = (fresh := self._open()).read_region(*request)
            self._handle = fresh
            return region

    def on_glass(self, region: Image.Image) -> Pixels:
        laid = Image.new("RGB", region.size, self._glass)
        laid.paste(region, mask=region)
        return np.asarray(laid)

    def _open(self) -> OpenSlide:
        handle = OpenSlide(self._file.path)
        handle.set_cache(self._cache)
        return handle
