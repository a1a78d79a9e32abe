"""Making an image square."""

from typing import Literal

import numpy as np
from PIL import Image

from neural_harmonics.data.formats.common import Pixels

Fit = Literal["stretch", "crop", "pad"]


def make_square(pixels: Pixels, size: int, fit: Fit) -> Pixels:
    """Resize uint8 or float32 pixels, antialiased. Padding is 0 in uint8 and −∞ in floats."""
    height, width, _ = pixels.shape
    if height == width == size:
        return pixels
    box, target = (0.0, 0.0, float(width), float(height)), (size, size)
    if fit == "crop":
        side = min(height, width)
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    elif fit == "pad":
        scale = size / max(height, width)
        target = (max(1, round(width * scale)), max(1, round(height * scale)))

    def resize(values: Pixels) -> Pixels:
        # Pillow holds 8-bit RGB as one image, and anything else only a band at a time.
        is_rgb = values.dtype == np.uint8 and values.shape[2] == 3
        planes = map(Image.fromarray, [values] if is_rgb else np.moveaxis(values, 2, 0))
        return np.dstack(
            [np.asarray(p.resize(target, Image.Resampling.BILINEAR, box)) for p in planes]
        )

    is_float = pixels.dtype.kind == "f"
    if is_float and (missing := np.isnan(pixels)).any():
        # Average the pixels that are there, so that a gap neither spreads nor darkens its edge.
        present = resize((~missing).astype(np.float32))
        resized = resize(np.nan_to_num(pixels)) / np.where(present >= 0.5, present, np.nan)
    else:
        resized = resize(pixels)
    if fit != "pad":
        return resized
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in resized.shape[:2]]
    return np.pad(resized, [*margins, (0, 0)], constant_values=-np.inf if is_float else 0)
