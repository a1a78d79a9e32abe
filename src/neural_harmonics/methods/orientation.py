"""A method's own loss, plus telling which way up a view is (Gidaris et al., 2018).

Views of one image can be matched by their textures. Telling up from down needs the objects' shapes.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.losses.terms import Terms
from neural_harmonics.methods.base import Method, Outputs
from neural_harmonics.models.encoder import Encoder

# Upright, upside down and on its side. Mirroring makes the two sides alike.
WAYS = 3
# A smaller crop often shows too little to tell.
SMALLEST_CROP = 0.4
_HIDDEN_WIDTH = 256


def turn(images: Tensor, ways: Tensor) -> Tensor:
    """Put each of the images (B, C, n, n) one of the `WAYS` up."""
    ways = ways[:, None, None, None]
    return torch.where(ways == 0, images, torch.where(ways == 1, images.flip(2), images.mT))


def orienting(method: Method, weight: float) -> Method:
    """Return a copy of `method` that takes upright images and their ways after its own inputs."""
    base: Any = type(method)

    class Orienting(base):
        def setup(self, encoder: Encoder) -> None:
            super().setup(encoder)
            self.to_way = nn.Sequential(
                nn.Linear(encoder.num_features, _HIDDEN_WIDTH, bias=False),
                nn.BatchNorm1d(_HIDDEN_WIDTH),
                nn.ReLU(),
                nn.Linear(_HIDDEN_WIDTH, WAYS),
            )

        def forward(self, inputs: list[Tensor]) -> Outputs:
            *own, images, ways = inputs
            logits = self.to_way(self.encoder(turn(images, ways))).float()
            surprise = functional.cross_entropy(logits, ways, reduction="none")
            return {**super().forward(own), "orientation": surprise[None]}

        def loss(self, outputs: Outputs) -> Terms:
            terms = super().loss({k: v for k, v in outputs.items() if k != "orientation"})
            error = weight * outputs["orientation"].mean()
            return terms | {"loss": terms["loss"] + error, "orientation": error}

    return method.recast(Orienting)
