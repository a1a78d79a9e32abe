"""The one path from images to features: decode, batch, run the encoder, check the scale."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import torch

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import log_findings, scan_pixels
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.distributed import Distributed
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.precision import CheckedForward, Precision
from neural_harmonics.hardware import tuned_for_throughput
from neural_harmonics.logs import logger, timed
from neural_harmonics.options import convert

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder

Layer = Literal["backbone", "projector", "harmonics"]
# From a batch of stored pixels (N, H, W, C) to a row for each image.
BatchFunction = Callable[[Pixels], Floats]

_PIXELS_PER_BATCH = 256 * 32 * 32
# A CPU is faster while a batch's activations stay in its cache.
_SMALLEST_BATCH, _SMALLEST_ON_A_CPU = 32, 8
_SECONDS_BEFORE_ESTIMATE, _SECONDS_WORTH_SAYING = 3, 20
_SHARE_WORTH_SAYING = 0.5
# DINO's small crops, which such models have learned to recognise, are about this size.
_REDUCED_SIZE, _FEWEST_PATCHES = 96, 7
_BYTES_PER_MESSAGE = 2**24


@dataclass(frozen=True)
class Extraction:
    """The features of a source's usable images. `index` says which images those are.

    Attributes:
        unlevelled: A published network's own features, if `features` are a levelled form of them.
    """

    source: Source
    index: ImageIndex
    features: Floats
    baselines: dict[str, Floats] = field(default_factory=dict)
    unlevelled: Floats | None = None

    @property
    def ids(self) -> Sequence[str]:
        return self.index.ids(self.source)

    @property
    def plain(self) -> Floats:
        """For novelty. Levelling fits the images that it saw, so any others would look unusual."""
        return self.features if self.unlevelled is None else self.unlevelled


class FeatureExtractor:
    """An encoder, the layer that is wanted of it, and how files are to be read for it.

    `precision`, and the read options in `reading`, replace the encoder's own.
    """

    def __init__(
        self,
        encoder: "Encoder",
        layer: Layer = "backbone",
        dims: int | None = None,
        *,
        precision: Precision | None = None,
        cache: FeatureCache | None = None,
        **reading: Any,
    ) -> None:
        if layer not in get_args(Layer):
            raise unknown("layer", layer, get_args(Layer))
        if dims is not None:
            dims, stored = convert("dims", dims, int), len(encoder.eigenvalues)
            require(layer == "harmonics", "layer", layer, "harmonics when dims is given")
            require(
                1 <= dims <= stored, "dims", dims, f"from 1 to the {stored} harmonics of this run"
            )
        self.encoder, self.dims, self._cache = encoder, dims, cache
        self.spec = encoder.preprocessing.decode_spec(**reading)
        # Features are cached before they are levelled, so all levellings of a network share them.
        network, self._levelled = encoder.split_levelling(layer)
        self._forward = CheckedForward(network, layer, precision)
        about = f"{layer} {self._forward} {encoder.device.type}"
        self._identity = f"{network.fingerprint(layer)} {about}" if cache else ""
        self.estimate = TimeEstimate(encoder)

    def extract(
        self,
        source: Source,
        baselines: Mapping[str, BatchFunction] | None = None,
        *,
        must_line_up: bool = False,
    ) -> Extraction:
        """Hold the features in memory. Each of `baselines` is applied to the same batches.

        Unusable files are skipped with a warning, unless the rows `must_line_up` with the source.
        """
        baselines, index = baselines or {}, ImageIndex()
        width = self.encoder.num_features if self._levelled else 0
        tables = [_GrowingTable(len(source.ids)) for _ in range(2 + len(baselines))]
        for pixels in self._batches(source, index):
            summary, others = self.summarise(pixels), [f(pixels) for f in baselines.values()]
            parts = self._level(summary), summary[:, :width], *others
            for table, part in zip(tables, parts, strict=True):
                table.append(part)
        self.check(source, index, must_line_up)
        features, own, *others = (table.rows for table in tables)
        named = dict(zip(baselines, others, strict=True))
        return Extraction(source, index, features, named, own if width else None)

    def extract_to_disk(self, source: Source, folder: Path, distributed: Distributed) -> Extraction:
        """Write the features to a nameless file in `folder` as they come, and map them from it.

        Each process embeds one shard of the source. Only the main process's array has any rows.
        """
        rows, own = range(len(source.ids))[distributed.shard(len(source.ids))], ImageIndex()
        shard = source if distributed.world_size == 1 else Subset.of_rows(source, rows)
        features, index = np.empty((0, 0), np.float32), ImageIndex()
        with tempfile.TemporaryFile(dir=folder if distributed.is_main else None) as file:
            for pixels in self._batches(shard, own):
                file.write(self.embed_batch(pixels).tobytes())
            for rank in range(distributed.world_size):
                index.extend(*distributed.broadcast(rank, (own, rows.start)))
                if rank:
                    _append_to_main(file, rank, distributed)
            self.check(source, index)
            if distributed.is_main:
                file.flush()
                # Copy-on-write, so that the caller may change the array.
                features = np.asarray(np.memmap(file, np.float32, "c")).reshape(len(index.rows), -1)
        return Extraction(source, index, features)

    def embed_batch(self, pixels: Pixels) -> Floats:
        """From stored pixels (N, H, W, C)."""
        return self._level(self.summarise(pixels))

    def _level(self, features: Floats) -> Floats:
        if self._levelled:
            features = (torch.tensor(features) @ self._levelled.levelling.cpu()).numpy()
        return np.ascontiguousarray(features[:, : self.dims])

    def summarise(self, batch: Pixels, are_views: bool = False) -> Floats:
        """The outputs before any levelling. Views are (N, C, H, W), and already in [0, 1]."""
        encoder, cache = self.encoder, self._cache
        identity = f"{self._identity} {'views' if are_views else 'pixels'}"
        taps = self._levelled.summariser.taps if self._levelled else []

        def compute(part: Pixels) -> Floats:
            start, images = time.monotonic(), torch.from_numpy(part)
            images = images.to(encoder.device) if are_views else encoder.to_unit(images)
            outputs = self._forward(encoder.resize(images)).cpu().numpy()
            self.estimate.add(len(part), time.monotonic() - start)
            if cache and taps and not are_views:
                # Summaries start with the bare network's features, which a probe compares with.
                cache.add(f"{identity} []", part, outputs[:, : encoder.num_features])
            return outputs

        return cache.features(f"{identity} {taps}", batch, compute) if cache else compute(batch)

    def check(self, source: Source, index: ImageIndex, must_line_up: bool = False) -> None:
        """Refuse decoded images that do not suit the encoder, and warn of what was done to them."""
        self.encoder.preprocessing.require_scale(index.ranges, source.name)
        if not must_line_up:
            log_findings(source, index)
        elif index.skipped:
            row, reason = index.skipped[0]
            raise HarmonicsError(f"Cannot use image {source.ids[row]}: {reason}.")
        elif not index.lines_up_with(source):
            raise HarmonicsError(
                "Some of the files hold several images, so rows would not line up with files. "
                "Embed each alone, or use neural_harmonics.embed, which writes ids."
            )

    def _batches(self, source: Source, index: ImageIndex) -> Iterator[Pixels]:
        images = scan_pixels(source, self.spec, index, "Embedding")
        batch_size, self.estimate = batch_size_for(self.encoder), TimeEstimate(self.encoder)
        with timed(f"Embedding {source.name}"), tuned_for_throughput(self.encoder.device):
            while batch := list(islice(images, batch_size)):
                yield np.stack(batch)
                self.estimate.log_once(len(source.ids) - index.rows[-1] - 1)
        logger.debug(f"The network ran on {self.estimate.images:,} of {len(index.rows):,} images.")


class _GrowingTable:
    """Rows that come in batches. Joining the batches at the end would take twice the memory."""

    def __init__(self, expected: int) -> None:
        self._expected, self._count = expected, 0
        self._array: Floats = np.empty(0, np.float32)

    @property
    def rows(self) -> Floats:
        return self._array[: self._count]

    def append(self, batch: Floats) -> None:
        if (end := self._count + len(batch)) > len(self._array):
            size = self._expected if end <= self._expected else 2 * end
            room = np.empty((size - self._count, *batch.shape[1:]), batch.dtype)
            self._array = np.concatenate([self.rows, room]) if self._count else room
        self._array[self._count : end], self._count = batch, end


class TimeEstimate:
    """Says how long a job will take, once its first seconds have shown the speed."""

    def __init__(self, encoder: "Encoder") -> None:
        self._encoder, self._is_settled = encoder, False
        self.images, self._seconds = 0, 0.0

    def add(self, images: int, seconds: float) -> None:
        self.images, self._seconds = self.images + images, self._seconds + seconds

    def log_once(self, left: int) -> None:
        if self._is_settled or self._seconds <= _SECONDS_BEFORE_ESTIMATE:
            return
        self._is_settled = True
        seconds, size = left * self._seconds / self.images, self._encoder.preprocessing.size
        if seconds < _SECONDS_WORTH_SAYING:
            return
        message = f"The rest will take about {timedelta(seconds=round(seconds))}."
        small = reduced_size(self._encoder)
        if self._encoder.is_published and (share := (small / size) ** 2) < _SHARE_WORTH_SAYING:
            message += (
                f" --image-size {small} would take about {share:.0%} of that, and lose accuracy."
            )
        logger.info(message)


def batch_size_for(encoder: "Encoder") -> int:
    smallest = _SMALLEST_ON_A_CPU if encoder.device.type == "cpu" else _SMALLEST_BATCH
    return max(smallest, _PIXELS_PER_BATCH // encoder.preprocessing.size**2)


def reduced_size(encoder: "Encoder", least: int = 0) -> int:
    """The size to run a published model at when its own is too slow: a whole number of patches."""
    layers = (each for each in encoder.backbone.modules() if isinstance(each, torch.nn.Conv2d))
    patch = next((layer.stride[0] for layer in layers), 1)
    return patch * max(math.ceil(max(_REDUCED_SIZE, least) / patch), _FEWEST_PATCHES)


def _append_to_main(file: IO[bytes], sender: int, distributed: Distributed) -> None:
    is_sender = distributed.rank == sender
    if is_sender:
        file.seek(0)
    size = _BYTES_PER_MESSAGE if is_sender else 0
    while part := distributed.broadcast(sender, file.read(size)):
        if distributed.is_main:
            file.write(part)
