"""Decoding images each time that they are wanted, for data too large to cache."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.decoding import DecodeSpec, decode
from neural_harmonics.data.formats.common import Pixels, UnreadableError
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import THREADS
from neural_harmonics.data.sources.base import Source
from neural_harmonics.errors import HarmonicsError


class StreamedPixels:
    """Stands in for the cached array (N, size, size, C), and gives the same values."""

    def __init__(
        self, source: Source, spec: DecodeSpec, index: ImageIndex, dtype: np.dtype[Any]
    ) -> None:
        self._source, self._spec, self._index, self.dtype = source, spec, index, dtype
        self.shape = (len(index.rows), spec.size, spec.size, spec.channels)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, images: NDArray[np.intp] | slice) -> Pixels:
        chosen = range(len(self))[images] if isinstance(images, slice) else images.tolist()
        stored = self._source.fetch([self._index.rows[image] for image in chosen])
        with ThreadPoolExecutor(THREADS) as pool:
            return np.stack(list(pool.map(self._decode, chosen, stored)), dtype=self.dtype)

    def shuffled(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Draw a random order in which the source can be read quickly."""
        order = rng.permutation(len(self))
        keys = self._source.block_order(rng)
        if keys is None:
            return order
        return order[np.argsort(keys[np.asarray(self._index.rows)[order]], kind="stable")]

    def _decode(self, image: int, stored: RawImage) -> Pixels:
        try:
            frames = decode(stored, self._spec)[self._index.frame(image) :]
        except UnreadableError as error:
            reason = str(error)
        else:
            if frames and frames[0].digest == self._index.digests[image]:
                return frames[0].pixels
            reason = "it holds other pixels"
        raise HarmonicsError(
            f"{self._source.ids[self._index.rows[image]]} changed during the run: {reason}. "
            "Put it back, and pass --resume."
        )
