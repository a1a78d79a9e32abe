"""A run, from the untrained network to the saved encoder."""

import time

from neural_harmonics.console import optional, say
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import save
from neural_harmonics.run_files import ENCODER_FILE, METRICS_FILE, UNTRAINED_FILE
from neural_harmonics.training.calibration import (
    first_batches,
    fit_batch_norm,
    fit_harmonics,
    fit_whitening,
)
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.journal import Journal
from neural_harmonics.training.monitor import Monitor
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.step import Stepper


def run_training(
    encoder: Encoder, feed: Feed, plan: Plan, monitor: Monitor, started: float
) -> None:
    """Train `encoder` and save it. `started` is when the budget's clock began."""
    fit_whitening(encoder, feed)
    before_saving = time.monotonic()
    fit_batch_norm(encoder, first_batches(encoder, feed))
    save(encoder, UNTRAINED_FILE)
    monitor.check(0)
    # The last save and check take as long as these first ones, so a timed run sets that aside.
    closing = time.monotonic() - before_saving

    take_step = Stepper(encoder.train(), feed, plan)
    schedule = plan.budget.progress(feed.steps_per_epoch, time.monotonic() - started + closing)
    journal = Journal(encoder.run / METRICS_FILE, plan, feed.steps_per_epoch)

    def finish() -> None:
        journal.record()
        fit_batch_norm(encoder, first_batches(encoder, feed))
        save(encoder, ENCODER_FILE)  # So that an interrupt in what follows loses no training.
        with optional("Ordering the harmonics"):
            fit_harmonics(encoder, feed, plan, journal.steps)
            save(encoder, ENCODER_FILE)
        monitor.check(journal.steps)

    try:
        with journal:
            for step, progress in enumerate(schedule):
                journal.note(progress, take_step(step, progress))
                monitor.note(journal.steps, progress)
    except KeyboardInterrupt:
        finish()
        say(f"Saved the encoder as it stood after {journal.steps:,} steps, in {encoder.run}.")
        raise
    finish()
    say(
        f"Trained for {journal.steps:,} steps ({journal.steps / feed.steps_per_epoch:,.1f} epochs) "
        f"in {time.monotonic() - started:,.0f} s."
    )
