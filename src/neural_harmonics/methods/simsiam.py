"""SimSiam, which trains a predictor beside the encoder."""

from torch import Tensor

from neural_harmonics import losses
from neural_harmonics.methods.base import Method, Outputs, project
from neural_harmonics.models.encoder import Encoder, build_projector

# A very narrow hidden layer would leave the predictions no direction to choose.
_BOTTLENECK, _LEAST_HIDDEN = 4, 32


class SimSiam(Method):
    name = "simsiam"
    loss_function = losses.simsiam
    supports_cuda_graph = True

    def setup(self, encoder: Encoder) -> None:
        super().setup(encoder)
        width = encoder.num_outputs
        self.predictor = build_projector(width, [max(width // _BOTTLENECK, _LEAST_HIDDEN), width])

    def forward(self, views: list[Tensor]) -> Outputs:
        outputs = project(self.encoder, views)
        predictions = self.predictor(outputs.flatten(0, 1)).unflatten(0, outputs.shape[:2])
        return {"views": outputs, "predictions": predictions}
