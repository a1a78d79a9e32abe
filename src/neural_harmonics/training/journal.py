"""What a run tells the user as it goes: the progress bar and metrics.jsonl."""

import math
import time
from datetime import timedelta
from pathlib import Path
from typing import Self

import torch
from rich.progress import BarColumn, Progress, TextColumn

from neural_harmonics.console import console, say
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.losses.terms import Terms
from neural_harmonics.run_files import append_record
from neural_harmonics.training.budget import rate_share
from neural_harmonics.training.plan import Plan

# Reading the loss waits for the device, so after the first few steps it is done only now and then.
_STEPS_PER_RECORD = 20
_LINES_WITHOUT_A_TERMINAL = 10


class Journal:
    def __init__(self, path: Path, plan: Plan, steps_per_epoch: int) -> None:
        self._path, self._plan, self._steps_per_epoch = path, plan, steps_per_epoch
        self._pending: list[Terms] = []
        self.steps, self._progress, self._lines_said = 0, 0.0, 0
        self._start = self._recorded_at = time.monotonic()
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("compiling" if plan.compile else "starting", total=1)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def note(self, progress: float, terms: Terms) -> None:
        self.steps, self._progress = self.steps + 1, progress
        self._pending.append(terms)
        if self.steps < _STEPS_PER_RECORD or self.steps % _STEPS_PER_RECORD == 0:
            self.record()

    def record(self) -> None:
        """Write and show the mean of the steps noted since the last record."""
        if not self._pending:
            return
        values = torch.stack([torch.stack(list(terms.values())) for terms in self._pending])
        means = dict(zip(self._pending[0], values.mean(0).tolist(), strict=True))
        if not math.isfinite(means["loss"]):
            raise HarmonicsError(
                f"Training diverged: the loss was {means['loss']} by step {self.steps}. "
                f"Try a --learning-rate below {self._plan.learning_rate:g}."
            )
        now = time.monotonic()
        speed = len(values) * self._plan.batch_size * self._plan.views / (now - self._recorded_at)
        self._pending, self._recorded_at = [], now
        line = {
            "step": self.steps,
            "epoch": round(self.steps / self._steps_per_epoch, 3),
            "seconds": round(now - self._start, 2),
            "views_per_second": round(speed, 1),
            "learning_rate": self._plan.learning_rate * rate_share(self._progress),
            "loss": means["loss"],
            "terms": {name: value for name, value in means.items() if name != "loss"},
        }
        append_record(self._path, line)
        self._show(speed, means)

    def _show(self, speed: float, means: dict[str, float]) -> None:
        seconds_left = (self._recorded_at - self._start) * (1 - self._progress) / self._progress
        left = timedelta(seconds=round(seconds_left)) if self.steps > 2 else "?"
        terms = [f"{name} {value:.3g}" for name, value in means.items() if name != "loss"]
        loss = " + ".join(terms) or f"loss {means['loss']:.3g}"
        status = f"{self._progress:4.0%}  {left} left  {speed:,.0f} views/s  {loss}"
        self._bar.update(self._task, completed=self._progress, description=status)
        lines_due = int(self._progress * _LINES_WITHOUT_A_TERMINAL)
        if self._bar.disable and lines_due > self._lines_said:
            self._lines_said = lines_due
            say(status)
