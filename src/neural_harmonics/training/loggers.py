"""What a run tells the user as it goes: its two logs, TensorBoard, and the progress bar."""

import math
import time
from collections.abc import Iterator
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from rich.progress import BarColumn, Progress, TextColumn

from neural_harmonics.augment.presets import IGNORED, PRESETS, resolve_augmentation
from neural_harmonics.errors import counted
from neural_harmonics.logs import console, logger, shows_bars
from neural_harmonics.runs.files import (
    CHECKS_FILE,
    EVENTS_FOLDER,
    EVENTS_SUFFIX,
    METRICS_FILE,
    Record,
    append_record,
    count_records,
)
from neural_harmonics.training.checkpoint.checkpointer import TrainState
from neural_harmonics.training.config.resolved import ResolvedConfig
from neural_harmonics.training.setup import Setup

# Reading the loss waits for the device, so after the first few steps it is done only now and then.
_STEPS_PER_LINE = 20
_LINES_WITHOUT_A_TERMINAL = 10


class MetricsLogger:
    """Writes metrics.jsonl and checks.jsonl, and shows what it writes."""

    def __init__(
        self, run: Path, config: ResolvedConfig, steps_per_epoch: int, state: TrainState
    ) -> None:
        self._run, self._steps_per_epoch = run, steps_per_epoch
        self._views_per_step = config.views * config.batch_size
        logged = state.steps - len(state.unrecorded)
        self._tensorboard = TensorBoardLogger(run, logged) if config.tensorboard else None
        self.bar = ProgressBar("compiling" if config.compile else "starting", state.progress)
        self._earlier_seconds, self._last_step = state.seconds, state.steps
        self._start = self._last_time = 0.0

    def close(self) -> None:
        self.bar.stop()
        if self._tensorboard:
            self._tensorboard.close()

    def start_clock(self) -> None:
        self._last_time = time.monotonic()
        self._start = self._last_time - self._earlier_seconds
        self.bar.start()

    @property
    def seconds(self) -> float:
        """The time spent on steps, those before a resume included."""
        return time.monotonic() - self._start

    def is_due(self, step: int) -> bool:
        return step < _STEPS_PER_LINE or step % _STEPS_PER_LINE == 0

    def log_steps(
        self, step: int, progress: float, learning_rate: float, steps: list[dict[str, float]]
    ) -> None:
        """Write the mean of the terms of `steps`, which end with the one numbered `step`."""
        finite = [terms for terms in steps if math.isfinite(terms["loss"])]
        if skipped := len(steps) - len(finite):
            logger.warning(f"By step {step:,}, skipped {skipped} whose numbers were not finite.")
        if not finite:
            return
        means = {name: fmean(terms[name] for terms in finite) for name in finite[0]}
        now, loss = time.monotonic(), means.pop("loss")
        speed = (step - self._last_step) * self._views_per_step / (now - self._last_time)
        self._last_time, self._last_step = now, step
        line = {
            "step": step,
            "epoch": round(step / self._steps_per_epoch, 3),
            "seconds": round(now - self._start, 2),
            "views_per_second": round(speed, 1),
            "learning_rate": learning_rate,
            "loss": loss,
            "terms": means,
            "skipped": skipped,
        }
        self._write(METRICS_FILE, "training", line)
        self.bar.show(progress, line)

    def log_check(self, check: Record) -> None:
        self._write(CHECKS_FILE, "checks", check)

    def log_end(self, steps: int, seconds: float) -> None:
        epochs = steps / self._steps_per_epoch
        logger.info(f"Trained to step {steps:,} ({epochs:,.1f} epochs) in {seconds:,.0f} s.")

    def line_counts(self) -> dict[str, int]:
        return {name: count_records(self._run / name) for name in (METRICS_FILE, CHECKS_FILE)}

    def _write(self, file: str, section: str, record: Record) -> None:
        append_record(self._run / file, record)
        if self._tensorboard:
            self._tensorboard.log(section, record)


class TensorBoardLogger:
    """TensorBoard hides whatever an earlier attempt logged beyond `steps`."""

    def __init__(self, run: Path, steps: int) -> None:
        self._folder, self._steps = run / EVENTS_FOLDER, steps
        self._writer: Any = None

    def log(self, section: str, record: Record) -> None:
        from torch.utils.tensorboard import SummaryWriter

        purge_step = self._steps and self._steps + 1
        self._writer = self._writer or SummaryWriter(
            str(self._folder), purge_step=purge_step, filename_suffix=EVENTS_SUFFIX
        )
        for tag, value in _scalars(section, {**record, "step": None}):
            self._writer.add_scalar(tag, value, record["step"])

    def close(self) -> None:
        if self._writer:
            self._writer.close()


class ProgressBar:
    """Where there is no terminal, it logs a line for each tenth of the run."""

    def __init__(self, status: str, progress: float) -> None:
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=console,
            disable=not shows_bars(),
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task(status, total=1)
        self._lines = int(progress * _LINES_WITHOUT_A_TERMINAL)

    def start(self) -> None:
        self._bar.start()

    def stop(self) -> None:
        """Remove the bar, and show no more progress, even if further steps are logged."""
        self._bar.stop()
        self._lines = _LINES_WITHOUT_A_TERMINAL

    def show(self, progress: float, line: Record) -> None:
        seconds_left = line["seconds"] * (1 - progress) / progress
        left = timedelta(seconds=round(seconds_left)) if line["step"] > 2 else "?"
        terms = line["terms"] or {"loss": line["loss"]}
        loss = " + ".join(f"{name} {value:.3g}" for name, value in terms.items())
        status = f"{progress:4.0%}  {left} left  {line['views_per_second']:,.0f} views/s  {loss}"
        self._bar.update(self._task, completed=progress, description=status)
        if self._bar.disable and (due := int(progress * _LINES_WITHOUT_A_TERMINAL)) > self._lines:
            self._lines = due
            logger.info(status)


def log_config(setup: Setup) -> None:
    """Log the lines that open a run."""
    config, encoder, augment = setup.config, setup.encoder, setup.request.options.augment
    images, processes = len(setup.images.pixels), setup.distributed.world_size
    device, channels = encoder.device, encoder.preprocessing.channels
    photos = resolve_augmentation(encoder.backbone_config.traits.photos)
    known = [*PRESETS.items(), ("photos", photos)]
    alike = (name for name, preset in known if asdict(preset) == config.augment)
    preset = augment if isinstance(augment, str) else next(alike, "as configured")
    ignored = f", which teaches it to ignore {IGNORED[preset]}" if preset in IGNORED else ""
    threads = f" ({counted(torch.get_num_threads(), 'thread')})" if device.type == "cpu" else ""
    origin = f" from {config.init}" if config.init else ""
    if isinstance(config.last_blocks, int):
        origin += f" (training its last {config.last_blocks} blocks)"
    seen_at = f", at {config.teacher_size} px" if config.teacher_size else ""
    teacher = f"Teacher   {config.teacher}{seen_at}\n" if config.teacher else ""
    each = f", in each of {processes} processes" * (processes > 1)
    logger.info(
        f"Data      {images:,} images, {config.image_size} px, "
        f"{counted(channels, 'channel')}{', streamed' * config.stream}\n"
        f"Backbone  {encoder.backbone_config.name}{origin}, {encoder.num_features} features; "
        f"projector {list(config.projector)}\n"
        f"Method    {config.method}, {config.views} views of {config.batch_size} images a step\n"
        f"{teacher}Augment   {preset}{ignored}\n"
        f"Budget    {config.budget}; {config.optimizer} at rate {config.learning_rate:g}\n"
        f"Device    {device}{threads}, {config.precision}{', compiled' * config.compile}{each}"
    )
    logger.debug(f"Every setting: {config.to_dict()}")


def _scalars(prefix: str, record: Record) -> Iterator[tuple[str, float]]:
    for name, value in record.items():
        if isinstance(value, dict):
            yield from _scalars(f"{prefix}/{name}", value)
        elif value is not None:
            yield f"{prefix}/{name}", value
