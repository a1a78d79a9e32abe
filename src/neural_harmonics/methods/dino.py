"""DINO (Caron et al., ICCV 2021): views agree with a momentum teacher on a choice of prototypes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.errors import require
from neural_harmonics.losses.terms import Terms, mean_over_partners, summed
from neural_harmonics.methods.base import Outputs, project
from neural_harmonics.methods.momentum import MomentumMethod
from neural_harmonics.models.encoder import Encoder

_CENTRE_MOMENTUM = 0.9
_MOST_PROTOTYPES, _MOST_LOCAL_VIEWS = 65_536, 64
# A local view's side, as a share of a whole view's.
_LOCAL_SCALE = 0.5


@summed
def dino(
    views: Tensor, targets: Tensor, *, temperature: float = 0.1, teacher_temperature: float = 0.04
) -> Terms:
    """Cross-entropy from logits (a, B, K) to the teacher's centred ones, for the first views."""
    temperatures = temperature, teacher_temperature
    require(min(temperatures) > 0, "DINO's temperatures", temperatures, "above 0")
    guesses, choices = views / temperature, targets / teacher_temperature
    return {"cross_entropy": -mean_over_partners(guesses.log_softmax(-1), choices.softmax(-1))}


class DINO(MomentumMethod):
    """Only the student sees the local views. Each is the middle of one more random view."""

    name = "dino"
    loss_function = dino
    # The paper's comparisons give every method the same views.
    recipes = {scale: {"loss": {"local_views": 0}} for scale in ("paper", "small")}

    centre: Tensor
    teacher_prototypes: Tensor

    def __init__(
        self,
        *,
        momentum: float = 0.99,
        prototypes: int = 1024,
        local_views: int = 2,
        **loss_settings: Any,
    ) -> None:
        super().__init__(momentum=momentum, **loss_settings)
        for name, count, low, high in [
            ("prototypes", prototypes, 2, _MOST_PROTOTYPES),
            ("local_views", local_views, 0, _MOST_LOCAL_VIEWS),
        ]:
            require(low <= count <= high, name, count, f"from {low} to {high:,}")
        self._count, self._local_views = prototypes, local_views
        self.smallest_scale = _LOCAL_SCALE if local_views else 1.0

    def setup(self, encoder: Encoder) -> None:
        super().setup(encoder)
        self.prototypes = nn.Parameter(
            functional.normalize(torch.randn(self._count, encoder.num_outputs))
        )
        self.register_buffer("teacher_prototypes", self.prototypes.detach().clone())
        self.register_buffer("centre", torch.zeros(self._count))

    def view_sizes(self, views: int, size: int) -> list[tuple[int, int]]:
        return [(count, size) for count in (views, self._local_views) if count]

    def forward(self, views: list[Tensor]) -> Outputs:
        whole, *others = views
        outputs = project(self.encoder, [whole, *map(self._local, others)])
        return {
            "views": _cosines(outputs, self.prototypes),
            "targets": _cosines(project(self.teacher, [whole]), self.teacher_prototypes),
        }

    def loss(self, outputs: Outputs) -> Terms:
        terms = super().loss({**outputs, "targets": outputs["targets"] - self.centre})
        self.centre.lerp_(outputs["targets"].mean((0, 1)), 1 - _CENTRE_MOMENTUM)
        return terms

    def momentum_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        yield from super().momentum_pairs()
        yield self.teacher_prototypes, self.prototypes

    def _local(self, views: Tensor) -> Tensor:
        margin = int(views.shape[-1] * (1 - _LOCAL_SCALE) / 2)
        middles = functional.pad(views, [-margin] * 4)
        if self.encoder.backbone_config.traits.fixed_size:
            return self.encoder.resize(middles.flatten(0, 1)).view_as(views)
        return middles


def _cosines(outputs: Tensor, prototypes: Tensor) -> Tensor:
    return functional.normalize(outputs, dim=-1) @ functional.normalize(prototypes).T
