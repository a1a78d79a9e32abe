"""A frozen teacher's features of the training images, computed once, before the first step."""

import math
import time
from collections.abc import Callable, Iterator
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
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.economy import economical, may_economise
from neural_harmonics.models.opening import EncoderOptions, names_a_model, open_encoder
from neural_harmonics.models.runtime import reduced_size
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.timetable import Timetable

_ORDER_STREAM = 6
# A checkpoint holds the features, so the upper limit keeps it to a few hundred megabytes.
_FEWEST_IMAGES, _MOST_IMAGES = 64, 2**17
_TOO_FEW_TO_TEACH = 1000
# Some sources read a whole block of rows to fetch one.
_BATCHES_PER_FETCH = 16
# A transformer in int8 is this much faster than the timetable expects of a network. Quantising it
# takes seconds, which only this many operations repay.
_GAIN_OF_INT8, _WORK_WORTH_INT8 = 2.0, 12e12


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


Teaching = Callable[[CachedImages], Targets]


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

        encoder, count = self._open(config.teacher_size, device), min(count, _MOST_IMAGES)
        if encoder.is_published and config.teacher_size is None:
            encoder = self._reduced(encoder, count, device)
        most = math.inf if config.minutes else max(self._affordable(encoder), _FEWEST_IMAGES)
        self._count = int(min(most, count))

        encoder = encoder.with_preprocessing(replace(encoder.preprocessing, reading=config.reading))
        encoder.reading = images.source.reading or encoder.reading
        self.encoder = encoder.settled_on(images.source)
        self.size = self.encoder.preprocessing.size
        self._spec = self.encoder.preprocessing.decode_spec()
        self._decode(0, *images.source.fetch([images.index.rows[0]]))
        self.encoder.preprocessing.require_scale(images.index.ranges, images.source.name)

    def _open(self, size: int | None, device: torch.device) -> BaseEncoder:
        options = EncoderOptions(device=str(device))
        if names_a_model(self._name):
            try:
                sized = replace(options, image_size=size, fit=self._config.fit)
                return open_encoder(self._name, sized)
            except UnsuitableSizeError as error:
                raise UnsuitableSizeError(
                    f"{self._name} cannot take {size} px images. Choose another --teacher-size."
                ) from error
        encoder = open_encoder(self._name, options)
        own = encoder.preprocessing.size
        require(size in (None, own), "teacher_size", size, f"{own}, the size of {self._name}")
        return encoder

    def _affordable(self, encoder: BaseEncoder) -> float:
        """Return the number of images that fit in the teacher's share."""
        gain = _GAIN_OF_INT8 if self._config.minutes and self._tries_int8(encoder) else 1
        return gain * self._work / max(encoder.operations(), 1)

    def _tries_int8(self, encoder: BaseEncoder) -> bool:
        count = len(self._images.pixels)
        return self._work >= _WORK_WORTH_INT8 and may_economise(encoder, count)

    def _reduced(self, encoder: BaseEncoder, count: int, device: torch.device) -> BaseEncoder:
        """Open the teacher at the largest size at which it can see `count` images, or at its least.

        Rough features of many images teach more than fine features of a few.
        """
        own, patch = encoder.preprocessing.size, encoder.patch
        size = patch * math.floor(own * (self._affordable(encoder) / count) ** 0.5 / patch)
        size = max(size, reduced_size(encoder, self._config.image_size))
        if size >= own:
            return encoder
        try:
            return self._open(size, device)
        except UnsuitableSizeError:
            return encoder

    @timed("The teacher's pass")
    def embed(self, spent: float = 0) -> Targets:
        """A timed run has `spent` some seconds already, and the teacher's share is of the rest."""
        began, total = time.monotonic(), len(self._images.pixels)
        seconds = TEACHER_SHARE * max(self._timetable.seconds - spent, 1)
        rows = np.random.default_rng([self._config.seed, _ORDER_STREAM]).permutation(total)
        encoder = self.encoder
        if self._tries_int8(encoder):
            encoder = economical(encoder, self._images.source)
        extractor, expected = encoder.extractor(), min(self._count, self._affordable(encoder))
        parts, done = [], 0
        with (
            extractor.runtime.running(int(expected)),
            FeatureCache() as cache,
            progress_bar() as bar,
        ):
            counter = bar.add_task("The teacher is embedding", total=1)
            for pixels in self._batches(rows[: self._count], extractor.runtime.batch_size):
                parts.append(extractor.embed_batch(pixels, cache))
                done, used = done + len(pixels), (time.monotonic() - began) / seconds
                bar.update(counter, completed=max(done / self._count, used))
                if used >= 1 and done >= _FEWEST_IMAGES:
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
