"""Watching a run: when to check it, on a copy of the network, and what to say."""

import copy
import time
from collections.abc import Callable

import torch
from threadpoolctl import ThreadpoolController

from neural_harmonics.console import optional, say
from neural_harmonics.metrics.verdict import judge
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.run_files import CHECKS_FILE, Record, append_record
from neural_harmonics.training.calibration import fit_batch_norm
from neural_harmonics.training.checks import Outputs, measure
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.sample import Sample

_SHARE_OF_TIME = 0.04
_LEAST_INTERVAL = 0.1
_THREADS = ThreadpoolController()


class CheckSchedule:
    """Spaces checks evenly, as many as fit in their share of the run beside the first and last."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._start = clock, 0.0
        self._has_started, self._checked_at, self._spent, self._cost = False, 0.0, 0.0, 0.0

    def spend(self, seconds: float) -> None:
        self._spent, self._cost = self._spent + seconds, max(seconds, 1e-3)

    def is_due(self, progress: float) -> bool:
        if not self._has_started:  # The first step may compile, which says nothing of the rest.
            self._has_started, self._start = True, self._clock()
        length = (self._clock() - self._start) / progress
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

    def __init__(self, encoder: Encoder, plan: Plan, draw: Callable[[], Sample]) -> None:
        self._encoder, self._plan, self._draw = encoder, plan, draw
        self._schedule = CheckSchedule()
        self._checks: list[Record] = []
        self.sample: Sample | None = None
        self.first: Outputs | None = None
        self.latest: Outputs | None = None

    def note(self, steps: int, progress: float) -> None:
        if self.latest and self._schedule.is_due(progress):
            self.check(steps, is_calibrated=False)
            if self.latest:
                say("Step {:,}: {}. {}".format(steps, *judge(self._checks)))

    def check(self, steps: int, is_calibrated: bool = True) -> None:
        """`is_calibrated` says that BatchNorm's statistics are those of whole images."""
        if steps and not self.latest:
            return
        device, start, self.latest = self._plan.device, time.monotonic(), None
        with optional("Monitoring"), torch.random.fork_rng([device] * (device.type == "cuda")):
            self.sample = self.sample or self._draw()
            outputs = self._outputs(self.sample, is_calibrated)
            # NumPy's threads would fight torch's, which still spin.
            with _THREADS.limit(limits=1, user_api="blas"):
                measured = measure(outputs, *self.sample.classes())
            self._schedule.spend(seconds := time.monotonic() - start)
            self._checks.append({"step": steps, "seconds": round(seconds, 2), **measured})
            append_record(self._encoder.run / CHECKS_FILE, self._checks[-1])
            self.first, self.latest = self.first or outputs, outputs

    @torch.no_grad()
    def _outputs(self, sample: Sample, is_calibrated: bool) -> Outputs:
        plan, network = self._plan, copy.deepcopy(self._encoder)
        step_size, features, projections = plan.views * plan.batch_size, [], []
        with plan.autocast():
            if not is_calibrated:
                fit_batch_norm(network, [sample.images[0, :step_size].to(plan.device).float()])
            network.eval()
            for images in sample.images.flatten(0, 1).split(step_size):
                features.append(network(images.to(plan.device).float()))
                projections.append(network.projector(features[-1]))
        joined = (torch.cat(parts).float().cpu() for parts in (features, projections))
        return Outputs(*(values.unflatten(0, (3, -1)).numpy() for values in joined))
