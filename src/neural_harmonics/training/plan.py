"""Every setting of a run, with nothing left to choose."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch

from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.augment.views import Transform
from neural_harmonics.data.formats.common import Reading
from neural_harmonics.data.resizing import Fit
from neural_harmonics.options import CUSTOM
from neural_harmonics.training.budget import Budget
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.method import Method


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The fields mean what those of `TrainOptions` do."""

    method: Method
    backbone: str
    budget: Budget
    batch_size: int
    image_size: int
    augmentation: Augmentation | Transform
    seed: int
    device: torch.device
    views: int
    projector: tuple[int, ...]
    fit: Fit
    early_scale: float
    optimizer: Literal["muon", "adamw"]
    learning_rate: float
    weight_decay: float
    precision: Literal["bfloat16", "float32"]
    compile: bool
    reading: Reading

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bfloat16")

    def as_options(self) -> TrainOptions:
        """Options that give this plan again, even after the defaults and presets change."""
        values: dict[str, Any] = {
            **vars(self),
            **vars(self.reading),
            self.budget.unit: self.budget.amount,
            "method": self.method.name,
            "loss": self.method.settings,
            "augment": CUSTOM if callable(self.augmentation) else asdict(self.augmentation),
            "device": str(self.device),
        }
        del values["budget"], values["augmentation"], values["reading"]
        return TrainOptions(**values)
