"""The images behind the page: their features as they are read, and their pictures on request."""

import io
import threading
from bisect import bisect_right
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.decoding import decode, read_headers
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.display.pictures import as_rgb
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.precision import Precision
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.sets import thumbnails_of


class Images:
    """They are numbered through all the splits in turn. A file of several frames is its first.

    Attributes:
        is_read: Which rows of `features`, `plain`, `thumbnails` and `digests` are filled in.
    """

    def __init__(
        self,
        dataset: Contents,
        encoder: Encoder,
        precision: Precision | None,
        reading: dict[str, Any],
        uses_cache: bool,
    ) -> None:
        self.dataset, self._encoder, self._uses_cache = dataset, encoder, uses_cache
        self._extractor = partial(FeatureExtractor, encoder, precision=precision, **reading)
        self._spec = replace(
            encoder.preprocessing.decode_spec(**reading), fit="pad", transform=None
        )
        self._whole, self._parts = dataset.whole(), list(dataset.splits.values())
        self._starts = dataset.starts()
        self._fetching = threading.Lock()
        self.ids, count = self._whole.ids, self._starts[-1]
        self.splits = dataset.row_splits()
        self.is_read, self.digests = np.zeros(count, bool), np.zeros(count, np.int64)
        self.features = self.plain = self.thumbnails = np.zeros((count, 0), np.float32)

    def read(self, rows: Rows, count: Callable[[int], None]) -> None:
        """`count` is told the size of each batch."""

        def thumbnails(pixels: Pixels) -> Floats:
            count(len(pixels))
            return thumbnails_of(self._encoder, pixels)

        rows = np.unique(rows)
        with FeatureCache() if self._uses_cache else nullcontext() as cache:
            part = Subset.of_rows(self._whole, rows.tolist())
            found = self._extractor(cache=cache).extract(part, {"pixels": thumbnails})
        files, firsts = np.unique(found.index.rows, return_index=True)
        if not self.is_read.any():
            self.features, self.thumbnails = map(
                self._room_for, (found.features, found.baselines["pixels"])
            )
            self.plain = self.features if found.unlevelled is None else self._room_for(found.plain)
        read = rows[files]
        self.features[read], self.plain[read] = found.features[firsts], found.plain[firsts]
        self.thumbnails[read] = found.baselines["pixels"][firsts]
        self.digests[read] = np.asarray(found.index.digests)[firsts]
        self.is_read[read] = True

    def picture(self, image: int, side: int) -> bytes:
        """A JPEG of the whole image, which is never enlarged."""
        part = bisect_right(self._starts, image) - 1
        with self._fetching:
            (stored,) = self._parts[part].fetch([image - self._starts[part]])
        header = read_headers(stored, self._spec.reading, self._spec.channels)[0][0]
        longest = max(header.height, header.width)
        size = min(side, longest)
        pixels = decode(stored, replace(self._spec, size=size))[0].pixels
        height, width = (max(1, round(length * size / longest)) for length in header[:2])
        pixels = pixels[(size - height) // 2 :, (size - width) // 2 :][:height, :width]
        unit = self._encoder.to_unit(torch.tensor(pixels[None]))[0]
        picture = Image.fromarray(as_rgb(unit, self._encoder.preprocessing))
        picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return file.getvalue()

    def _room_for(self, some: Floats) -> Floats:
        return np.zeros((len(self.ids), *some.shape[1:]), some.dtype)
