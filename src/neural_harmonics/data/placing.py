"""From values over the square that a network saw, back to the image's own pixels."""

import math

import numpy as np
from PIL import Image

from neural_harmonics.array_types import Floats
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.resizing import Box, kept_box, padded_size, pieces_of


def placed(
    grid: Floats, height: int, width: int, spec: DecodeSpec, is_cubic: bool = True
) -> Floats:
    """Undo `make_square` for a coarse grid of values. What was cropped away is NaN.

    A cubic interpolation can peak between the cells' centres. A linear one keeps to their range.
    """
    resample = Image.Resampling.BICUBIC if is_cubic else Image.Resampling.BILINEAR
    if spec.fit == "fold" and (count := pieces_of(height, width)) > 1:
        is_tall, (short, long) = height > width, sorted((height, width))
        length, strip = math.ceil(long / count), np.empty((short, long), np.float32)
        shape = (length, count * short) if is_tall else (count * short, length)
        folded = _unresized(grid, *shape, spec, resample)
        for piece, values in enumerate(np.split(folded.T if is_tall else folded, count)):
            strip[:, piece * long // count :][:, :length] = values
        return strip.T if is_tall else strip
    return _unresized(grid, height, width, spec, resample)


def _unresized(
    grid: Floats, height: int, width: int, spec: DecodeSpec, resample: Image.Resampling
) -> Floats:
    def enlarged(size: tuple[int, int], box: Box | None = None) -> Floats:
        return np.asarray(Image.fromarray(grid).resize(size, resample, box))

    if spec.fit == "pad":
        across, down = padded_size(width, height, spec.size)
        x, y = (spec.size - across) // 2, (spec.size - down) // 2
        x0, y0, x1, y1 = (len(grid) * edge / spec.size for edge in (x, y, x + across, y + down))
        return enlarged((width, height), (x0, y0, x1, y1))
    box = kept_box(width, height, spec.size, spec.fit, spec.transform)
    left, top, right, bottom = map(round, box)
    values = np.full((height, width), np.nan, np.float32)
    if right > left and bottom > top:
        values[top:bottom, left:right] = enlarged((right - left, bottom - top))
    return values
