"""Watching a run: when to check it, on a copy of the network, and what to say."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import ThreadpoolController

from neural_harmonics.console import optional, say
from neural_harmonics.hardware import own_random_state
from neural_harmonics.metrics.verdict import judge
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.run_files import CHECKS_FILE, Record, append_record, read_records
from neural_harmonics.training.board import Board
from neural_harmonics.training.calibration import fit_batch_norm
from neural_harmonics.training.checks import Outputs, measure
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.sample import Sample

_SHARE_OF_TIME = 0.04
_LEAST_INTERVAL = 0.1
_THREADS = ThreadpoolController()


class CheckSchedule:
    """Spaces checks evenly, as many as fit in their share of the run beside the first and last."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, done: float = 0.0) -> None:
        self._clock, self._start, self._done = clock, 0.0, done
        self._has_started, self._checked_at, self._spent, self._cost = False, done, 0.0, 0.0

    def spend(self, seconds: float) -> None:
        self._spent, self._cost = self._spent + seconds, max(seconds, 1e-3)

    def is_due(self, progress: float) -> bool:
        if not self._has_started:  # The first step may compile, which says nothing of the rest.
            self._has_started, self._start = True, self._clock()
        length = (self._clock() - self._start) * (1 - self._done) / max(progress - self._done, 1e-9)
        affordable = int((_SHARE_OF_TIME * length - self._spent) / self._cost)
        interval = max(_LEAST_INTERVAL, (1 - self._checked_at) / max(affordable, 1))
        if is_due := self._checked_at + interval <= progress < 1 - _LEAST_INTERVAL / 2:
            self._checked_at = progress
        return is_due


class Monitor:
    """After a failure it says so, and does nothing more.

    Attributes:
        first, latest: The sample's outputs at those checks.
    """

    def __init__(
        self, encoder: Encoder, plan: Plan, draw: Callable[[], Sample], board: Board
    ) -> None:
        self._encoder, self._plan, self._draw, self._board = encoder, plan, draw, board
        self._schedule = CheckSchedule()
        self._checks: list[Record] = []
        self.sample: Sample | None = None
        self.first: Outputs | None = None
        self.latest: Outputs | None = None

    def resume(self, untrained: Encoder, done: float) -> None:
        self._checks, start = read_records(self._encoder.run / CHECKS_FILE), time.monotonic()
        self._schedule = CheckSchedule(done=done)
        if self._checks:
            with self._aside():
                self.sample = self._draw()
                self.first = self.latest = self._outputs(untrained, self.sample, True)
                self._schedule.spend(time.monotonic() - start)

    def note(self, steps: int, progress: float) -> None:
        if self.latest and self._schedule.is_due(progress):
            self.check(steps, is_calibrated=False)
            if self.latest:
                say("Step {:,}: {}. {}".format(steps, *judge(self._checks)))

    def check(self, steps: int, is_calibrated: bool = True) -> None:
        """`is_calibrated` says that BatchNorm's statistics are those of whole images."""
        if steps and not self.latest:
            return
        start, self.latest = time.monotonic(), None
        with self._aside():
            self.sample = self.sample or self._draw()
            outputs = self._outputs(self._encoder, self.sample, is_calibrated)
            # NumPy's threads would fight torch's, which still spin.
            with _THREADS.limit(limits=1, user_api="blas"):
                measured = measure(outputs, *self.sample.classes())
            self._schedule.spend(seconds := time.monotonic() - start)
            self._checks.append({"step": steps, "seconds": round(seconds, 2), **measured})
            append_record(self._encoder.run / CHECKS_FILE, self._checks[-1])
            self._board.show("checks", self._checks[-1])
            self.first, self.latest = self.first or outputs, outputs

    @contextmanager
    def _aside(self) -> Iterator[None]:
        with optional("Monitoring"), own_random_state(self._plan.device):
            yield

    @torch.no_grad()
    def _outputs(self, encoder: Encoder, sample: Sample, is_calibrated: bool) -> Outputs:
        plan, network = self._plan, copy.deepcopy(encoder)
        step_size, features, projections = plan.views * plan.batch_size // plan.team.size, [], []
        with plan.autocast():
            if not is_calibrated:
                whole = sample.images[0, :step_size].to(plan.device).float()
                fit_batch_norm(network, [whole], plan.is_frozen)
            network.eval()
            for images in sample.images.flatten(0, 1).split(step_size):
                features.append(network(images.to(plan.device).float()))
                projections.append(network.projector(features[-1]))
        joined = (torch.cat(parts).float().cpu() for parts in (features, projections))
        return Outputs(*(values.unflatten(0, (3, -1)).numpy() for values in joined))
