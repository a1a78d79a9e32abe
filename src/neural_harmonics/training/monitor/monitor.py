"""Checking a run now and then, on a copy of the network."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from neural_harmonics.hardware import fork_rng
from neural_harmonics.logs import logger, timed, warn_on_failure
from neural_harmonics.metrics.verdict import Verdict, judge
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.runs.files import Record
from neural_harmonics.training.calibration import fit_batch_norm
from neural_harmonics.training.monitor.gallery import build_gallery
from neural_harmonics.training.monitor.measures import SampleOutputs, measure
from neural_harmonics.training.monitor.sample import Sample, sample_size, usable_classes
from neural_harmonics.training.setup import Setup

_SHARE_OF_TIME = 0.04
_LEAST_INTERVAL = 0.1
_THREADS = ThreadpoolController()


class CheckSchedule:
    """Spaces checks evenly, as many as fit in their share of the run beside the first and last."""

    def __init__(self, done: float = 0.0) -> None:
        self._start, self._done = 0.0, done
        self._has_started, self._checked_at, self._spent, self._cost = False, done, 0.0, 0.0

    def spend(self, seconds: float) -> None:
        self._spent, self._cost = self._spent + seconds, max(seconds, 1e-3)

    def is_due(self, progress: float) -> bool:
        if not self._has_started:  # The first step may compile, which says nothing of the rest.
            self._has_started, self._start = True, time.monotonic()
        length = (
            (time.monotonic() - self._start) * (1 - self._done) / max(progress - self._done, 1e-9)
        )
        affordable = int((_SHARE_OF_TIME * length - self._spent) / self._cost)
        interval = max(_LEAST_INTERVAL, (1 - self._checked_at) / max(affordable, 1))
        if is_due := self._checked_at + interval <= progress < 1 - _LEAST_INTERVAL / 2:
            self._checked_at = progress
        return is_due


class Monitor:
    """Measures a copy of the encoder on a fixed sample, and hands each check to `log`.

    It changes no weight and no random state. After a failure it warns, and does nothing more.
    """

    def __init__(self, setup: Setup, log: Callable[[Record], None]) -> None:
        encoder, config, make_views = setup.encoder, setup.config, setup.calibrator.make_views
        self._encoder, self._config, self._log = encoder, config, log
        self._sample_size = sample_size(config, setup.timetable)
        self._sample = cache(
            lambda: Sample.draw(encoder, setup.images, make_views, config, self._sample_size)
        )
        self._batch_size = config.views * config.batch_size // setup.distributed.world_size
        self._schedule = CheckSchedule()
        self._checks: list[Record] = []
        self._first: SampleOutputs | None = None
        self._latest: SampleOutputs | None = None

    def resume(self, checks: list[Record], untrained: Encoder, progress: float) -> None:
        self._checks, self._schedule, start = checks, CheckSchedule(progress), time.monotonic()
        if checks:
            self._sample_size = checks[0]["images"]  # It may have depended on the machine's speed.
            with self._harmless():
                self._first = self._latest = self._outputs(untrained, is_calibrated=True)
                self._schedule.spend(time.monotonic() - start)

    def after_step(self, steps: int, progress: float) -> None:
        if self._latest and self._schedule.is_due(progress):
            self.check(steps, is_calibrated=False)
            if self._latest:
                logger.info("Step {:,}: {}. {}".format(steps, *self.verdict))

    @timed("A check")
    def check(self, steps: int, is_calibrated: bool = True) -> None:
        """`is_calibrated` says that BatchNorm's statistics are those of whole images."""
        if steps and not self._latest:
            return
        start, self._latest = time.monotonic(), None
        with self._harmless():
            outputs = self._outputs(self._encoder, is_calibrated)
            # NumPy's threads would fight torch's, which still spin.
            with _THREADS.limit(limits=1, user_api="blas"):
                measured = measure(outputs, *usable_classes(self._sample().labels))
            self._schedule.spend(seconds := time.monotonic() - start)
            self._checks.append({"step": steps, "seconds": round(seconds, 2), **measured})
            self._log(self._checks[-1])
            self._first, self._latest = self._first or outputs, outputs

    @property
    def verdict(self) -> Verdict:
        return judge(self._checks)

    def gallery(self) -> Record | None:
        """Choose the report's pictures from the latest check, if there has been one."""
        if not (self._first and self._latest):
            return None
        return build_gallery(self._encoder, self._sample(), self._first, self._latest)

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        with warn_on_failure("Monitoring"), fork_rng(self._encoder.device):
            yield

    @torch.no_grad()
    def _outputs(self, encoder: Encoder, is_calibrated: bool) -> SampleOutputs:
        images, network = self._sample().images, copy.deepcopy(encoder)
        features, projections = [], []
        with self._config.autocast():
            if not is_calibrated:
                whole = images[0, : self._batch_size].to(network.device).float()
                fit_batch_norm(network, [whole], self._config.batch_norm == "frozen")
            network.eval()
            for batch in images.flatten(0, 1).split(self._batch_size):
                features.append(network(batch.to(network.device).float()))
                projections.append(network.projector(features[-1]))
        joined = (torch.cat(parts).float().cpu() for parts in (features, projections))
        return SampleOutputs(*(values.unflatten(0, (3, -1)).numpy() for values in joined))
