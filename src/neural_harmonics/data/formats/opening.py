"""Choosing a file's reader by its content, since names often lie or have no suffix.

A reader that needs a library besides Pillow is imported when a file of its format is met.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from neural_harmonics.data.formats.array import open_npy, open_pixels
from neural_harmonics.data.formats.common import (
    NoImageError,
    OpenedImages,
    Pixels,
    ReadOptions,
    UnreadableError,
    Wanted,
    as_bands,
)
from neural_harmonics.data.formats.image_file import SPREAD_SLIDES, ImageFile
from neural_harmonics.data.formats.no_data import require_rasterio
from neural_harmonics.data.formats.pillow import open_picture
from neural_harmonics.errors import HarmonicsError, missing_extra

MOST_BANDS, HEAD_BYTES = 512, 132
SLIDE_PACKAGES = "openslide-python openslide-bin"
# A file's pages and bands together may hold this many times the limit on one image.
_FULL_PLANES_PER_FILE = 16
_DICOM_MARK = slice(128, HEAD_BYTES)
_HEIC_BRANDS = re.compile(rb"....ftyp(?!avi)(.{4}){0,8}?he[iv][cxms]", re.DOTALL)
_JPEG_2000 = (b"\0\0\0\x0cjP  \r\n\x87\n", b"\xff\x4f\xff\x51")
# Their content does not show a slide. A .mrxs file, for one, is a JPEG of the slide's preview.
_SLIDE_SUFFIXES = (".czi", ".ndpi", ".svslide", *SPREAD_SLIDES)
_SPREAD_IN_ARCHIVE = "it is a slide in several files, which must lie in a folder; unpack them"
_WHOLE = Wanted()


class Indirect(ABC):
    """Images that are no file of their own: a tile, a member of an archive, or joined bands."""

    @abstractmethod
    def opened(
        self, reading: ReadOptions, wanted: Wanted
    ) -> AbstractContextManager[OpenedImages]: ...


# Images as a source holds them. Pixels are those of one image (H, W, C).
RawImage = Path | bytes | ImageFile | Pixels | Indirect


def is_dicom(start: bytes) -> bool:
    return start[_DICOM_MARK] == b"DICM"


@contextmanager
def opened(
    stored: RawImage, reading: ReadOptions, wanted: Wanted = _WHOLE
) -> Iterator[OpenedImages]:
    """Open an image. Any fault of the file, in the block too, becomes an `UnreadableError`."""
    try:
        if isinstance(stored, np.ndarray):
            yield _within_limits(open_pixels(stored, reading, wanted), reading)
        elif isinstance(stored, Indirect):
            with stored.opened(reading, wanted) as images:
                yield _within_limits(images, reading)
        else:
            file = stored if isinstance(stored, ImageFile) else ImageFile(stored)
            with file.open() as content:
                images = _open_file(file, content, reading, wanted)
                if reading.stack == "bands":
                    images = as_bands(images)
                yield _within_limits(images, reading)
    except (UnreadableError, HarmonicsError):
        raise
    except MemoryError as error:
        raise UnreadableError("there was too little memory to read it") from error
    except (LookupError, AttributeError) as error:  # Their messages mean nothing to a user.
        raise UnreadableError("it is damaged") from error
    except Exception as error:  # Decoders raise many types for a damaged file.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UnreadableError(reason.rstrip(".") or "it is damaged") from error


def _open_file(
    file: ImageFile, content: BinaryIO, reading: ReadOptions, wanted: Wanted
) -> OpenedImages:
    start = content.read(HEAD_BYTES)
    content.seek(0)
    if not start:
        raise UnreadableError("it is empty")
    if file.suffix in SPREAD_SLIDES and not file.is_on_disk:
        raise UnreadableError(_SPREAD_IN_ARCHIVE)
    if file.suffix in _SLIDE_SUFFIXES:
        return _open_slide(file, reading, wanted)
    if is_dicom(start):
        try:
            from neural_harmonics.data.formats.dicom import open_dicom, parse_dicom, slide_level
        except ImportError as error:
            raise missing_extra("Reading DICOM", "dicom", "pydicom") from error
        if (size := slide_level(dataset := parse_dicom(content))) is None:
            return open_dicom(dataset)
        if not file.is_on_disk:
            raise UnreadableError(_SPREAD_IN_ARCHIVE)
        # Each file of a slide opens the whole of it, so only one of them may stand for it.
        if size != _open_slide(file, reading, Wanted(in_windows=True)).headers[0][0][:2]:
            raise NoImageError("the labels and smaller levels of DICOM slides")
        return _open_slide(file, reading, wanted)
    if _HEIC_BRANDS.match(start):
        try:
            from neural_harmonics.data.formats.heic import open_heic
        except ImportError as error:
            raise UnreadableError("it is HEIC, which needs: pip install pillow-heif") from error
        return open_heic(content, reading)
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        from neural_harmonics.data.formats.tiff import looks_like_a_slide, open_tiff, parse_tiff

        is_slide = looks_like_a_slide(tiff := parse_tiff(content))
        slide = _open_if_slide(file, reading, wanted) if is_slide else None
        return slide or open_tiff(tiff, file, reading, wanted)
    if start.startswith(_JPEG_2000) and not _needs_converting(content):
        require_rasterio("Reading JPEG 2000")
        from neural_harmonics.data.formats.jpeg2000 import open_jpeg2000

        return open_jpeg2000(file, reading, wanted)
    if start.startswith(b"\x93NUMPY"):
        return open_npy(content, reading)
    return open_picture(file, content, start, reading, wanted)


def _needs_converting(jpeg_2000: BinaryIO) -> bool:
    """Whether the file holds CMYK or YCbCr. Pillow converts those, and GDAL takes them for RGB."""
    head = jpeg_2000.read(2**16)
    jpeg_2000.seek(0)
    return bool(re.search(rb"colr\x01..\0\0\0[\x0c\x12]", head, re.DOTALL))


def _open_slide(file: ImageFile, reading: ReadOptions, wanted: Wanted) -> OpenedImages:
    if (slide := _open_if_slide(file, reading, wanted)) is None:
        raise UnreadableError("OpenSlide does not know it as a slide, or some of it is missing")
    return slide


def _open_if_slide(file: ImageFile, reading: ReadOptions, wanted: Wanted) -> OpenedImages | None:
    try:
        from neural_harmonics.data.formats.slide import open_slide
    except ImportError as error:
        raise missing_extra("Reading slides", "slides", SLIDE_PACKAGES) from error
    return open_slide(file, reading, wanted)


def _within_limits(images: OpenedImages, reading: ReadOptions) -> OpenedImages:
    limit, in_all = reading.max_megapixels, 0.0
    for header, count in images.headers:
        megapixels = header.height * header.width / 1e6
        in_all += count * megapixels * header.channels
        if not count * megapixels * header.channels:
            raise UnreadableError("it has no pixels")
        if header.channels > MOST_BANDS:
            raise UnreadableError(
                f"it has {header.channels:,} bands, over the limit of {MOST_BANDS}"
            )
        if megapixels > limit and not images.crop:
            raise UnreadableError(
                f"it has {megapixels:,.4g} megapixels, over the limit of {limit:g}; "
                "--max-megapixels raises the limit, and --tile N reads a tiled TIFF of any size"
            )
    if in_all > _FULL_PLANES_PER_FILE * limit and not images.crop:
        raise UnreadableError(
            f"its pages and bands hold {in_all:,.0f} megapixels, over the limit of "
            f"{_FULL_PLANES_PER_FILE} × {limit:g}; --max-megapixels raises the limit"
        )
    return images
