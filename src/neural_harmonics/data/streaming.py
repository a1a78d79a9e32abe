"""Decoding images each time that they are wanted, for data too large to cache."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.decoding import Layout, decode
from neural_harmonics.data.formats.common import Pixels, UnreadableError
from neural_harmonics.data.formats.opening import Stored
from neural_harmonics.data.passes import THREADS
from neural_harmonics.data.source import Source
from neural_harmonics.data.tally import Tally
from neural_harmonics.errors import HarmonicsError


class StreamedPixels:
    """Stands in for the cached array (N, size, size, C), and gives the same values."""

    def __init__(self, source: Source, layout: Layout, tally: Tally, dtype: np.dtype[Any]) -> None:
        self._source, self._layout, self._tally, self.dtype = source, layout, tally, dtype
        self.shape = (len(tally.rows), layout.size, layout.size, layout.channels)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, images: NDArray[np.intp] | slice) -> Pixels:
        chosen = range(len(self))[images] if isinstance(images, slice) else images.tolist()
        stored = self._source.fetch([self._tally.rows[image] for image in chosen])
        with ThreadPoolExecutor(THREADS) as pool:
            return np.stack(list(pool.map(self._decode, chosen, stored)), dtype=self.dtype)

    def shuffled(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """A random order in which the source can be read quickly."""
        order = rng.permutation(len(self))
        turns = self._source.turns(rng)
        if turns is None:
            return order
        return order[np.argsort(turns[np.asarray(self._tally.rows)[order]], kind="stable")]

    def _decode(self, image: int, stored: Stored) -> Pixels:
        try:
            pictures = decode(stored, self._layout)[self._tally.frame(image) :]
        except UnreadableError as error:
            reason = str(error)
        else:
            if pictures and pictures[0].digest == self._tally.digests[image]:
                return pictures[0].pixels
            reason = "it holds other pixels"
        raise HarmonicsError(
            f"{self._source.ids[self._tally.rows[image]]} changed during the run: {reason}. "
            "Put it back, and pass --resume."
        )
