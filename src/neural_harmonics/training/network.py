"""What a step trains: the encoder, and a predictor if the loss asks for one."""

import torch
from torch import Tensor, nn

from neural_harmonics.hardware import seed_torch
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.projector import build_projector
from neural_harmonics.training.plan import Plan

# A very narrow hidden layer would leave the predictions no direction to choose.
_PREDICTOR_BOTTLENECK, _LEAST_HIDDEN = 4, 32


class Network(nn.Module):
    def __init__(self, encoder: Encoder, plan: Plan) -> None:
        super().__init__()
        self.encoder, width = encoder, encoder._widths[-1]
        seed_torch(plan.seed + 1, plan.device)
        hidden = max(width // _PREDICTOR_BOTTLENECK, _LEAST_HIDDEN)
        widths = [hidden, width] if plan.method.predicts else []
        self.predictor = build_projector(width, widths).to(plan.device)
        self.train()
        for module in encoder.backbone.modules() if plan.is_frozen else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()

    def forward(self, images: Tensor) -> Tensor:
        """The projector's outputs (N, 1, d), or those and the predictor's (N, 2, d)."""
        outputs = self.encoder(images, "projector")
        if not self.predictor:
            return outputs[:, None]
        return torch.stack([outputs, self.predictor(outputs)], 1)
