"""The one path from images to features: decode, batch, run the network, check the scale."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from datetime import timedelta
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.resizing import SMALLEST_THUMBNAIL
from neural_harmonics.data.scan import log_findings, scan_pixels
from neural_harmonics.data.sources.base import Source, Subset
from neural_harmonics.distributed import Distributed
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.features import Features
from neural_harmonics.features.runtime import Entry, Runtime
from neural_harmonics.logs import logger, timed

# From a batch of stored pixels (N, H, W, C) to a small picture of each image.
Thumbnailer = Callable[[Pixels], Floats]

_SECONDS_BEFORE_ESTIMATE, _SECONDS_WORTH_SAYING = 3, 20
_LARGEST_THUMBNAIL, _MOST_THUMBNAIL_VALUES = 32, 4096
_BYTES_PER_MESSAGE = 2**24
_NO_ENTRY = Entry("")


class FeatureExtractor:
    """Runs a network over images, through the feature cache. `Encoder.extractor` makes one."""

    def __init__(self, runtime: Runtime, dims: int | None = None) -> None:
        self.runtime, self.dims = runtime, dims
        self.spec = runtime.preprocessing.decode_spec()
        self.estimate = TimeEstimate(runtime.advice)

    def extract(
        self,
        source: Source,
        *,
        thumbnails: Thumbnailer | None = None,
        beside: "Mapping[str, FeatureExtractor] | None" = None,
        must_line_up: bool = False,
        instead: Callable[[Pixels, FeatureCache], Floats] | None = None,
        part_of: int = 0,
    ) -> Features:
        """Hold the features in memory.

        The thumbnails, and the features of the networks `beside` this one, come from the same
        decoded batches. Unusable files are skipped with a warning, unless the rows `must_line_up`
        with the source's. With `instead`, the rows are what that gives for each batch. If the
        source is `part_of` a job of that many images, the caller reports what was skipped.
        """
        index, count = ImageIndex(), len(source.ids)
        width = 0 if instead else self.runtime.plain_width
        values, plain, small = (GrowingTable(count) for _ in range(3))
        others = {name: (other, GrowingTable(count)) for name, other in (beside or {}).items()}
        # For one image, the cache would cost a small network more than it could save.
        with FeatureCache(is_wanted=count > 1) as cache, ExitStack() as jobs:
            for other, _ in others.values():
                jobs.enter_context(other.runtime.running(count))
            for pixels in self._batches(source, index, part_of):
                began = time.monotonic()
                summaries = (instead or self.summarise)(pixels, cache)
                if instead:
                    self.estimate.add_batch(len(pixels), time.monotonic() - began)
                values.append(summaries if instead else self.level(summaries))
                plain.append(summaries[:, :width])
                for other, table in others.values():
                    table.append(other.embed_batch(pixels, cache))
                if thumbnails:
                    small.append(thumbnails(pixels))
        if part_of:
            self._require_scale(source, index)
        else:
            self.check(source, index, must_line_up)
        return Features(
            rows := values.rows,
            source,
            index,
            self,
            plain.rows if width else rows,
            small.rows if thumbnails else None,
            {name: table.rows for name, (_, table) in others.items()},
        )

    def extract_to_disk(self, source: Source, folder: Path, distributed: Distributed) -> Features:
        """Write the features to a nameless file in `folder` as they come, and map them from it.

        Each process embeds one shard of the source. Only the main process's array has any rows.
        """
        rows, own = range(len(source.ids))[distributed.shard(len(source.ids))], ImageIndex()
        shard = source if distributed.world_size == 1 else Subset.of_rows(source, rows)
        values, index = np.empty((0, 0), np.float32), ImageIndex()
        with tempfile.TemporaryFile(dir=folder if distributed.is_main else None) as file:
            with FeatureCache() as cache:
                for pixels in self._batches(shard, own):
                    file.write(self.embed_batch(pixels, cache).tobytes())
            for rank in range(distributed.world_size):
                index.extend(*distributed.broadcast(rank, (own, rows.start)))
                if rank:
                    _append_to_main(file, rank, distributed)
            self.check(source, index)
            if distributed.is_main:
                file.flush()
                # Copy-on-write, so that the caller may change the array.
                values = np.asarray(np.memmap(file, np.float32, "c")).reshape(len(index.rows), -1)
        return Features(values, source, index, self, values)

    def rows_like(self, source: Source, index: ImageIndex) -> Floats:
        """The features of images that another encoder has read in its own way, row for row."""
        found = self.extract(source)
        if found.index.rows != index.rows:
            raise HarmonicsError(
                f"The two encoders cannot use the same images of {source.name}, so their "
                "scores could not be compared. Leave out the files that were skipped."
            )
        return found.values

    def embed_batch(self, pixels: Pixels, cache: FeatureCache | None = None) -> Floats:
        """Take stored pixels (N, H, W, C)."""
        return self.level(self.summarise(pixels, cache))

    def summarise(
        self, batch: Pixels, cache: FeatureCache | None = None, are_views: bool = False
    ) -> Floats:
        """As the runtime does, but only for the images that the cache lacks."""
        own, *others = self.runtime.entries or [_NO_ENTRY]

        def compute(part: Pixels) -> Floats:
            start = time.monotonic()
            summaries = self.runtime.summarise(part, are_views)
            self.estimate.add(len(part), time.monotonic() - start)
            for entry in others:
                if cache and not are_views:
                    cache.add(entry.digest, part, summaries[:, : entry.width])
            return summaries[:, : own.width]

        if not (cache and own.digest):
            return compute(batch)
        return cache.features(own.digest + " views" * are_views, batch, compute)

    def thumbnails(self, pixels: Pixels) -> Floats:
        """Shape (N, C, side, side). They are the baseline of raw pixels, and show near copies."""
        affordable = int((_MOST_THUMBNAIL_VALUES / self.spec.channels) ** 0.5)
        side = min(self.spec.size, _LARGEST_THUMBNAIL, max(affordable, SMALLEST_THUMBNAIL))
        # These are the largest features by far, and half precision holds more than 8 bits.
        small: Any = self.runtime.to_unit(pixels, side).astype(np.float16)
        if side <= affordable:
            return small
        # Very many bands are averaged with their neighbours, which leaves room for some detail.
        groups = np.array_split(small, _MOST_THUMBNAIL_VALUES // side**2, axis=1)
        return np.stack([group.mean(1) for group in groups], 1)

    def check(self, source: Source, index: ImageIndex, must_line_up: bool = False) -> None:
        """Refuse decoded images that do not suit the encoder, and warn of what was done to them."""
        self._require_scale(source, index)
        if not must_line_up:
            log_findings(source, index)
        elif index.skipped:
            row, reason = index.skipped[0]
            raise HarmonicsError(f"Cannot use image {source.ids[row]}: {reason}.")
        elif not index.lines_up_with(source):
            raise not_lined_up("Some of the files hold several images, or none")

    def _require_scale(self, source: Source, index: ImageIndex) -> None:
        for place, (depth, span) in enumerate(index.ranges.items()):
            first = source.ids[index.rows[index.depths.index(place)]]
            name = f"{source.name}, in {first}," if len(index.ranges) > 1 else source.name
            self.runtime.preprocessing.require_scale({depth: span}, name)

    def level(self, summaries: Floats) -> Floats:
        return np.ascontiguousarray(self.runtime.level(summaries)[:, : self.dims])

    def _batches(self, source: Source, index: ImageIndex, job: int = 0) -> Iterator[Pixels]:
        images = scan_pixels(source, self.spec, index, "Embedding")
        self.estimate = TimeEstimate(self.runtime.advice)
        with timed(f"Embedding {source.name}"), self.runtime.running(job or len(source.ids)):
            while batch := list(islice(images, self.runtime.batch_size)):
                yield np.stack(batch)
                self.estimate.log_once(len(source.ids) - index.rows[-1] - 1)
        ran = f"{self.estimate.images:,} of {len(index.rows):,} images"
        logger.debug(f"The network ran on {ran} at {self.spec.size} px.")


def not_lined_up(cause: str) -> HarmonicsError:
    return HarmonicsError(
        f"{cause}, so rows would not line up with what you gave. Give each alone, or use "
        "encoder.features or neural_harmonics.predict, whose results have ids."
    )


class GrowingTable:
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

    def __init__(self, advice: str) -> None:
        self._advice, self._is_settled = advice, False
        self.images, self._seconds, self._of_batches = 0, 0.0, (0, 0.0)

    def add(self, images: int, seconds: float) -> None:
        self.images, self._seconds = self.images + images, self._seconds + seconds

    def add_batch(self, images: int, seconds: float) -> None:
        """For a job in which the network sees only some images. This overrules `add`."""
        self._of_batches = self._of_batches[0] + images, self._of_batches[1] + seconds

    def log_once(self, left: int) -> None:
        images, spent = self._of_batches if self._of_batches[0] else (self.images, self._seconds)
        if self._is_settled or spent <= _SECONDS_BEFORE_ESTIMATE:
            return
        self._is_settled, seconds = True, left * spent / images
        if seconds >= _SECONDS_WORTH_SAYING:
            wait = timedelta(seconds=round(seconds))
            logger.info(f"The rest will take about {wait}. {self._advice}".strip())


def _append_to_main(file: IO[bytes], sender: int, distributed: Distributed) -> None:
    is_sender = distributed.rank == sender
    if is_sender:
        file.seek(0)
    size = _BYTES_PER_MESSAGE if is_sender else 0
    while part := distributed.broadcast(sender, file.read(size)):
        if distributed.is_main:
            file.write(part)
