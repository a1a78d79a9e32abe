"""A run, from the untrained network to the saved encoder."""

import time

from neural_harmonics.console import say
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import ENCODER_FILE, UNTRAINED_FILE, save
from neural_harmonics.training.calibration import fit_batch_norm, fit_whitening
from neural_harmonics.training.feed import Feed
from neural_harmonics.training.journal import Journal
from neural_harmonics.training.plan import Plan
from neural_harmonics.training.run_folder import METRICS_FILE
from neural_harmonics.training.step import Stepper


def run_training(encoder: Encoder, feed: Feed, plan: Plan, started: float) -> None:
    """Train `encoder` and save it. `started` is when the budget's clock began."""

    def calibrate_and_save(name: str) -> None:
        fit_batch_norm(encoder, feed)
        save(encoder, name)

    fit_whitening(encoder, feed)
    before_saving = time.monotonic()
    calibrate_and_save(UNTRAINED_FILE)
    # The last save takes as long as this first one, so a timed run sets that time aside.
    saving = time.monotonic() - before_saving

    take_step = Stepper(encoder.train(), feed, plan)
    schedule = plan.budget.progress(feed.steps_per_epoch, time.monotonic() - started + saving)
    journal = Journal(encoder.run / METRICS_FILE, plan, feed.steps_per_epoch)
    try:
        with journal:
            for step, progress in enumerate(schedule):
                journal.note(progress, take_step(step, progress))
    except KeyboardInterrupt:
        journal.record()
        calibrate_and_save(ENCODER_FILE)
        say(f"Saved the encoder as it stood after {journal.steps:,} steps, in {encoder.run}.")
        raise
    journal.record()
    calibrate_and_save(ENCODER_FILE)
    say(
        f"Trained for {journal.steps:,} steps ({journal.steps / feed.steps_per_epoch:,.1f} epochs) "
        f"in {time.monotonic() - started:,.0f} s."
    )
