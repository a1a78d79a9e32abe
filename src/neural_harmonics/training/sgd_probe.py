"""The paper's linear probe: SGD on a frozen encoder, with fresh crops and flips in every epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.augment.views import Viewer
from neural_harmonics.console import counting_bar
from neural_harmonics.evaluation.probes import top_accuracies
from neural_harmonics.hardware import has_bfloat16, own_random_state, tuned_for_repetition
from neural_harmonics.models.embedding import Layer
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.training.labelled import LabelledImages

EPOCHS = 100

_VIEWS = Augmentation(crop_area=0.08, horizontal_flip=0.5)
_BATCH, _RATE, _MOMENTUM = 256, 0.3, 0.9
# The rate falls tenfold at these shares of the epochs.
_FALLS = (0.6, 0.8)
_VIEW_STREAM = 4


def probe_rate(epoch: int, epochs: int, batch_size: int) -> float:
    return _RATE * batch_size / _BATCH * 0.1 ** sum(epoch >= share * epochs for share in _FALLS)


@dataclass(frozen=True)
class SgdProbe:
    """One linear head for each of `layers`. They share the encoder's forward pass."""

    encoder: Encoder
    layers: Sequence[Layer]
    epochs: int = EPOCHS
    seed: int = 0

    def score(self, images: LabelledImages) -> dict[Layer, dict[str, float]]:
        """`top1` and, with more than five classes, `top5`, on the test images."""
        device = self.encoder._device
        with own_random_state(device), tuned_for_repetition(device):
            heads, parts = self.fit(images), []
            for pixels, _ in images.batches(images.task.test, _BATCH):
                unit = images.centres(self.encoder._scaling.to_unit(pixels))
                with torch.no_grad():
                    parts.append(self._logits(heads, unit).cpu())
        labels = images.task.labels[images.task.test]
        by_layer = zip(self.layers, torch.cat(parts, 1).numpy(), strict=True)
        return {layer: top_accuracies(logits, labels) for layer, logits in by_layer}

    def fit(self, images: LabelledImages) -> nn.ModuleList:
        encoder, rows, device = self.encoder.eval(), images.task.train, self.encoder._device
        widths = {"backbone": encoder._widths[0], "projector": encoder._widths[-1]}
        heads = nn.ModuleList(
            nn.Linear(widths[layer], len(images.task.classes), device=device)
            for layer in self.layers
        )
        for parameter in heads.parameters():
            nn.init.zeros_(parameter)
        optimizer = torch.optim.SGD(heads.parameters(), momentum=_MOMENTUM)
        batch_size, viewer = min(_BATCH, len(rows)), Viewer(_VIEWS, device)
        with counting_bar() as bar:
            for epoch in bar.track(range(self.epochs), description="Linear probe"):
                optimizer.param_groups[0]["lr"] = probe_rate(epoch, self.epochs, batch_size)
                rng = np.random.default_rng([self.seed, _VIEW_STREAM, epoch])
                order = rng.permutation(rows)[: len(rows) // batch_size * batch_size]
                for pixels, labels in images.batches(order, batch_size):
                    unit = encoder._scaling.to_unit(pixels)
                    views = viewer(unit, 1, encoder._preprocessing.size, rng)[0]
                    targets = torch.from_numpy(labels).to(device)
                    losses = [
                        functional.cross_entropy(x, targets) for x in self._logits(heads, views)
                    ]
                    optimizer.zero_grad()
                    torch.stack(losses).sum().backward()
                    optimizer.step()
        return heads

    def _logits(self, heads: nn.ModuleList, images: Tensor) -> Tensor:
        device = images.device
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, has_bfloat16(device)):
            features = {"backbone": self.encoder(images)}
            if "projector" in self.layers:
                features["projector"] = self.encoder.projector(features["backbone"])
        pairs = zip(heads, self.layers, strict=True)
        return torch.stack([head(features[layer].float()) for head, layer in pairs])
