"""A detector's most telling images, with their heat, for the report."""

import numpy as np

from neural_harmonics.array_types import Floats, Indices
from neural_harmonics.classify.bank import scores_of
from neural_harmonics.display.heatmaps import heated
from neural_harmonics.display.pictures import as_webp, read_pictures
from neural_harmonics.features.features import Features
from neural_harmonics.runs.files import Record

_MOST_SHOWN, _SIDE = 12, 160


def gallery_of(found: Features, distances: Floats, images: Indices, threshold: float) -> Record:
    """Show the first of these `images`, as the encoder saw them."""
    shown = images[:_MOST_SHOWN].tolist()
    heats = distances / np.float32(max(threshold, 1e-6))
    pictures = [
        {
            "id": found.ids[image],
            "score": float(scores_of(distances[[image]])[0]),
            "webp": as_webp(heated(picture, heats[image]), _SIDE),
        }
        for image, picture in zip(shown, read_pictures(found, shown), strict=True)
    ]
    return {"total": len(images), "pictures": pictures}
