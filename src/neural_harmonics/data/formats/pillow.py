"""PNG, JPEG, WebP, BMP and the other formats that Pillow knows."""

import os
import threading
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile as Picture

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    TRANSPOSING,
    Header,
    OpenedImages,
    Pictured,
    Pixels,
    ReadOptions,
    UnreadableError,
    Wanted,
    on_white,
    upright,
    with_gaps,
)
from neural_harmonics.data.formats.image_file import ImageFile
from neural_harmonics.data.formats.no_data import has_coordinates_beside, masked, stated_values

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
# GDAL's names for those that it can give coordinates.
_DRIVERS = {name: name for name in ("JPEG", "PNG", "WEBP", "BMP", "GIF")}
_DRIVERS |= {"MPO": "JPEG", "JPEG2000": "JP2OpenJPEG"}
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "F")
_DEPTH_OF_MODE = {"I": "16-bit", "F": "float"}  # as PGM and PFM files open
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE, _PNG_COLOUR_FLAG = 24, 25, 2
_ORIENTATION = ExifTags.Base.Orientation
_LIFTING_THE_LIMIT = threading.Lock()


def open_picture(
    file: ImageFile, content: BinaryIO, start: bytes, reading: ReadOptions, wanted: Wanted
) -> OpenedImages:
    """Open a picture. `start` is the first bytes of its `content`."""
    image = _open(content)
    is_deep_png = image.format == "PNG" and start[_PNG_BIT_DEPTH] == 16
    is_grey = image.mode in _GREY_MODES
    depth = _DEPTH_OF_MODE.get(image.mode, EIGHT_BIT)
    if is_deep_png:
        is_grey, depth = not start[_PNG_COLOUR_TYPE] & _PNG_COLOUR_FLAG, "16-bit"
    if image.format == "PPM" and image.mode == "RGB" and _is_deep_ppm(image):
        raise UnreadableError("it is a colour PPM of more than 8 bits; save it as PNG or TIFF")
    has_alpha = image.has_transparency_data
    flattened = has_alpha and reading.alpha == "white"
    alpha_marks_gaps = flattened and (wanted.in_windows or has_coordinates_beside(file))
    mode = ("L" if is_grey else "RGB") + "A" * has_alpha
    # A phone's JPEG (MPO) carries previews as extra frames.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count > 1 and is_deep_png:
        raise UnreadableError("it is an animated PNG of 16 bits; save it as TIFF")

    def frames(size: int | None) -> Iterator[Pixels]:
        picture = image
        if image.format == "PNG":
            image.verify()  # Decoding alone skips the checksums of the pixel data.
            picture = _open(content)
        elif size:
            # A JPEG decodes faster at a reduced scale. At three times the size, it looks alike.
            picture.draft(None, (3 * size, 3 * size))
        for index in range(count):
            picture.seek(index)
            # Pillow cuts 16-bit colour to 8 bits, and misses the transparent grey of 2 and 4 bits.
            if image.format == "PNG" and count == 1 and (is_deep_png or (is_grey and has_alpha)):
                from imagecodecs import png_decode

                content.seek(0)
                stored = png_decode(content.read())
            else:
                as_stored = picture.mode == mode or depth != EIGHT_BIT
                stored = np.asarray(picture if as_stored else picture.convert(mode))
            pixels = stored = np.atleast_3d(stored)
            if flattened:
                pixels = on_white(pixels, np.iinfo(pixels.dtype).max)
            if alpha_marks_gaps:
                pixels = with_gaps(pixels, stored[..., -1:] == 0)
            pixels = upright(pixels, picture.getexif().get(_ORIENTATION))
            is_unchanged = pixels is stored and depth == EIGHT_BIT and picture.mode == mode == "RGB"
            if size and count == 1 and is_unchanged:
                pixels = Pictured.of(pixels, picture)
            yield pixels

    def orientation() -> object:
        with file.open() as again:
            return _open(again).getexif().get(_ORIENTATION)

    # Unless a PNG has its EXIF at the start, getexif would decode the pixels to look behind them.
    is_at_hand = image.format != "PNG" or "exif" in image.info
    is_turned = is_at_hand and image.getexif().get(_ORIENTATION) in TRANSPOSING
    height, width = image.size if is_turned else image.size[::-1]
    header = Header(height, width, len(mode) - flattened, depth, flattened, alpha_marks_gaps)
    if not (driver := _DRIVERS.get(image.format or "")):
        return OpenedImages([(header, count)], frames(wanted.size))
    images = OpenedImages([(header, count)], frames(None), None, (file, driver), orientation)
    has_own_mask = driver == "JPEG" and _has_mask_appended(content)
    with_mask = masked(images, file, driver, has_own_mask, stated_values(file, driver))
    # A mask fits only the pixels at their full scale.
    return images._replace(frames=frames(wanted.size)) if with_mask is images else with_mask


def _has_mask_appended(jpeg: BinaryIO) -> bool:
    """GDAL writes a mask after the JPEG's end, and then four bytes that say where that end is."""
    size = jpeg.seek(-4, os.SEEK_END)
    if not 2 < (end := int.from_bytes(jpeg.read(4), "little")) < size:
        return False
    jpeg.seek(end - 2)
    return jpeg.read(3) == b"\xff\xd9\x78"  # The end, and the start of a zlib stream.


def _open(file: BinaryIO) -> Picture:
    """Open with our limit on pixels in place of Pillow's, which is global and cannot be passed."""
    with _LIFTING_THE_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise UnreadableError("it is damaged or in an unsupported format") from error
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _is_deep_ppm(image: Picture) -> bool:
    arguments = image.tile[0].args
    return isinstance(arguments, tuple) and arguments[-1] > 255
