"""A frozen teacher's features of the training images, computed once, before the first step."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.array_types import slices
from neural_harmonics.classify.splits import Rows
from neural_harmonics.data.cache import CachedImages
from neural_harmonics.data.decoding import decode
from neural_harmonics.data.formats.common import Pixels, UnreadableError
from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.scan import THREADS
from neural_harmonics.default_recipe import TEACHER_SHARE
from neural_harmonics.errors import HarmonicsError, UnsuitableSizeError, require
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.logs import logger, progress_bar, timed
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.loading import load
from neural_harmonics.models.opening import names_a_model
from neural_harmonics.models.runtime import reduced_size
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.timetable import Timetable

_ORDER_STREAM = 6
# A checkpoint holds the features, so the upper limit keeps it to a few hundred megabytes.
_FEWEST_IMAGES, _MOST_IMAGES = 64, 2**17
_TOO_FEW_TO_TEACH = 1000
# Some sources read a whole block of rows to fetch one.
_BATCHES_PER_FETCH = 16


@dataclass(frozen=True)
class Targets:
    """The `features` (n, d) of the images at `rows`. They are centred, and have length 1."""

    rows: Rows
    features: Tensor

    @classmethod
    def of(cls, rows: Rows, features: Tensor) -> Self:
        directions = functional.normalize(features)
        return cls(rows, functional.normalize(directions - directions.mean(0)).half())

    def __getitem__(self, rows: Rows) -> Tensor:
        """An image that the teacher has not seen gets zeros."""
        order = self._order
        places = order[np.searchsorted(self.rows, rows, sorter=order) % len(order)]
        return self.features[places].float() * torch.from_numpy(self.rows[places] == rows)[:, None]

    @cached_property
    def _order(self) -> Rows:
        return self.rows.argsort()


class Teacher:
    """A frozen model that embeds as many whole images as its share of the budget allows.

    That is a share of the time if the budget is in minutes, and otherwise of the operations.
    """

    def __init__(
        self,
        config: ResolvedConfig,
        images: CachedImages,
        timetable: Timetable,
        student_flops: int,
        device: torch.device,
    ) -> None:
        """Open it, and refuse it now if it does not suit the images."""
        self._config, self._images, self._timetable = config, images, timetable
        self._name, count = str(config.teacher), len(images.pixels)
        if steps := config.budget.steps(count // config.batch_size):
            # The backward pass costs two forward passes.
            passes = 3 * steps * config.views * config.batch_size / (1 - TEACHER_SHARE)
            self._work = TEACHER_SHARE * passes * student_flops
        else:
            self._work = timetable.images(TEACHER_SHARE) * student_flops

        encoder = self._open(config.teacher_size)
        may_shrink = encoder.is_published and config.teacher_size is None
        if may_shrink and self._affordable(encoder) < min(count, _MOST_IMAGES):
            encoder = self._reduced(encoder)
        most = math.inf if config.minutes else max(self._affordable(encoder), _FEWEST_IMAGES)
        self._count = int(min(most, count, _MOST_IMAGES))

        encoder = encoder.with_preprocessing(replace(encoder.preprocessing, reading=config.reading))
        encoder.reading = images.source.reading or encoder.reading
        self.encoder = encoder.settled_on(images.source).to(device)
        self.size = self.encoder.preprocessing.size
        self._spec = self.encoder.preprocessing.decode_spec()
        self._decode(0, *images.source.fetch([images.index.rows[0]]))
        self.encoder.preprocessing.require_scale(images.index.ranges, images.source.name)

    def _open(self, size: int | None) -> Encoder:
        if names_a_model(self._name):
            try:
                return load(self._name, device="cpu", image_size=size, fit=self._config.fit)
            except UnsuitableSizeError as error:
                raise UnsuitableSizeError(
                    f"{self._name} cannot take {size} px images. Choose another --teacher-size."
                ) from error
        encoder = load(self._name, device="cpu")
        own = encoder.preprocessing.size
        require(size in (None, own), "teacher_size", size, f"{own}, the size of {self._name}")
        return encoder

    def _affordable(self, encoder: Encoder) -> float:
        return self._work / max(encoder.operations(), 1)

    def _reduced(self, encoder: Encoder) -> Encoder:
        """Open the teacher at a smaller size. Many rough features teach more than a few good."""
        size = reduced_size(encoder, self._config.image_size)
        if size >= encoder.preprocessing.size:
            return encoder
        try:
            return self._open(size)
        except UnsuitableSizeError:
            return encoder

    @timed("The teacher's pass")
    def embed(self) -> Targets:
        began, total = time.monotonic(), len(self._images.pixels)
        seconds = TEACHER_SHARE * self._timetable.seconds
        rows = np.random.default_rng([self._config.seed, _ORDER_STREAM]).permutation(total)
        parts, done = [], 0
        with FeatureCache() as cache, progress_bar() as bar:
            extractor = self.encoder.extractor()
            counter = bar.add_task("The teacher is embedding", total=1)
            for pixels in self._batches(rows[: self._count], extractor.runtime.batch_size):
                parts.append(extractor.embed_batch(pixels, cache))
                done, spent = done + len(pixels), (time.monotonic() - began) / seconds
                bar.update(counter, completed=max(done / self._count, spent))
                if spent >= 1 and done >= _FEWEST_IMAGES:
                    break
        if not np.isfinite(features := np.concatenate(parts)).all():
            raise HarmonicsError(f"{self._name} gives features that are not finite.")
        took = time.monotonic() - began
        logger.info(f"The teacher embedded {done:,} of the {total:,} images, in {took:,.0f} s.")
        if done < min(_TOO_FEW_TO_TEACH, total / 2):
            logger.warning("So few may teach less than no teacher. Give the run a longer budget.")
        return Targets.of(rows[:done], torch.from_numpy(features))

    def _batches(self, rows: Rows, size: int) -> Iterator[Pixels]:
        """Read the files, since the cache may have lost detail that the teacher can use."""
        images = self._images
        with ThreadPoolExecutor(THREADS) as pool:
            for block in slices(len(rows), size * _BATCHES_PER_FETCH):
                part = rows[block].tolist()
                stored = images.source.fetch([images.index.rows[image] for image in part])
                for batch in slices(len(part), size):
                    yield np.stack([*pool.map(self._decode, part[batch], stored[batch])])

    def _decode(self, image: int, stored: RawImage) -> Pixels:
        try:
            return decode(stored, self._spec)[self._images.index.frame(image)].pixels
        except UnreadableError as error:
            raise HarmonicsError(
                f"The teacher {self._name} cannot use {self._images.ids[image]}: {error}."
            ) from error
