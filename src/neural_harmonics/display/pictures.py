"""Showing images of any depth and band count."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from neural_harmonics.array_types import Floats
from neural_harmonics.data.decoding import decode, read_headers
from neural_harmonics.data.formats.common import EIGHT_BIT, Header, Pixels
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import padded_size
from neural_harmonics.data.scaling import to_unit
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.features.features import Features

Contrast = Literal["usual", "stretched", "equalised"]

LARGEST_PICTURE = 96

_QUANTILES = {"stretched": np.array([0.005, 0.995]), "equalised": np.linspace(0, 1, 65)}
_DEVIATIONS_SHOWN, _DARKEST_SHOWN = 3, 0.5


def as_rgb(
    images: Floats,
    preprocessing: Preprocessing,
    contrast: Contrast = "usual",
    bands: Sequence[int] = (),
) -> NDArray[np.uint8]:
    """Turn (..., C, H, W) in [0, 1] into (..., H, W, 3).

    One of `bands` is shown in grey, and three in colour. By default, three are spread evenly.
    """
    values = np.moveaxis(images, -3, -1).astype(np.float32, copy=False)
    channels = values.shape[-1]
    shown = np.resize(bands, 3) if bands else np.linspace(0, channels - 1, 3).round().astype(int)
    if contrast != "usual":
        planes = np.moveaxis(values[..., shown], -1, 0)
        return _as_bytes(np.stack([_spread(plane, contrast) for plane in planes], -1))
    if list(preprocessing.ranges) != [EIGHT_BIT]:
        # One bright pixel sets the top of a deep image's range, so stretch round the mean.
        mean, reach = np.array(preprocessing.mean), _DEVIATIONS_SHOWN * np.array(preprocessing.std)
        low, high = np.maximum(mean - reach, 0), np.minimum(mean + reach, 1)
        if channels == 3:
            low, high = low.min(), high.max()
        values = (values - low) / (high - low)
        if values.ndim == 3 and 0 < (top := np.quantile(values, 0.99)) < _DARKEST_SHOWN:
            values = values * (_DARKEST_SHOWN / top)  # One image alone is there to be judged.
    return _as_bytes(values[..., shown])


def _spread(plane: Floats, contrast: Contrast) -> Floats:
    """Map a band's quantiles to even steps from black to white."""
    levels = np.unique(np.quantile(plane, _QUANTILES[contrast]))
    if len(levels) < 2:  # A speck on a plain ground lies beyond the quantiles.
        levels = np.unique([plane.min(), plane.max()])
    steps = np.linspace(0, 1, len(levels))
    return np.interp(plane, levels, steps).astype(np.float32) if len(levels) > 1 else plane


def _as_bytes(values: Floats) -> NDArray[np.uint8]:
    return (255 * values.clip(0, 1)).round().astype(np.uint8)


def as_webp(pixels: NDArray[np.uint8], side: int = LARGEST_PICTURE) -> str:
    """Encode a picture for a page, as WebP in base64, with no side longer than `side`."""
    picture, file = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((side, side))
    picture.save(file, "WEBP", quality=92, method=1)
    return base64.b64encode(file.getvalue()).decode()


def whole_pictures(
    stored: RawImage,
    how: Preprocessing,
    side: int,
    contrast: Contrast = "usual",
    bands: Sequence[int] = (),
) -> Iterator[tuple[Header, NDArray[np.uint8]]]:
    """Yield each image of a file in its own shape, within `side`."""
    counts = read_headers(stored, how.reading, how.channels)
    size = min(side, max(max(header.height, header.width) for header, _ in counts))
    frames = decode(stored, replace(how.decode_spec(), size=size, fit="pad", transform=None))
    headers = (header for header, count in counts for _ in range(count))
    for header, frame in zip(headers, frames, strict=True):
        width, height = padded_size(header.width, header.height, size)
        pixels = frame.pixels[(size - height) // 2 :, (size - width) // 2 :][:height, :width]
        yield header, as_rgb(to_unit(np.stack([pixels]), how)[0], how, contrast, bands)


def read_pictures(features: Features, images: Sequence[int]) -> list[NDArray[np.uint8]]:
    return [picture_of(features, pixels) for pixels in read_pixels(features, images)]


def picture_of(features: Features, pixels: Pixels) -> NDArray[np.uint8]:
    runtime = features.extractor.runtime
    return as_rgb(runtime.to_unit(np.stack([pixels]))[0], runtime.preprocessing)


def read_pixels(features: Features, images: Sequence[int]) -> list[Pixels]:
    """Decode some of the images again, as the encoder saw them."""
    index = features.index
    places = [(index.rows[image], index.frame(image)) for image in images]
    if not places:
        return []
    wanted, rows = set(places), sorted({row for row, _ in places})
    part, found, kept = Subset.of_rows(features.source, rows), ImageIndex(), {}
    for pixels in scan_pixels(part, features.extractor.spec, found, "Reading"):
        if (place := (rows[found.rows[-1]], found.frame(len(found.rows) - 1))) in wanted:
            kept[place] = pixels
    return [kept[place] for place in places]
