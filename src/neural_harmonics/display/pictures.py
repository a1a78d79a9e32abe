"""Showing images of any depth and band count."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from neural_harmonics.data.formats.common import EIGHT_BIT
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.files import replacing

_DEVIATIONS_SHOWN = 3
_TILE, _GAP, _CAPTION, _SETS_IN_A_ROW = 112, 16, 18, 3


def as_rgb(images: Tensor, preprocessing: Preprocessing) -> NDArray[np.uint8]:
    """From (..., C, H, W) in [0, 1] to (..., H, W, 3). Many bands show as three, evenly spaced."""
    values = images.movedim(-3, -1).float().cpu().numpy()
    channels = values.shape[-1]
    if list(preprocessing.ranges) != [EIGHT_BIT]:
        # One bright pixel sets the top of a deep image's range, so stretch round the mean.
        mean, reach = np.array(preprocessing.mean), _DEVIATIONS_SHOWN * np.array(preprocessing.std)
        low, high = np.maximum(mean - reach, 0), np.minimum(mean + reach, 1)
        if channels == 3:
            low, high = low.min(), high.max()
        values = (values - low) / (high - low)
    bands = np.linspace(0, channels - 1, 3).round().astype(int)
    return (255 * values[..., bands].clip(0, 1)).round().astype(np.uint8)


def write_contact_sheet(path: Path, sets: NDArray[np.uint8]) -> None:
    """`sets` has shape (N, 3, H, W, 3): each image, then two views of it."""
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
    with replacing(path) as scratch:
        sheet.save(scratch, "PNG")
