"""Choosing a file's reader by its content, since names often lie or have no suffix."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from neural_harmonics.data.formats.array import open_npy, open_pixels
from neural_harmonics.data.formats.common import (
    OpenedImages,
    Pixels,
    ReadOptions,
    UnreadableError,
    Wanted,
    as_bands,
)
from neural_harmonics.data.formats.pillow import open_picture
from neural_harmonics.data.formats.tiff import open_tiff
from neural_harmonics.errors import HarmonicsError, missing_extra

MOST_BANDS, HEAD_BYTES = 512, 132
# A file's pages and bands together may hold this many times the limit on one image.
_FULL_PLANES_PER_FILE = 16
_DICOM_MARK = slice(128, HEAD_BYTES)
_HEIC_BRANDS = re.compile(rb"....ftyp(?!avi)(.{4}){0,8}?he[iv][cxms]", re.DOTALL)
_WHOLE = Wanted()


class Indirect(ABC):
    """Images that are no file of their own: a tile, a member of an archive, or joined bands."""

    @abstractmethod
    def opened(
        self, reading: ReadOptions, wanted: Wanted
    ) -> AbstractContextManager[OpenedImages]: ...


# Images as a source holds them. Pixels are those of one image (H, W, C).
RawImage = Path | bytes | Pixels | Indirect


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

            def reopen() -> BinaryIO:
                return io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb")

            with reopen() as file:
                images = _open_file(file, reopen, reading, wanted)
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
    file: BinaryIO, reopen: Callable[[], BinaryIO], reading: ReadOptions, wanted: Wanted
) -> OpenedImages:
    start = file.read(HEAD_BYTES)
    file.seek(0)
    if not start:
        raise UnreadableError("it is empty")
    if is_dicom(start):
        try:
            from neural_harmonics.data.formats.dicom import open_dicom
        except ImportError as error:
            raise missing_extra("Reading DICOM", "dicom", "pydicom") from error
        return open_dicom(file)
    if _HEIC_BRANDS.match(start):
        try:
            from neural_harmonics.data.formats.heic import open_heic
        except ImportError as error:
            raise UnreadableError("it is HEIC, which needs: pip install pillow-heif") from error
        return open_heic(file, reading)
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return open_tiff(file, reopen, reading, wanted)
    if start.startswith(b"\x93NUMPY"):
        return open_npy(file, reading)
    return open_picture(file, start, reading, wanted.size)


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
