"""The picture that `inspect` draws: a few images, each beside two of its views."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.augment.views import Transform, ViewMaker
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.display.pictures import as_rgb
from neural_harmonics.files import atomic_write
from neural_harmonics.hardware import fork_rng
from neural_harmonics.models.scaling import Scaling

_IMAGES_SHOWN = 18
_TILE, _GAP, _CAPTION, _SETS_IN_A_ROW = 112, 16, 18, 3


def draw_contact_sheet(
    path: Path,
    source: Source,
    rows: Sequence[int],
    reading: ReadOptions,
    augmentation: Augmentation | Transform,
) -> None:
    """Draw a random few of the `rows` of `source`, each beside two of its views."""
    rng = np.random.default_rng(0)
    cache = ImageCache(Subset.of_rows(source, rng.permutation(rows)[:_IMAGES_SHOWN].tolist()))
    headers = cache.scan_headers(reading)
    size = min(max(8, headers.side), _TILE)
    cached = cache.decode_on_one_scale(DecodeSpec(size, headers.channels, reading=reading))
    preprocessing = Preprocessing.measure(cached, size)
    chosen = np.linspace(0, len(cached.pixels) - 1, min(len(cached.pixels), _IMAGES_SHOWN))
    pixels = torch.from_numpy(cached.pixels[chosen.round().astype(int)])
    images = Scaling(preprocessing).to_unit(pixels)
    with fork_rng(images.device):
        views = ViewMaker(augmentation, images.device)(images, 2, size, rng)
    sets = torch.cat([images[None], views]).float().numpy(force=True)
    _write_sheet(path, as_rgb(sets, preprocessing).swapaxes(0, 1))


def _write_sheet(path: Path, sets: NDArray[np.uint8]) -> None:
    """Lay out `sets`, of shape (N, 3, H, W, 3), which has each image and two views of it."""
    rows, columns = -(-len(sets) // _SETS_IN_A_ROW), min(len(sets), _SETS_IN_A_ROW)
    width, height = 3 * (_TILE + 2) + _GAP, _TILE + _GAP
    sheet = Image.new("RGB", (columns * width + _GAP, rows * height + _GAP + _CAPTION), "white")
    for index, pictures in enumerate(sets):
        row, column = divmod(index, _SETS_IN_A_ROW)
        for place, caption in enumerate(["image", "view 1", "view 2"]):
            left = _GAP + column * width + place * (_TILE + 2)
            tile = Image.fromarray(pictures[place]).resize((_TILE, _TILE), Image.Resampling.NEAREST)
            sheet.paste(tile, (left, _GAP + _CAPTION + row * height))
            if row == 0:
                ImageDraw.Draw(sheet).text((left, _GAP - 2), caption, "black", font_size=13)
    with atomic_write(path) as scratch:
        sheet.save(scratch, "PNG")
