"""PNG, JPEG, WebP, BMP and the other formats that Pillow knows."""

import threading
from collections.abc import Iterator
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    TRANSPOSING,
    Header,
    OpenedImages,
    Pixels,
    ReadOptions,
    UnreadableError,
    on_white,
    upright,
)

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM", "AVIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "F")
_DEPTH_OF_MODE = {"I": "16-bit", "F": "float"}  # as PGM and PFM files open
_PNG_BIT_DEPTH, _PNG_COLOUR_TYPE, _PNG_COLOUR_FLAG = 24, 25, 2
_ORIENTATION = ExifTags.Base.Orientation
_LIFTING_THE_LIMIT = threading.Lock()


def open_picture(
    file: BinaryIO, start: bytes, reading: ReadOptions, size: int | None
) -> OpenedImages:
    """Open a picture. `start` is the file's first bytes, and `size` the side that is needed."""
    image = _open(file)
    is_deep_png = image.format == "PNG" and start[_PNG_BIT_DEPTH] == 16
    is_grey = image.mode in _GREY_MODES
    depth = _DEPTH_OF_MODE.get(image.mode, EIGHT_BIT)
    if is_deep_png:
        is_grey, depth = not start[_PNG_COLOUR_TYPE] & _PNG_COLOUR_FLAG, "16-bit"
    if image.format == "PPM" and image.mode == "RGB" and _is_deep_ppm(image):
        raise UnreadableError("it is a colour PPM of more than 8 bits; save it as PNG or TIFF")
    has_alpha = image.has_transparency_data
    flattened = has_alpha and reading.alpha == "white"
    mode = ("L" if is_grey else "RGB") + "A" * has_alpha
    # A phone's JPEG (MPO) carries previews as extra frames.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if count > 1 and is_deep_png:
        raise UnreadableError("it is an animated PNG of 16 bits; save it as TIFF")

    def frames() -> Iterator[Pixels]:
        picture = image
        if image.format == "PNG":
            image.verify()  # Decoding alone skips the checksums of the pixel data.
            picture = _open(file)
        elif size:
            # A JPEG decodes faster at a reduced scale. At three times the size, it looks alike.
            picture.draft(None, (3 * size, 3 * size))
        for index in range(count):
            picture.seek(index)
            # Pillow cuts 16-bit colour to 8 bits, and misses the transparent grey of 2 and 4 bits.
            if image.format == "PNG" and count == 1 and (is_deep_png or (is_grey and has_alpha)):
                file.seek(0)
                pixels = imagecodecs.png_decode(file.read())
            else:
                as_stored = picture.mode == mode or depth != EIGHT_BIT
                pixels = np.asarray(picture if as_stored else picture.convert(mode))
            pixels = np.atleast_3d(pixels)
            if flattened:
                pixels = on_white(pixels, np.iinfo(pixels.dtype).max)
            yield upright(pixels, picture.getexif().get(_ORIENTATION))

    # For a PNG, getexif would decode the pixels to look behind them.
    is_turned = image.format != "PNG" and image.getexif().get(_ORIENTATION) in TRANSPOSING
    height, width = image.size if is_turned else image.size[::-1]
    header = Header(height, width, len(mode) - flattened, depth, flattened)
    return OpenedImages([(header, count)], frames())


def _open(file: BinaryIO) -> ImageFile.ImageFile:
    """Open with our limit on pixels in place of Pillow's, which is global and cannot be passed."""
    with _LIFTING_THE_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError as error:
            raise UnreadableError("it is damaged or in an unsupported format") from error
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _is_deep_ppm(image: ImageFile.ImageFile) -> bool:
    arguments = image.tile[0].args
    return isinstance(arguments, tuple) and arguments[-1] > 255
