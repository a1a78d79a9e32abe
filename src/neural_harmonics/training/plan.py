"""Every setting of a run, with nothing left to choose."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch

from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.augment.views import Transform
from neural_harmonics.data.formats.common import Reading
from neural_harmonics.data.resizing import Fit
from neural_harmonics.models.backbones import is_well_known
from neural_harmonics.options import CUSTOM
from neural_harmonics.team import Team
from neural_harmonics.training.budget import Budget
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.method import Method
from neural_harmonics.training.schedule import Schedule

_HEAD_ONLY_SHARE = 0.1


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
    optimizer: Literal["muon", "adamw", "lars"]
    schedule: Schedule
    loss_scale: float
    learning_rate: float
    weight_decay: float
    batch_norm: Literal["live", "frozen"]
    precision: Literal["bfloat16", "float32"]
    compile: bool
    reading: Reading
    init: str | None
    stream: bool
    checkpoint_minutes: float
    tensorboard: bool
    team: Team

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    @property
    def is_frozen(self) -> bool:
        return self.batch_norm == "frozen"

    @property
    def is_replayed(self) -> bool:
        """A CUDA graph repeats kernels and no Python, so it must hold only code that we know."""
        return (
            self.device.type == "cuda"
            and self.team.size == 1
            and is_well_known(self.backbone)
            and self.method.name not in (CUSTOM, "wmse")  # Not every Cholesky can be recorded.
            and self.optimizer != "lars"  # timm's reads its rate on the host.
        )

    def rate(self, peak: float, progress: float, is_backbone: bool = True) -> float:
        """A pretrained backbone waits, since a random projector's gradients would ruin it."""
        wait = _HEAD_ONLY_SHARE if self.init and is_backbone else 0.0
        return self.schedule.rate(peak, (progress - wait) / (1 - wait)) if progress > wait else 0.0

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
            "schedule": self.schedule.kind,
            "device": str(self.device) if self.team.size == 1 else self.device.type,
        }
        del values["budget"], values["augmentation"], values["reading"], values["team"]
        return TrainOptions(**values)
