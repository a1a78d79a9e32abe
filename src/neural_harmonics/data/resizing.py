"""Making an image square."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from neural_harmonics.data.formats.common import Header, Pixels
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.options import Range

# In smaller thumbnails too many images look the same, and only equal ones count as copies.
SMALLEST_THUMBNAIL = 16

Fit = Literal["stretch", "crop", "pad", "fold"]
IMAGE_SIZES = Range(8, 1024)
Box = tuple[float, float, float, float]

_ALWAYS_ALLOWED, _MOST_ENLARGED = 600, 8


@dataclass(frozen=True)
class EvalTransform:
    """How a published model's makers resize an image: to `size / crop_pct`, then keep the middle.

    Attributes:
        interpolation: The name of one of Pillow's filters.
        offset: How an odd margin is halved. transformers rounds down, and torchvision to even.
            Most networks notice a shift of one pixel.
    """

    crop_pct: float
    interpolation: str
    offset: Literal["floor", "round"]

    def box(self, width: int, height: int, size: int, fit: Fit) -> Box:
        """Return the part of an image that this transform keeps, in the image's own pixels."""
        side = int(size / self.crop_pct + 1e-6)

        def kept(length: int) -> tuple[float, float]:
            resized = int(side * length / min(width, height)) if fit == "crop" else side
            start = (resized - size) // 2 if self.offset == "floor" else round((resized - size) / 2)
            return start * length / resized, min((start + size) * length / resized, length)

        (left, right), (top, bottom) = kept(width), kept(height)
        return left, top, right, bottom


def require_worth_enlarging(size: int, side: int) -> None:
    """Refuse a `size` far above the images' `side`. Published models' sizes are always allowed."""
    if size > max(_ALWAYS_ALLOWED, _MOST_ENLARGED * side):
        raise HarmonicsError(
            f"The images are about {side} px, and above {_ALWAYS_ALLOWED} px the limit is "
            f"{_MOST_ENLARGED} times their size. Lower --image-size from {size}."
        )


def whole_fit(headers: Iterable[tuple[Header, int]]) -> Fit:
    """The fit that loses least. Only sets that need it are folded, since an export's user must."""
    has_strips = any(pieces_of(header.height, header.width) > 1 for header, _ in headers)
    return "fold" if has_strips else "stretch"


def make_square(
    pixels: Pixels,
    size: int,
    fit: Fit,
    transform: EvalTransform | None = None,
    picture: Image.Image | None = None,
) -> Pixels:
    """Resize uint8 or float32 pixels, antialiased. Padding is 0 in uint8 and −∞ in floats.

    `picture` is an RGB image of the same pixels, if there is one at hand.
    """
    if fit == "fold" and pieces_of(*pixels.shape[:2]) > 1:
        pixels, picture = _folded(pixels), None
    height, width, _ = pixels.shape
    if height == width == size and (transform is None or transform.crop_pct == 1):
        return pixels
    resampling = Image.Resampling[transform.interpolation.upper() if transform else "BILINEAR"]
    box = kept_box(width, height, size, fit, transform)
    target = padded_size(width, height, size) if fit == "pad" else (size, size)

    def resize(values: Pixels) -> Pixels:
        # Pillow holds 8-bit RGB as one image, and anything else only a band at a time.
        if values.dtype == np.uint8 and values.shape[2] == 3:
            return np.array((picture or Image.fromarray(values)).resize(target, resampling, box))
        planes = map(Image.fromarray, np.moveaxis(values, 2, 0))
        return np.dstack([np.asarray(p.resize(target, resampling, box)) for p in planes])

    is_float = pixels.dtype.kind == "f"
    if is_float and (missing := np.isnan(pixels)).any():
        # Average the pixels that are there, so that a gap neither spreads nor darkens its edge.
        present = resize((~missing).astype(np.float32))
        resized = resize(np.nan_to_num(pixels)) / np.where(present >= 0.5, present, np.nan)
    else:
        resized = resize(pixels)
    if is_float and transform:
        # A cubic filter overshoots at edges, which would widen the range that is measured.
        resized = resized.clip(np.nanmin(pixels), np.nanmax(pixels))
    if fit != "pad":
        return resized
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in resized.shape[:2]]
    return np.pad(resized, [*margins, (0, 0)], constant_values=-np.inf if is_float else 0)


def kept_box(width: int, height: int, size: int, fit: Fit, transform: EvalTransform | None) -> Box:
    """The part of an image that is seen, in its own pixels."""
    if transform and fit != "pad":
        return transform.box(width, height, size, fit)
    across, down = (min(height, width),) * 2 if fit == "crop" else (width, height)
    return (width - across) / 2, (height - down) / 2, (width + across) / 2, (height + down) / 2


def padded_size(width: int, height: int, size: int) -> tuple[int, int]:
    """The width and height of an image within its square's margins."""
    scale = size / max(height, width)
    return max(1, round(width * scale)), max(1, round(height * scale))


def pieces_of(height: int, width: int) -> int:
    """An image is cut in two once it is four times as long as it is wide, and in three at nine."""
    return math.isqrt(max(height, width) // max(min(height, width), 1))


def _folded(pixels: Pixels) -> Pixels:
    """Cut a strip into equal pieces and lay them side by side, like lines of text on a page.

    Stretched, a strip loses its shapes. Padded, it loses its detail.
    """
    height, width, _ = pixels.shape
    if height > width:
        return _folded(pixels.swapaxes(0, 1)).swapaxes(0, 1)
    count = pieces_of(height, width)
    length = math.ceil(width / count)
    starts = (piece * width // count for piece in range(count))
    return np.vstack([pixels[:, start : start + length] for start in starts])
