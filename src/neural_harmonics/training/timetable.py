"""Sharing a budget in minutes among a run's stages, by the measured speed of the machine."""

import math
import time

from neural_harmonics.hardware import Speed
from neural_harmonics.logs import logger

# A network runs at about this share of the speed of a plain matrix product.
_EFFICIENCY = 0.6
# The report, the last saves and Python's exit, where `Speed.slowness` is 1.
_REPORT_SECONDS = 2.0
# However slow the other stages, the steps get this share of the budget.
_LEAST_TRAINING_SHARE = 0.25


class Timetable:
    """Divides a timed run's budget. In any other run, the machine's speed changes no result.

    Attributes:
        seconds: The whole budget.
        image_seconds: About how long the network takes to embed one image.
        slowness: As in `Speed`.
    """

    def __init__(self, minutes: float | None, speed: Speed, forward_flops: int) -> None:
        self.seconds = 60 * minutes if minutes else math.inf
        self.image_seconds = max(forward_flops, 1) / (_EFFICIENCY * speed.flops)
        self.slowness, self._report_at = speed.slowness, math.inf

    def images(self, share: float) -> float:
        """Return how many images can be embedded in a share of the budget."""
        return share * self.seconds / self.image_seconds

    def start_steps(self, spent: float, closing: float, done: float) -> float:
        """Return the seconds for the remaining steps, of which the share `done` are behind.

        `spent` is the time gone already, and `closing` is for the stages between steps and report.
        """
        if self.seconds == math.inf:
            return math.inf
        others = spent + closing + _REPORT_SECONDS * self.slowness
        training = max(self.seconds - others, _LEAST_TRAINING_SHARE * self.seconds)
        if not done and (late := others + training - self.seconds) >= 1:
            logger.warning(
                f"The run will end about {late:,.0f} s late. Preparing took {spent:,.0f} s and "
                f"finishing will take {others - spent:,.0f} s, and the steps still get "
                f"{training:,.0f} s. Give it more --minutes."
            )
        self._report_at = time.monotonic() + (1 - done) * training + closing
        return (1 - done) * training

    def hurry(self) -> None:
        """Leave no time for the last stages, so that a stopped run does not fill its budget."""
        self._report_at = time.monotonic()

    def seconds_to_report(self) -> float:
        return self._report_at - time.monotonic()
