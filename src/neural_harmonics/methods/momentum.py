"""What the methods with a momentum teacher share."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from neural_harmonics.errors import require
from neural_harmonics.methods.base import Method
from neural_harmonics.models.encoder import Encoder


class MomentumMethod(Method):
    """The teacher's weights are a moving average of the encoder's, and its BatchNorm is its own.

    The average's momentum rises from `momentum` to 1, along a cosine.
    """

    supports_cuda_graph = True
    # Nothing in their losses asks for many directions, so faster steps erase those not yet in use.
    muon_rate_share = 0.3

    def __init__(self, *, momentum: float, **loss_settings: Any) -> None:
        super().__init__(**loss_settings)
        require(0 <= momentum <= 1, "momentum", momentum, "from 0 to 1")
        self.momentum = momentum

    def setup(self, encoder: Encoder) -> None:
        super().setup(encoder)
        self.teacher = copy.deepcopy(encoder).requires_grad_(False)

    def momentum_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each of the teacher's weights, with the one that it follows."""
        return zip(self.teacher.parameters(), self.encoder.parameters(), strict=True)

    def after_step(self, progress: float) -> None:
        followers, leaders = zip(*self.momentum_pairs(), strict=True)
        share = (1 - self.momentum) * math.cos(math.pi * progress / 2) ** 2
        torch._foreach_lerp_(followers, leaders, share)
