"""What changes as a run's progress goes from 0 to 1: the learning rate and the views' size."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from neural_harmonics.default_recipe import EARLY_SHARE, WARM_UP

_COSINE_WARM_UP_EPOCHS, _LONGEST_WARM_UP, _COSINE_FIRST_RATE = 10, 0.1, 3e-5
_HEAD_ONLY_SHARE = 0.1


@dataclass(frozen=True)
class Budget:
    """How long a run lasts."""

    unit: str  # epochs, steps or minutes
    amount: float

    def __str__(self) -> str:
        return f"{self.amount:,g} {self.unit[:-1] if self.amount == 1 else self.unit}"

    def steps(self, steps_per_epoch: int) -> int | None:
        """Return the number of steps, or None if the clock decides it."""
        if self.unit == "minutes":
            return None
        return int(self.amount) * (steps_per_epoch if self.unit == "epochs" else 1)

    def progress(
        self,
        steps_per_epoch: int,
        seconds: float,
        steps_done: int = 0,
        done: float = 0.0,
        step_seconds: float = 0.0,
    ) -> Iterator[float]:
        """Yield the progress of each remaining step. The share `done` is already used.

        A timed run has `seconds` left, and `step_seconds` is a first guess at the time of a step.
        """
        if (steps := self.steps(steps_per_epoch)) is not None:
            return ((step + 0.5) / steps for step in range(steps_done, steps))
        rest = timed_progress(seconds, step_seconds) if done < 1 else ()
        return (done + (1 - done) * share for share in rest)


def timed_progress(seconds: float, step_seconds: float = 0.0) -> Iterator[float]:
    """Yield progress by the clock, and stop when the next step would end late."""
    deadline = time.monotonic() + seconds
    # The first step may be slow, so the schedule starts after it and keeps its warm-up.
    yield 1e-4
    start = last = time.monotonic()
    latest = step_seconds
    while last + step_seconds < deadline:
        yield max(1e-4, (last + step_seconds / 2 - start) / (deadline - start))
        now = time.monotonic()
        # A step that wrote a checkpoint or made a check is slow, so take the faster of two.
        step_seconds, latest, last = min(now - last, latest), now - last, now


def view_size(progress: float, image_size: int, early_scale: float, late_scale: float = 1) -> int:
    """Small views teach nearly as much for less work; the end adapts to larger images."""
    scale = early_scale if progress < EARLY_SHARE else max(early_scale, late_scale)
    return round(image_size * scale)


@dataclass(frozen=True)
class LearningRateSchedule:
    """A linear rise over the share `warm_up`, then a fall to zero.

    Attributes:
        lag: Progress is that of a step's middle, and the paper reads its rate at the step's start.
        backbone_delay: The share of the run for which only the heads train.
    """

    kind: Literal["linear", "cosine"] = "linear"
    warm_up: float = WARM_UP
    lag: float = 0.0
    backbone_delay: float = 0.0

    @classmethod
    def choose(
        cls,
        kind: Literal["linear", "cosine"],
        budget: Budget,
        steps_per_epoch: int,
        is_pretrained: bool,
    ) -> Self:
        # A random projector's gradients would ruin a pretrained backbone.
        delay = _HEAD_ONLY_SHARE if is_pretrained else 0.0
        if kind == "linear" or (steps := budget.steps(steps_per_epoch)) is None:
            return cls(kind, backbone_delay=delay)
        warm_up = min(_COSINE_WARM_UP_EPOCHS * steps_per_epoch / steps, _LONGEST_WARM_UP)
        return cls(kind, warm_up, 0.5 / steps, delay)

    def rate(self, peak: float, progress: float, is_backbone: bool = True) -> float:
        delay = self.backbone_delay if is_backbone else 0.0
        return self._rate(peak, (progress - delay) / (1 - delay)) if progress > delay else 0.0

    def _rate(self, peak: float, progress: float) -> float:
        if self.kind == "linear":
            return peak * min(progress / self.warm_up, (1 - progress) / (1 - self.warm_up))
        done, first = max(0.0, progress - self.lag), min(peak, _COSINE_FIRST_RATE)
        if done < self.warm_up:
            return first + (peak - first) * done / self.warm_up
        return peak * (1 + math.cos(math.pi * (done - self.warm_up) / (1 - self.warm_up))) / 2
