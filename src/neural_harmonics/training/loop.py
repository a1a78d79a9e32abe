"""The steps of a run, which every process takes together."""

import time
from itertools import count

from neural_harmonics.training.checkpoint import Checkpoint
from neural_harmonics.training.recorder import Recorder
from neural_harmonics.training.setup import Parts
from neural_harmonics.training.signals import StopRequest
from neural_harmonics.training.step import Stepper

_DONE = 2.0


def take_steps(parts: Parts, saved: Checkpoint, recorder: Recorder | None, started: float) -> int:
    """Go on from `saved`. Return the signal that stopped the run, or 0 if its budget ended.

    Only the leader has a recorder. `started` is when the budget's clock began.
    """
    encoder, feed, plan = parts.encoder, parts.feed, parts.plan
    closing = plan.team.lead(lambda: recorder.begin() if recorder else 0.0)
    take_step = Stepper(encoder, feed, plan)
    take_step.restore(saved.optimizers, saved.predictor)
    spent, done = time.monotonic() - started + closing, saved.position
    schedule = plan.budget.progress(feed.steps_per_epoch, spent, done.steps, done.progress)

    with StopRequest() as stop:
        for step in count(done.steps):
            # The leader's clock sets the schedule, and a signal to any process stops them all.
            progress, signal = plan.team.greatest(
                next(schedule, _DONE) if recorder else 0, stop.number
            )
            if signal or progress == _DONE:
                break
            terms = take_step(step, progress)
            if recorder:
                recorder.note(progress, terms, take_step)
        if recorder:
            recorder.pause(take_step, is_done=progress == _DONE)
    return int(plan.team.greatest(stop.number)[0])
