"""The learning rate, as a run's progress goes from 0 to 1."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from neural_harmonics.training.budget import Budget

_WARM_UP = 0.03
_COSINE_WARM_UP_EPOCHS, _LONGEST_WARM_UP, _COSINE_FIRST_RATE = 10, 0.1, 3e-5


@dataclass(frozen=True)
class Schedule:
    """A linear rise over the share `warm_up`, then a fall to zero.

    Attributes:
        lag: Progress is that of a step's middle, and the paper reads its rate at the step's start.
    """

    kind: Literal["linear", "cosine"] = "linear"
    warm_up: float = _WARM_UP
    lag: float = 0.0

    @classmethod
    def choose(
        cls, kind: Literal["linear", "cosine"], budget: Budget, steps_per_epoch: int
    ) -> Self:
        if kind == "linear" or (steps := budget.steps(steps_per_epoch)) is None:
            return cls(kind)
        warm_up = min(_COSINE_WARM_UP_EPOCHS * steps_per_epoch / steps, _LONGEST_WARM_UP)
        return cls(kind, warm_up, 0.5 / steps)

    def rate(self, peak: float, progress: float) -> float:
        if self.kind == "linear":
            return peak * min(progress / self.warm_up, (1 - progress) / (1 - self.warm_up))
        done, first = max(0.0, progress - self.lag), min(peak, _COSINE_FIRST_RATE)
        if done < self.warm_up:
            return first + (peak - first) * done / self.warm_up
        return peak * (1 + math.cos(math.pi * (done - self.warm_up) / (1 - self.warm_up))) / 2
