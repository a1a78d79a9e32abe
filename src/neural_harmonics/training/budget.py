"""How long a run lasts, as a progress from 0 to 1, and the size of its views on the way."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

_EARLY_SHARE = 0.8
# However slow the preparation, a timed run trains for at least this share of its budget.
_LEAST_TRAINING_SHARE = 0.5
# What a timed run leaves for ordering the harmonics, and for writing the report.
_CLOSING_SHARE, _CLOSING_SECONDS = 0.01, 3


@dataclass(frozen=True)
class Budget:
    unit: Literal["epochs", "steps", "minutes"]
    amount: float

    def __str__(self) -> str:
        return f"{self.amount:,g} {self.unit[:-1] if self.amount == 1 else self.unit}"

    def steps(self, steps_per_epoch: int) -> int | None:
        """The number of steps, or None if the clock decides it."""
        if self.unit == "minutes":
            return None
        return int(self.amount) * (steps_per_epoch if self.unit == "epochs" else 1)

    def progress(
        self, steps_per_epoch: int, seconds_spent: float, steps_done: int = 0, done: float = 0.0
    ) -> Iterator[float]:
        """Yield the progress of each step that is left, when the share `done` is used."""
        if (steps := self.steps(steps_per_epoch)) is not None:
            return ((step + 0.5) / steps for step in range(steps_done, steps))
        seconds = 60 * self.amount
        left = (1 - _CLOSING_SHARE) * seconds - _CLOSING_SECONDS - seconds_spent
        rest = timed_progress((1 - done) * max(left, _LEAST_TRAINING_SHARE * seconds))
        return (done + (1 - done) * share for share in (rest if done < 1 else ()))


def timed_progress(seconds: float, clock: Callable[[], float] = time.monotonic) -> Iterator[float]:
    """Yield progress by the clock, and stop when the next step would end late."""
    deadline = clock() + seconds
    # The first step may compile, so the schedule starts after it and keeps its warm-up.
    yield 1e-4
    start = last = clock()
    step_seconds = latest = 0.0
    while last + step_seconds < deadline:
        yield max(1e-4, (last + step_seconds / 2 - start) / (deadline - start))
        now = clock()
        # One slow step, which compiles for a new size or writes a checkpoint, predicts no other.
        step_seconds, latest, last = min(now - last, latest), now - last, now


def view_size(progress: float, image_size: int, early_scale: float) -> int:
    """Small views teach nearly as much for less work; the end adapts to the full size."""
    return round(image_size * early_scale) if progress < _EARLY_SHARE else image_size


def mean_area(early_scale: float) -> float:
    """The mean area of a run's views, as a share of the full size."""
    return _EARLY_SHARE * early_scale**2 + 1 - _EARLY_SHARE
