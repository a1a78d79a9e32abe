"""Train with your own method: RQMin, and a head that must redraw each view from its features."""

import tempfile

from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

import neural_harmonics as nh


class Redrawing(nh.methods.Method):
    def __init__(self, *, weight: float = 1.0):
        super().__init__()
        self.weight = weight

    def setup(self, encoder):
        super().setup(encoder)
        self.decoder = nn.Linear(encoder.num_features, 8 * 8)

    def forward(self, views):
        (pixels,) = views  # (a, B, C, H, W)
        features = self.encoder(pixels.flatten(0, 1))
        return {
            "outputs": self.encoder.projector(features).unflatten(0, pixels.shape[:2]),
            "drawings": self.decoder(features).view_as(pixels),
            "pixels": pixels,
        }

    def loss(self, outputs):
        error = functional.mse_loss(outputs["drawings"], outputs["pixels"])
        return {"rqmin": nh.losses.rqmin(outputs["outputs"]), "redrawing": self.weight * error}


network = nn.Sequential(nn.Flatten(), nn.Linear(8 * 8, 128), nn.ReLU())
images = load_digits().images

with tempfile.TemporaryDirectory() as run:
    encoder = nh.train(
        images,
        run,
        method=Redrawing,
        loss={"weight": 5},
        backbone=network,
        augment="digits",
        image_size=8,
        projector=[32],
        steps=100,
    )
    print(encoder.embed(images[:3]).shape)
