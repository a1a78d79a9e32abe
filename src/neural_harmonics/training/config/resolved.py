"""Every setting of a run, with nothing left to choose."""

from dataclasses import dataclass
from typing import Literal

import torch

from neural_harmonics.data.resizing import Fit
from neural_harmonics.training.config.options import BUDGETS, TrainOptions
from neural_harmonics.training.schedule import Budget


@dataclass(frozen=True, kw_only=True)
class ResolvedConfig(TrainOptions):
    """What config.yaml holds. It gives the same run again, even after the defaults change.

    The fields below are the options that may be left unset, and now cannot be None.
    """

    backbone: str
    batch_size: int
    image_size: int
    fit: Fit
    views: int
    projector: tuple[int, ...]
    early_scale: float
    optimizer: Literal["muon", "adamw", "lars"]
    learning_rate: float
    weight_decay: float
    norm_rate: float
    projector_optimizer: Literal["muon", "adamw"]
    orientation: float
    batch_norm: Literal["live", "frozen"]
    last_blocks: int | Literal["all"]
    precision: Literal["bfloat16", "float32"]
    compile: bool

    @property
    def budget(self) -> Budget:
        (unit,) = (name for name in BUDGETS if getattr(self, name) is not None)
        return Budget(unit, getattr(self, unit))

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def autocast(self) -> torch.autocast:
        kind = torch.device(self.device).type
        return torch.autocast(kind, torch.bfloat16, enabled=self.precision == "bfloat16")
