"""All that the leader writes during a run: logs, checks, checkpoints and encoders."""

import time
from contextlib import ExitStack
from dataclasses import replace

import torch

from neural_harmonics.console import optional, say
from neural_harmonics.losses.terms import Terms
from neural_harmonics.models.storage import load_untrained, pack, save
from neural_harmonics.run_files import (
    CHECKS_FILE,
    ENCODER_FILE,
    METRICS_FILE,
    UNTRAINED_FILE,
    count_records,
)
from neural_harmonics.training.board import Board
from neural_harmonics.training.calibration import (
    first_batches,
    fit_batch_norm,
    fit_harmonics,
    fit_levelling,
    fit_whitening,
    levelling_seconds,
)
from neural_harmonics.training.checkpoint import Checkpoint
from neural_harmonics.training.failures import DivergedError
from neural_harmonics.training.journal import Journal
from neural_harmonics.training.monitor import Monitor
from neural_harmonics.training.run_folder import drop_stale_probe
from neural_harmonics.training.setup import Parts
from neural_harmonics.training.step import Stepper


class Recorder(ExitStack):
    """Call `begin`, then `note` after each step, then `pause`. Leaving it closes the logs."""

    def __init__(self, parts: Parts, saved: Checkpoint) -> None:
        super().__init__()
        self._encoder, self._feed, self._plan = parts.encoder, parts.feed, parts.plan
        self._saved, self._run = saved, parts.encoder.run
        logged = saved.position.steps - len(saved.position.unrecorded)
        self._board = self.enter_context(Board(self._run, logged, self._plan.tensorboard))
        self.monitor = Monitor(self._encoder, self._plan, parts.draw_sample, self._board)
        self._unproven: Checkpoint | None = None
        self.is_resumable = bool(saved.encoder.tensors)

    def begin(self) -> float:
        """Save and score step 0, or pick up from the checkpoint. Return the seconds to close in."""
        encoder, position, start = self._encoder, self._saved.position, time.monotonic()
        if self.is_resumable:
            say(f"Resuming after step {position.steps:,}, at {position.progress:.0%}.")
            self.monitor.resume(load_untrained(encoder), position.progress)
        else:
            batches, is_trained = first_batches(encoder, self._feed), self._plan.init is not None
            if not is_trained:
                fit_whitening(encoder, batches)
            fit_batch_norm(encoder, batches, is_trained or self._plan.is_frozen)
            save(encoder, UNTRAINED_FILE)
            self.monitor.check(0)
        self._journal = self.enter_context(
            Journal(self._run, self._plan, self._feed.steps_per_epoch, position, self._board)
        )
        self._saved_at = time.monotonic()
        # The last save and check take as long as the first ones.
        return self._saved_at - start + levelling_seconds(encoder, self._plan)

    def note(self, progress: float, terms: Terms, stepper: Stepper) -> None:
        self._journal.note(progress, terms)
        # Weights replace the last good checkpoint only once they have given a finite step.
        if self._unproven and self._journal.last_step_held():
            self._write(self._unproven)
        self._unproven = None
        self.monitor.note(self._journal.steps, progress)
        if time.monotonic() - self._saved_at >= 60 * self._plan.checkpoint_minutes:
            self._unproven = self._snapshot(stepper)

    def pause(self, stepper: Stepper, is_done: bool) -> None:
        """Write a checkpoint now. If the budget `is_done`, a resumed run takes no more steps."""
        if self._journal.last_step_held():
            checkpoint = self._snapshot(stepper)
            if is_done:
                checkpoint.position.progress = 1.0
            self._require_finite()
            self._write(checkpoint)
        self._journal.hide()

    def save_encoder(self) -> None:
        encoder, steps = self._encoder, self._journal.steps
        self._journal.record()
        if steps and not count_records(self._run / METRICS_FILE):
            raise DivergedError(f"none of its {steps} steps was finite.")
        fit_batch_norm(encoder, first_batches(encoder, self._feed), self._plan.is_frozen)
        self._require_finite()
        drop_stale_probe(self._run)
        save(encoder, ENCODER_FILE)  # So that a kill in what follows leaves an encoder.
        self.monitor.check(steps)  # Before levelling, which would hide a collapse.
        with optional("Levelling the features"):
            fit_levelling(encoder, self._feed, self._plan, steps)
        with optional("Ordering the harmonics"):
            fit_harmonics(encoder, self._feed, self._plan, steps)
        save(encoder, ENCODER_FILE)

    def mark_finished(self) -> None:
        saved, position = self._saved, replace(self._journal.position(), progress=1.0)
        emptied = Checkpoint(saved.options, saved.asked, saved.images, position, finished=True)
        emptied.write(self._run)

    @property
    def steps(self) -> int:
        return self._journal.steps

    def _snapshot(self, stepper: Stepper) -> Checkpoint:
        lines = {name: count_records(self._run / name) for name in (METRICS_FILE, CHECKS_FILE)}
        optimizers, predictor = stepper.state()
        return replace(
            self._saved,
            position=replace(self._journal.position(), lines=lines),
            encoder=pack(self._encoder),
            optimizers=optimizers,
            predictor=predictor,
        )

    def _write(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(self._run)
        self._saved_at, self.is_resumable = time.monotonic(), True

    @torch.no_grad()
    def _require_finite(self) -> None:
        images = first_batches(self._encoder, self._feed, 1)[0][:8]
        if not self._encoder.eval()(images, "projector").isfinite().all():
            raise DivergedError(f"the outputs are not finite after step {self.steps:,}.")
