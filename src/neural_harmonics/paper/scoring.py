"""A trained encoder's accuracy and coherence, at the backbone and at the projector."""

from collections.abc import Sequence

import numpy as np
import torch

from neural_harmonics import metrics
from neural_harmonics.array_types import Floats
from neural_harmonics.classify.layer import scaling
from neural_harmonics.classify.linear import fit_linear, predict
from neural_harmonics.classify.probes import top_accuracies
from neural_harmonics.classify.splits import Rows
from neural_harmonics.features.runtime import Layer
from neural_harmonics.metrics.cloud import Cloud
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.paper.labelled_images import LabelledImages
from neural_harmonics.paper.sgd_probe import SgdProbe

MOST_LABELS_WHEN_SMALL = 10_000


def score(
    encoder: Encoder, images: LabelledImages, layers: Sequence[Layer], sgd_epochs: int | None
) -> dict[Layer, dict[str, float]]:
    """With `sgd_epochs` the probe is the paper's, and without, a quick logistic regression."""
    task, rows = images.task, images.task.train
    if sgd_epochs is None:
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:MOST_LABELS_WHEN_SMALL])
    seen = _features(encoder, images, rows)
    if sgd_epochs is None:
        unseen = _features(encoder, images, task.test)
        found = {layer: _regress(seen[layer], unseen[layer], rows, images) for layer in layers}
    else:
        found = SgdProbe(encoder, layers, sgd_epochs).score(images)
    clouds = {layer: Cloud(seen[layer]) for layer in layers}
    return {
        layer: {
            **found[layer],
            "coherence": metrics.coherence(cloud),
            "effective_rank": metrics.effective_rank(cloud),
            "rows": len(rows),
        }
        for layer, cloud in clouds.items()
    }


@torch.no_grad()
def _features(encoder: Encoder, images: LabelledImages, rows: Rows) -> dict[Layer, Floats]:
    features = images.features(encoder, rows)
    outputs = encoder.eval().project(torch.from_numpy(features).to(encoder.device), "projector")
    return {"backbone": features, "projector": outputs.cpu().numpy()}


def _regress(seen: Floats, unseen: Floats, rows: Rows, images: LabelledImages) -> dict[str, float]:
    task, (mean, std) = images.task, scaling(seen)
    weights = fit_linear(
        (seen - mean) / std, task.labels[rows], len(task.target.names), 0, task.groups[rows]
    )
    return top_accuracies(predict(weights, (unseen - mean) / std), task.labels[task.test])
