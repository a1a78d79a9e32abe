"""HEIC, as phones save photographs. Its library is an extra, because of its licence."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pillow_heif

from neural_harmonics.data.formats.common import (
    EIGHT_BIT,
    Header,
    OpenedImages,
    Pixels,
    ReadOptions,
    on_white,
)


def open_heic(file: BinaryIO, reading: ReadOptions) -> OpenedImages:
    """Open the file's primary image, which the library turns upright."""
    image = pillow_heif.open_heif(file)
    is_flattened = image.has_alpha and reading.alpha == "white"

    def frames() -> Iterator[Pixels]:
        pixels = np.atleast_3d(np.array(image))
        yield on_white(pixels, 255, image.premultiplied_alpha) if is_flattened else pixels

    (width, height), channels = image.size, len(image.mode) - is_flattened
    return OpenedImages([(Header(height, width, channels, EIGHT_BIT, is_flattened), 1)], frames())
