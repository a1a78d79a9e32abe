"""The heat that shows which parts of an image speak for a classifier's answer."""

from itertools import islice

import numpy as np

from neural_harmonics.array_types import Floats, Matrix, slices
from neural_harmonics.classify.head import Head
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.base import Source
from neural_harmonics.models.attribution import Attribution
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.graphs.making import images_per_core


class Evidence:
    def __init__(self, encoder: BaseEncoder, head: Head) -> None:
        self._encoder = encoder.loaded()
        self._attribution = Attribution(self._encoder)
        self._slopes = slopes = head.layer[:-1].T.astype(np.float32)
        if head.target.kind == "classes":  # Only the differences between them decide.
            self._slopes = slopes - (slopes.sum(0) - slopes) / (len(slopes) - 1)

    def of(self, source: Source, outputs: Matrix) -> Floats:
        """Shape (N, side, side), for the largest of each image's outputs."""
        how, chosen = self._encoder.preprocessing, outputs.argmax(1)
        batch = 2 * images_per_core(how.size)
        images = scan_pixels(source, how.decode_spec(), ImageIndex(), "Finding the evidence")
        with self._encoder.running():
            grids = [
                self._attribution(np.stack([*islice(images, batch)]), self._slopes[chosen[part]])
                for part in slices(len(chosen), batch)
            ]
        return np.concatenate(grids)
