"""Distillation: a method's own loss, plus agreement with the features of a frozen teacher."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.losses.terms import Terms
from neural_harmonics.methods.base import Method, Outputs
from neural_harmonics.models.encoder import Encoder


def require_plain_forward(method: Method) -> None:
    """Refuse a method with its own forward pass, which `distilling` would have to replace."""
    own = type(method)
    if own.forward is not Method.forward or own.view_sizes is not Method.view_sizes:
        raise HarmonicsError(
            f"The method {method.name} runs the network in a way of its own, so it cannot have a "
            "--teacher. Choose one that needs only the projector's outputs, such as rqmin."
        )


def distilling(method: Method, width: int, weight: float) -> Method:
    """Return a copy of `method` that takes targets (B, width) after its views.

    Each target has length 1, or is zero if the teacher has not seen its image. The cosine with it
    is largest when a view is as similar to every other image as the teacher finds its image to be.
    When the teacher has seen few images, that works better than a KL divergence of similarities.
    """
    base: Any = type(method)

    class Distilling(base):
        def setup(self, encoder: Encoder) -> None:
            super().setup(encoder)
            self.to_teacher = nn.Linear(encoder.num_features, width)

        def forward(self, inputs: list[Tensor]) -> Outputs:
            views, targets = inputs
            features, shape = self.encoder(views.flatten(0, 1)), views.shape[:2]
            predictions = self.to_teacher(features).unflatten(0, shape).float()
            return {
                "views": self.encoder.projector(features).unflatten(0, shape),
                "cosines": (functional.normalize(predictions, dim=2) * targets).sum(2),
                "is_taught": targets.any(1)[None].float(),
            }

        def loss(self, outputs: Outputs) -> Terms:
            terms, is_taught = super().loss({"views": outputs["views"]}), outputs["is_taught"][0]
            error = (is_taught - outputs["cosines"].mean(0)).sum() / is_taught.sum().clamp_min(1)
            return terms | {"loss": terms["loss"] + weight * error, "distillation": weight * error}

    return method.recast(Distilling)
