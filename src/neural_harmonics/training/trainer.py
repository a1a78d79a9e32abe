"""Taking a run from its first step to its last, with its logs and checkpoints."""

import signal
import time
from contextlib import closing
from dataclasses import replace
from typing import NoReturn

from neural_harmonics.logs import logger
from neural_harmonics.losses.terms import Terms
from neural_harmonics.models.storage import EncoderState, cpu_copies, save_encoder
from neural_harmonics.runs.files import CHECKS_FILE, METRICS_FILE, UNTRAINED_FILE, read_records
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint, Checkpointer, TrainState
from neural_harmonics.training.failures import DivergedError
from neural_harmonics.training.finishing import level_and_store, recalibrate, report
from neural_harmonics.training.guard import TermsBuffer
from neural_harmonics.training.loggers import MetricsLogger, log_config
from neural_harmonics.training.monitor.monitor import Monitor
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.signals import StopRequest, exit_by_signal
from neural_harmonics.training.stepper import Stepper

# Real progress is at most 1, so this value says that the budget is used up.
_DONE = 2.0


class Trainer:
    """Under torchrun every process takes the steps, and the main one alone does all the rest."""

    def __init__(self, setup: Setup, folder: RunFolder) -> None:
        self.setup, self.folder, config, state = setup, folder, setup.config, setup.initial.state
        self.steps, self.progress = state.steps, state.progress
        self.unlogged = TermsBuffer(state.unrecorded)
        has_saved = bool(setup.request.checkpoint)
        self.checkpointer = Checkpointer(folder, config.checkpoint_minutes, has_saved)
        self.metrics = MetricsLogger(folder.working, config, setup.loader.steps_per_epoch, state)
        self.monitor = Monitor(setup, self.metrics.log_check)

    def train(self, started: float) -> None:
        """Take each stage in turn. A budget in minutes counts from `started`."""
        setup, distributed = self.setup, self.setup.distributed
        log_config(setup)
        with closing(self.metrics):
            targets = distributed.on_main(lambda: setup.consult_teacher(time.monotonic() - started))
            closing_seconds = distributed.on_main(self._begin)
            self.stepper = Stepper(setup, targets)
            if stop_signal := self._take_steps(time.monotonic() - started, closing_seconds):
                self._interrupt(stop_signal)
            if distributed.is_main:
                self._finish()
                self.metrics.log_end(self.steps, time.monotonic() - started)
                report(setup.run, self.monitor, is_finished=True)
                state = TrainState(self.steps, 1.0, self.metrics.seconds)
                self.checkpointer.save(setup.initial.emptied(state))

    def _begin(self) -> float:
        """Start the run or resume it. Return the seconds to set aside for the last stages."""
        setup, working = self.setup, self.folder.working
        if working != self.folder.path:
            logger.info(f"The old run in {setup.run} stays until the new one has an encoder.")
        if setup.request.checkpoint:
            self.folder.rewind(setup.initial.state.lines)
            began = time.monotonic()
            logger.info(f"Resuming after step {self.steps:,}, at {self.progress:.0%}.")
            untrained = EncoderState.read(working / UNTRAINED_FILE).build_like(setup.encoder)
            checks = read_records(working / CHECKS_FILE)
            self.monitor.resume(checks, untrained.to(setup.device), self.progress)
        else:
            self.folder.start(setup.initial.options)
            began = time.monotonic()
            setup.calibrator.calibrate()
            save_encoder(setup.encoder, working / UNTRAINED_FILE)
            self.monitor.check(0)
        self.metrics.start_clock()
        self.checkpointer.start_clock()
        # The last calibration, save and check take as long as the first ones.
        return time.monotonic() - began + setup.calibrator.closing_seconds()

    def _take_steps(self, seconds_spent: float, closing_seconds: float) -> int:
        """Step, then checkpoint. Return the signal that stopped the run, or 0 if none did."""
        setup = self.setup
        distributed, config, timetable = setup.distributed, setup.config, setup.timetable
        remaining = config.budget.progress(
            setup.loader.steps_per_epoch,
            timetable.start_steps(seconds_spent, closing_seconds, self.progress),
            self.steps,
            self.progress,
            timetable.image_seconds * config.views * config.batch_size / distributed.world_size,
        )
        with StopRequest() as stop:
            while True:
                # The main process's clock sets the progress, and a signal to any process stops all.
                progress, is_asked_to_stop = distributed.all_reduce_max(
                    next(remaining, _DONE) if distributed.is_main else 0, stop.number
                )
                if is_asked_to_stop or progress == _DONE:
                    break
                terms = self.stepper.train_step(self.steps, progress)
                self.steps, self.progress = self.steps + 1, progress
                if distributed.is_main:
                    self._record_step(terms)
            if distributed.is_main:
                self._save_checkpoint(is_done=progress == _DONE)
                self.metrics.bar.stop()
        return int(distributed.all_reduce_max(stop.number)[0])

    def _record_step(self, terms: Terms) -> None:
        self.unlogged.append(terms)
        if self.metrics.is_due(self.steps):
            self._log_steps()
        self.monitor.after_step(self.steps, self.progress)
        self.checkpointer.after_step(self._snapshot, self.unlogged.last_was_finite)

    def _log_steps(self) -> None:
        rate = self.stepper.schedule.rate(self.setup.config.learning_rate, self.progress)
        self.metrics.log_steps(self.steps, self.progress, rate, self.unlogged.take())

    def _snapshot(self) -> Checkpoint:
        seconds, lines = self.metrics.seconds, self.metrics.line_counts()
        return replace(
            self.setup.initial,
            state=TrainState(self.steps, self.progress, seconds, self.unlogged.read(), lines),
            encoder=EncoderState.of(self.setup.encoder),
            optimizers=self.stepper.update.optimizers.state_dict(),
            method=cpu_copies(self.stepper.method.own_state()),
            targets=self.stepper.targets,
        )

    def _save_checkpoint(self, is_done: bool) -> None:
        """Save after the last step. If the budget `is_done`, a resumed run takes no more steps."""
        if self.unlogged.last_was_finite():
            checkpoint = self._snapshot()
            if is_done:
                checkpoint = replace(checkpoint, state=replace(checkpoint.state, progress=1.0))
            self.setup.calibrator.require_finite_outputs(self.steps)
            self.checkpointer.save(checkpoint)

    def _finish(self) -> None:
        self._log_steps()
        if self.steps and not self.metrics.line_counts()[METRICS_FILE]:
            raise DivergedError(f"none of its {self.steps} steps was finite.")
        recalibrate(self.setup, self.folder, self.steps)
        self.monitor.check(self.steps)  # Before levelling, which would hide a collapse.
        self.metrics.close()  # The logs may be about to move.
        level_and_store(self.setup, self.folder, self.steps, self.stepper.targets)

    def _interrupt(self, stop_signal: int) -> NoReturn:
        can_resume = self.checkpointer.has_saved and self.setup.run
        kept = "Pass --resume to go on" if can_resume else "Nothing was saved"
        logger.warning(f"Stopped after step {self.steps:,}. {kept}.")
        # SIGTERM comes from a scheduler, which will not wait for more than the checkpoint.
        if stop_signal == signal.SIGINT and can_resume and self.setup.distributed.is_main:
            self.setup.timetable.hurry()
            self._finish()
            logger.info(f"Saved the encoder as it stands, in {self.setup.run}.")
            report(self.setup.run, self.monitor, is_finished=False)
        exit_by_signal(stop_signal)
