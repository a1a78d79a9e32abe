"""TIFF of any depth and band count, with stacks split as their metadata says."""

import struct
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain, product
from typing import Any, BinaryIO

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPageSeries

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    TRANSPOSING,
    Header,
    NoImageError,
    OpenedImages,
    Pixels,
    ReadOptions,
    Stack,
    UnreadableError,
    Wanted,
    Window,
    ambiguous_stack,
    bare_axes,
    depth_of,
    on_white,
    upright,
    with_gaps,
)
from neural_harmonics.data.formats.image_file import ImageFile
from neural_harmonics.data.formats.no_data import (
    as_stored,
    has_coordinates_beside,
    marked,
    masked,
    require_rasterio,
    stated_values,
)
from neural_harmonics.data.formats.windows import PageWindows

_COLOURS = {
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_DRIVER = "GTiff"
# What slide scanners store beside the slide.
_NOT_THE_SLIDE = {"thumbnail", "label", "macro", "overview", "map"}
# What GDAL writes for opaque, in the types of more than 8 bits.
_OPAQUE = (255, 32767, 65535)
_SIDE_SAMPLED = 1024
_TAKEN_AS_ALPHA = (
    "have a last band that looks like data, such as near infrared. The encoder has no place for "
    "it, so it is taken as alpha"
)


def parse_tiff(content: BinaryIO) -> TiffFile:
    """Refuse a file that was cut short. tifffile only logs that, and returns what is left."""
    tiff = TiffFile(content)
    if not len(tiff.pages):
        raise UnreadableError("it is truncated or holds no image")
    handle, last = tiff.filehandle, tiff.pages[-1]
    handle.seek(tiff.pages.next_page_offset or 0)
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, handle.read(tiff.tiff.offsetsize))
    ends = np.add(last.dataoffsets, last.databytecounts)
    if next_page >= handle.size or ends.max() > handle.size:
        raise UnreadableError("it is truncated")
    return tiff


def looks_like_a_slide(tiff: TiffFile) -> bool:
    """Whether this is a colour slide from one of the scanners that OpenSlide knows."""
    page = tiff.pages.first
    is_named = page.is_ndpi or page.is_scn or page.is_bif or page.is_philips or page.is_avs
    is_trestle, make = page.software.startswith("MedScan"), str(page.tags.valueof("Make"))
    # Aperio's programs also export plain pixels, in strips or tiles, on which OpenSlide fails.
    is_aperio = page.is_svs and page.is_tiled and page.compression != COMPRESSION.NONE
    if not (is_named or is_aperio or (page.is_tiled and (is_trestle or make.startswith("Huron")))):
        return False
    # OpenSlide gives only 8-bit colour, which would spoil the bands of a fluorescence slide.
    largest = max((series.keyframe for series in tiff.series), key=lambda each: each.size)
    return largest.samplesperpixel >= 3 and largest.bitspersample == 8


def open_tiff(
    tiff: TiffFile, file: ImageFile, reading: ReadOptions, wanted: Wanted
) -> OpenedImages:
    tags, no_data = tiff.pages.first.tags, stated_values(file, _DRIVER, _no_data_tags(tiff))
    series = [s for s in tiff.series if not _repeats_the_image(s)] or tiff.series[:1]
    parts = [_Series(one, file, reading, wanted, no_data).opened() for one in series]
    headers = [(header, count) for part in parts for header, count in part.headers if count]
    if not headers:
        raise NoImageError("files that hold bands of another file's image")
    is_grey = all(header.channels == 1 for header, _ in headers)
    if len(parts) > 1 and reading.stack is None and is_grey and not tiff.is_ome:
        raise ambiguous_stack(sum(count for _, count in headers))
    frames = chain.from_iterable(part.frames for part in parts)
    crop, orientation = parts[0].crop if len(parts) == 1 else None, tags.valueof("Orientation")
    images = OpenedImages(headers, frames, crop, (file, _DRIVER), lambda: orientation)
    return masked(images, file, _DRIVER, _has_mask(tiff))


class _Series:
    """Pages of one shape, and how their values become pixels."""

    def __init__(
        self,
        series: TiffPageSeries,
        file: ImageFile,
        reading: ReadOptions,
        wanted: Wanted,
        no_data: list[float | None],
    ) -> None:
        self._series, self._file, self._reading, self._wanted = series, file, reading, wanted
        page: Any = series.keyframe
        self._page, self._axes = page, series.axes
        # tifffile stores an array that was given no axis names as pages, whatever its shape means.
        if series.kind == "shaped" and series.axes == "QYX":
            self._axes = bare_axes(series.shape, reading.stack)
        self._stack = Stack.plan(series.shape, self._axes, reading.stack)
        channels, space = self._stack.shape[3], page.photometric
        if space == PHOTOMETRIC.YCBCR and page.compression.name.endswith("JPEG"):
            space = PHOTOMETRIC.RGB  # The JPEG decoder converts it.
        if page.compression == COMPRESSION.APERIO_JP2000_YCBC and page.is_svs and channels == 3:
            space = PHOTOMETRIC.YCBCR  # Whatever its tag says. OpenSlide reads only the tiled kind.
        if space not in _COLOURS:
            name = getattr(space, "name", space)
            raise UnreadableError(f"its colour space, {name}, is unsupported")
        is_whole, self._space = series.dtype.kind in "bu", space
        self._white = 2**page.bitspersample - 1 if is_whole else 1
        self._depth = f"{max(8, page.bitspersample)}-bit" if is_whole else depth_of(series.dtype)
        self._is_palette = space == PHOTOMETRIC.PALETTE and channels == 1
        self._is_cmyk = space == PHOTOMETRIC.SEPARATED and channels == 4
        self._orientation = page.tags.valueof("Orientation")
        self._marks = as_stored(no_data, series.dtype) if no_data else None
        if self._marks is not None and self._marks.dtype == series.dtype:
            page.nodata = self._marks[0]  # It fills the blocks that a sparse file leaves out.
        self._has_alpha, self._notice = self._alpha()
        self._is_flattened = self._has_alpha and reading.alpha == "white"
        self._ends_in_mask = not self._has_alpha and self._last_band_is_mask()
        self._drops_last = self._is_flattened or self._ends_in_mask
        self._last_marks_gaps = self._drops_last and not self._notice and self._is_scene()

    def opened(self) -> OpenedImages:
        count, height, width, channels = self._stack.shape
        if self._orientation in TRANSPOSING:
            height, width = width, height
        header = Header(
            height,
            width,
            3 if self._is_palette or self._is_cmyk else channels - self._drops_last,
            EIGHT_BIT if self._is_palette else self._depth,
            self._is_flattened,
            self._marks is not None or self._last_marks_gaps,
            self._notice,
        )
        if (own := self._own_planes()) is not None:
            return OpenedImages([(header, len(own))], map(self._pixels, self._joined(own)))
        crop = None
        if self._wanted.in_windows and self._orientation in (None, 1) and (read := self._reader()):
            crop = lambda window: map(self._pixels, read(window))  # noqa: E731
        return OpenedImages([(header, count)], map(self._pixels, self._whole()), crop)

    def _whole(self) -> Iterator[Pixels]:
        if read := self._lerc_reader():
            yield from read(Window(0, 0, *self._stack.shape[1:3]))
        else:
            yield from self._stack.images(self._series.asarray(maxworkers=1))

    def _lerc_reader(self) -> Callable[[Window], Pixels] | None:
        """LERC stores NaN and alpha as masks within its blocks, which only GDAL applies."""
        page = self._page
        is_first_page = page.index == 0 and page.size == self._series.size
        may_have_masks = page.dtype.kind == "f" or EXTRASAMPLE.UNASSALPHA in page.extrasamples
        if not (page.compression == COMPRESSION.LERC and is_first_page and may_have_masks):
            return None
        require_rasterio("Reading LERC")
        from neural_harmonics.data.formats.gdal import Raster

        raster = Raster(self._file, _DRIVER)
        return lambda window: raster(window)[None]

    def _reader(self) -> Callable[[Window], Pixels] | None:
        """Return a function from a window to its values (N, H, W, C), if the layout allows."""
        series, pages = self._series, list(self._series.pages)
        is_plain = self._axes == series.axes and self._page.imagedepth == 1
        if not is_plain or len(pages) * self._page.size != series.size:
            return None
        windows = PageWindows(pages, self._file.open)
        if windows.pixels_at_once > 1e6 * self._reading.max_megapixels:
            return None
        if read_lerc := self._lerc_reader():
            return read_lerc

        def read(window: Window) -> Pixels:
            sides = {"Y": window.height, "X": window.width}
            shape = tuple(map(sides.get, series.axes, series.shape))
            stack = Stack.plan(shape, series.axes, self._reading.stack)
            return stack.images(windows(window).reshape(shape))

        return read

    def _own_planes(self) -> list[list[Any]] | None:
        """In an OME set of files, return the planes of the images that begin in this file."""
        series, tiff = self._series, self._series.parent
        if series.kind != "ome" or all(page and page.parent is tiff for page in series.pages):
            return None
        pages, leading = list(series.pages), series.ndim - self._page.ndim
        numbers = np.arange(len(pages)).reshape(series.shape[:leading] + (1,) * self._page.ndim)
        by_image = numbers.transpose(self._stack.order).reshape(self._stack.shape[0], -1)
        own = []
        for planes in ([pages[number] for number in row] for row in by_image):
            first = next((page for page in planes if page is not None), None)
            if first is not None and first.parent is tiff:
                if any(page is None for page in planes):
                    raise UnreadableError("some of its bands are in files that are missing")
                own.append(planes)
        return own

    def _joined(self, images: Iterable[list[Any]]) -> Iterator[Pixels]:
        rows, columns = self._page.axes.index("Y"), self._page.axes.index("X")
        for planes in images:
            with warnings.catch_warnings(action="ignore"):  # That a sibling is opened again.
                arrays = [page.asarray(maxworkers=1) for page in planes]
            yield np.dstack([np.moveaxis(array, (rows, columns), (0, 1)) for array in arrays])

    def _alpha(self) -> tuple[bool, str]:
        """Say whether the last band is alpha, with any notice. Its tag alone is unreliable."""
        channels, extra, wanted = self._stack.shape[3], self._page.extrasamples, self._wanted
        if not channels == _COLOURS[self._space] + 1 <= 4:
            return False, ""
        if extra != (EXTRASAMPLE.UNASSALPHA,) or self._depth != EIGHT_BIT:
            return extra == (EXTRASAMPLE.ASSOCALPHA,), ""
        if self._reading.alpha == "band":
            return True, ""
        if wanted.channels == channels:
            return False, ""
        is_data = self._last_band_is_data()
        if wanted.channels is None:
            return not is_data, ""
        return True, _TAKEN_AS_ALPHA * is_data

    def _last_band_is_data(self) -> bool:
        """Whether the last band looks like a sensor's. Alpha is mostly clear or opaque."""
        if (band := next(self._samples_of_last_band(), None)) is None:
            return False
        at_ends = np.mean((band == 0) | (band == 255))
        return bool(np.ptp(band) and (at_ends < 0.5 if self._is_located() else at_ends == 0))

    def _last_band_is_mask(self) -> bool:
        """Whether a scene of any depth and bands ends in the alpha that GDAL adds when it warps."""
        channels, extra = self._stack.shape[3], self._page.extrasamples
        if extra[-1:] != (EXTRASAMPLE.UNASSALPHA,) or channels != self._page.samplesperpixel:
            return False
        is_kept = self._reading.alpha == "band" or self._wanted.channels == channels
        if is_kept or self._is_cmyk or not self._is_scene():
            return False
        for band in self._samples_of_last_band():
            if band.any():
                return bool(np.mean(np.isin(band[band != 0], _OPAQUE)) > 0.9)
        return False

    def _samples_of_last_band(self) -> Iterator[Pixels]:
        """Yield the middle of the band, and then parts at its edges."""
        if self._own_planes() is not None or (read := self._reader()) is None:
            return
        height, width = self._stack.shape[1:3]
        rows, columns = min(height, _SIDE_SAMPLED), min(width, _SIDE_SAMPLED)
        for down, across in product((1, 0, 2), repeat=2):
            top, left = down * (height - rows) // 2, across * (width - columns) // 2
            yield read(Window(top, left, rows, columns))[..., -1]

    def _is_located(self) -> bool:
        placing = ("ModelPixelScaleTag", "ModelTiepointTag", "ModelTransformationTag")
        is_tagged = self._page.is_geotiff or any(name in self._page.tags for name in placing)
        return is_tagged or has_coordinates_beside(self._file)

    def _is_scene(self) -> bool:
        return self._wanted.in_windows or self._is_located()

    def _pixels(self, stored: Pixels) -> Pixels:
        pixels, white = stored.astype(np.uint8) if stored.dtype == bool else stored, self._white
        if self._ends_in_mask:
            pixels = pixels[..., :-1]
        if self._is_palette:
            colours = self._page.colormap.T
            colours = colours >> 8 if colours.max() > 255 else colours
            pixels = colours.astype(np.uint8)[pixels[..., 0]]
        elif self._is_cmyk:
            light = (white - pixels[..., :3]) * (1 - pixels[..., 3:] / np.float32(white))
            pixels = (light.round() if white > 1 else light).astype(pixels.dtype)
        elif self._space == PHOTOMETRIC.MINISWHITE:
            grey, alpha = np.split(pixels, [pixels.shape[2] - self._has_alpha], axis=2)
            pixels = np.dstack([white - grey, alpha])
        if self._is_flattened:
            pixels = on_white(pixels, white, self._page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,))
        if self._page.bitspersample < 8 and not self._is_palette:
            pixels = (pixels * (255 / white)).round().astype(np.uint8)
        if self._marks is not None:
            # Even with no gaps, since 8-bit pixels would be rounded when they are resized.
            pixels = pixels.astype(np.promote_types(pixels.dtype, np.float32), copy=False)
            bands = stored.shape[2] - self._drops_last
            gaps = marked(stored[..., :bands], self._marks[:bands], self._depth)
            pixels = with_gaps(pixels, gaps)
        if self._last_marks_gaps:
            pixels = with_gaps(pixels, stored[..., -1:] == 0)
        return upright(pixels, self._orientation)


def _repeats_the_image(series: TiffPageSeries) -> bool:
    """Whether a series is a thumbnail, a mask or a smaller level of a pyramid."""
    is_of_a_scanner = series.kind in ("svs", "ndpi", "qpi", "scn", "bif", "philips")
    is_extra = is_of_a_scanner and series.name.lower() in _NOT_THE_SLIDE
    return is_extra or series.keyframe.is_reduced or series.keyframe.is_mask


def _no_data_tags(tiff: TiffFile) -> Hashable:
    page = tiff.pages.first
    value, metadata = (str(page.tags.valueof(tag, "")) for tag in ("GDAL_NODATA", "GDAL_METADATA"))
    metadata *= "NODATA_VALUES" in metadata
    return (value, metadata, page.dtype, page.samplesperpixel) if value or metadata else None


def _has_mask(tiff: TiffFile) -> bool:
    """Whether a mask follows the first page, before or after its smaller levels."""
    for number in range(1, len(tiff.pages)):
        page: Any = tiff.pages.get(number, aspage=True)
        if not page.is_reduced:
            return page.is_mask
    return False
