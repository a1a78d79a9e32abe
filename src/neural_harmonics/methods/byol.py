"""BYOL (Grill et al., NeurIPS 2020): each view predicts a momentum teacher's output for another."""

from torch import Tensor
from torch.nn import functional

from neural_harmonics.losses.terms import Terms, mean_over_partners, summed
from neural_harmonics.methods.base import Outputs, project
from neural_harmonics.methods.momentum import MomentumMethod
from neural_harmonics.models.encoder import Encoder, build_projector

_LEAST_HIDDEN = 32


@summed
def byol(views: Tensor, targets: Tensor) -> Terms:
    """The squared distance on the sphere, from predictions (a, B, d) to the teacher's outputs."""
    predictions, targets = (functional.normalize(z, dim=-1) for z in (views, targets))
    return {"attraction": 2 - 2 * mean_over_partners(predictions, targets)}


class BYOL(MomentumMethod):
    name = "byol"
    loss_function = byol

    def setup(self, encoder: Encoder) -> None:
        super().setup(encoder)
        width = encoder.num_outputs
        self.predictor = build_projector(width, [max(2 * width, _LEAST_HIDDEN), width])

    def forward(self, views: list[Tensor]) -> Outputs:
        outputs = project(self.encoder, views)
        predictions = self.predictor(outputs.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        return {"views": predictions, "targets": project(self.teacher, views)}
