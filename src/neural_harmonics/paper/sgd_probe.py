"""The paper's linear probe: SGD on a frozen encoder, with fresh crops and flips in every epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.probes import top_accuracies
from neural_harmonics.features.runtime import Layer
from neural_harmonics.hardware import fork_rng, has_bfloat16, tuned_for_throughput
from neural_harmonics.logs import progress_bar
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.paper.labelled_images import LabelledImages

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
        """Fit the heads, and return their test `top1` and, with over five classes, `top5`."""
        device = self.encoder.device
        with fork_rng(device), tuned_for_throughput(device):
            heads, parts = self.fit(images), []
            for pixels, _ in images.batches(images.task.test, _BATCH):
                unit = self.encoder.to_unit(torch.from_numpy(images.centres(pixels)))
                with torch.no_grad():
                    parts.append(self._logits(heads, unit).cpu())
        labels = images.task.labels[images.task.test]
        by_layer = zip(self.layers, torch.cat(parts, 1).numpy(), strict=True)
        return {layer: top_accuracies(logits, labels) for layer, logits in by_layer}

    def fit(self, images: LabelledImages) -> nn.ModuleList:
        encoder, rows, device = self.encoder.eval(), images.task.train, self.encoder.device
        widths = {"backbone": encoder.num_features, "projector": encoder.num_outputs}
        heads = nn.ModuleList(
            nn.Linear(widths[layer], len(images.task.target.names), device=device)
            for layer in self.layers
        )
        for parameter in heads.parameters():
            nn.init.zeros_(parameter)
        optimizer = torch.optim.SGD(heads.parameters(), momentum=_MOMENTUM)
        batch_size, make_views = min(_BATCH, len(rows)), ViewMaker(_VIEWS, device)
        with progress_bar() as bar:
            for epoch in bar.track(range(self.epochs), description="Linear probe"):
                optimizer.param_groups[0]["lr"] = probe_rate(epoch, self.epochs, batch_size)
                rng = np.random.default_rng([self.seed, _VIEW_STREAM, epoch])
                order = rng.permutation(rows)[: len(rows) // batch_size * batch_size]
                for pixels, labels in images.batches(order, batch_size):
                    unit = encoder.to_unit(torch.from_numpy(pixels))
                    views = make_views(unit, 1, encoder.preprocessing.size, rng)[0]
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
            features = self.encoder(images)
            outputs = [self.encoder.project(features, layer) for layer in self.layers]
        return torch.stack([head(x.float()) for head, x in zip(heads, outputs, strict=True)])
