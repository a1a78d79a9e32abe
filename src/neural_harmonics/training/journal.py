"""What a run tells the user as it goes: the progress bar and metrics.jsonl."""

import math
import time
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Self

import torch
from rich.progress import BarColumn, Progress, TextColumn

from neural_harmonics.console import console, say
from neural_harmonics.losses.terms import Terms
from neural_harmonics.run_files import METRICS_FILE, append_record
from neural_harmonics.training.board import Board
from neural_harmonics.training.checkpoint import Position
from neural_harmonics.training.failures import DivergedError
from neural_harmonics.training.plan import Plan

# Reading the loss waits for the device, so after the first few steps it is done only now and then.
_STEPS_PER_RECORD = 20
_LINES_WITHOUT_A_TERMINAL = 10
_MOST_SKIPPED_IN_A_ROW = 5


class Journal:
    def __init__(
        self, run: Path, plan: Plan, steps_per_epoch: int, position: Position, board: Board
    ) -> None:
        self._path, self._plan, self._board = run / METRICS_FILE, plan, board
        self._steps_per_epoch, self._skipped_in_a_row = steps_per_epoch, 0
        self._on_device: list[Terms] = []
        self._unrecorded = list(position.unrecorded)
        self.steps, self._progress = position.steps, position.progress
        self._lines_said = int(position.progress * _LINES_WITHOUT_A_TERMINAL)
        self._recorded_at, self._recorded_steps = time.monotonic(), position.steps
        self._start = self._recorded_at - position.seconds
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
        self.hide()

    def hide(self) -> None:
        self._bar.stop()

    def note(self, progress: float, terms: Terms) -> None:
        self.steps, self._progress = self.steps + 1, progress
        self._on_device.append(terms)
        if self.steps < _STEPS_PER_RECORD or self.steps % _STEPS_PER_RECORD == 0:
            self.record()

    def last_step_held(self) -> bool:
        self._read_back()
        return not self._skipped_in_a_row

    def position(self) -> Position:
        self._read_back()
        seconds = time.monotonic() - self._start
        return Position(self.steps, self._progress, seconds, list(self._unrecorded))

    def record(self) -> None:
        """Write and show the mean of the steps noted since the last record."""
        self._read_back()
        held = [terms for terms in self._unrecorded if math.isfinite(terms["loss"])]
        if skipped := len(self._unrecorded) - len(held):
            say(f"By step {self.steps:,}, skipped {skipped} whose numbers were not finite.")
        self._unrecorded = []
        if not held:
            return
        means = {name: fmean(terms[name] for terms in held) for name in held[0]}
        now, views = time.monotonic(), self._plan.batch_size * self._plan.views
        speed = (self.steps - self._recorded_steps) * views / (now - self._recorded_at)
        self._recorded_at, self._recorded_steps = now, self.steps
        line = {
            "step": self.steps,
            "epoch": round(self.steps / self._steps_per_epoch, 3),
            "seconds": round(now - self._start, 2),
            "views_per_second": round(speed, 1),
            "learning_rate": self._plan.rate(self._plan.learning_rate, self._progress),
            "loss": means["loss"],
            "terms": {name: value for name, value in means.items() if name != "loss"},
            "skipped": skipped,
        }
        append_record(self._path, line)
        self._board.show("training", line)
        self._show(speed, means)

    def _read_back(self) -> None:
        if not self._on_device:
            return
        names, noted, self._on_device = list(self._on_device[0]), self._on_device, []
        for values in torch.stack([torch.stack([*terms.values()]) for terms in noted]).tolist():
            self._unrecorded.append(terms := dict(zip(names, values, strict=True)))
            self._skipped_in_a_row = (
                0 if math.isfinite(terms["loss"]) else self._skipped_in_a_row + 1
            )
            if self._skipped_in_a_row == _MOST_SKIPPED_IN_A_ROW:
                raise DivergedError(f"{_MOST_SKIPPED_IN_A_ROW} steps in a row were not finite.")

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
