"""Choosing a file's reader by its content, since names often lie or have no suffix."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from neural_harmonics.data.formats.array import open_npy, open_pixels
from neural_harmonics.data.formats.common import (
    OpenedImages,
    Pixels,
    ReadOptions,
    UnreadableError,
    as_bands,
)
from neural_harmonics.data.formats.pillow import open_picture
from neural_harmonics.data.formats.tiff import open_tiff
from neural_harmonics.errors import HarmonicsError, missing_extra

# Images as a source holds them: a file, its bytes, or one image's pixels (H, W, C).
RawImage = Path | bytes | Pixels

MOST_BANDS = 512
# A file's pages and bands together may hold this many times the limit on one image.
_FULL_PLANES_PER_FILE = 16
_DICOM_MARK = slice(128, 132)


def is_dicom(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(_DICOM_MARK.stop)[_DICOM_MARK] == b"DICM"
    except OSError:
        return False


@contextmanager
def opened(
    stored: RawImage, reading: ReadOptions, size: int | None = None
) -> Iterator[OpenedImages]:
    """Whatever goes wrong with the file, inside the block too, becomes an `UnreadableError`.

    `size` is the side that the pixels are needed at, which lets a large JPEG decode faster.
    """
    try:
        if isinstance(stored, np.ndarray):
            yield _within_limits(open_pixels(stored), reading)
        else:
            with io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb") as file:
                images = _open_file(file, reading, size)
                yield _within_limits(
                    as_bands(images) if reading.stack == "bands" else images, reading
                )
    except (UnreadableError, HarmonicsError):
        raise
    except (LookupError, AttributeError) as error:  # Their messages mean nothing to a user.
        raise UnreadableError("it is damaged") from error
    except Exception as error:  # Decoders raise many types for a damaged file.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise UnreadableError(reason.rstrip(".") or "it is damaged") from error


def _open_file(file: BinaryIO, reading: ReadOptions, size: int | None) -> OpenedImages:
    start = file.read(_DICOM_MARK.stop)
    file.seek(0)
    if not start:
        raise UnreadableError("it is empty")
    if start[_DICOM_MARK] == b"DICM":
        try:
            from neural_harmonics.data.formats.dicom import open_dicom
        except ImportError as error:
            raise missing_extra("Reading DICOM", "dicom", "pydicom") from error
        return open_dicom(file)
    if start.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return open_tiff(file, reading)
    if start.startswith(b"\x93NUMPY"):
        return open_npy(file, reading)
    return open_picture(file, start, reading, size)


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
        if megapixels > limit:
            raise UnreadableError(
                f"it has {megapixels:,.4g} megapixels, over the limit of {limit:g}; "
                "--max-megapixels raises the limit"
            )
    if in_all > _FULL_PLANES_PER_FILE * limit:
        raise UnreadableError(
            f"its pages and bands hold {in_all:,.0f} megapixels, over the limit of "
            f"{_FULL_PLANES_PER_FILE} × {limit:g}; --max-megapixels raises the limit"
        )
    return images
