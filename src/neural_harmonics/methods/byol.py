"""BYOL (Grill et al., NeurIPS 2020): each view predicts a momentum teacher's output for another."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from neural_harmonics.losses.terms import Terms, mean_over_partners, summed
from neural_harmonics.methods.base import Outputs, project
from neural_harmonics.methods.momentum import MomentumMethod
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.models.encoder import Encoder, build_projector

_LEAST_HIDDEN = 32


@summed
def byol(views: Tensor, targets: Tensor, *, standardise: bool = True) -> Terms:
    """The squared distance on the sphere, from predictions (a, B, d) to the teacher's outputs."""
    if standardise:  # Otherwise their mean is most of what a short run learns to predict.
        rows = functional.batch_norm(targets.flatten(0, 1), None, None, training=True)
        targets = rows.view_as(targets)
    predictions, targets = (functional.normalize(z, dim=-1) for z in (views, targets))
    return {"attraction": 2 - 2 * mean_over_partners(predictions, targets)}


class BYOL(MomentumMethod):
    name = "byol"
    loss_function = byol
    recipes = {"paper": {"loss": {"momentum": 0.99, "standardise": False}}}

    def __init__(self, *, momentum: float = 0.9, **loss_settings: Any) -> None:
        super().__init__(momentum=momentum, **loss_settings)

    def default_projector(self, backbone: BackboneTraits, batch_size: int) -> tuple[int, ...]:
        """BYOL's projector has two layers, as in its paper."""
        return super().default_projector(backbone, batch_size)[1:]

    def setup(self, encoder: Encoder) -> None:
        super().setup(encoder)
        width = encoder.num_outputs
        self.predictor = build_projector(width, [max(2 * width, _LEAST_HIDDEN), width])

    def forward(self, views: list[Tensor]) -> Outputs:
        outputs = project(self.encoder, views)
        predictions = self.predictor(outputs.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        return {"views": predictions, "targets": project(self.teacher, views)}
