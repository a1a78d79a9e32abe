"""What a check measures, from the network's outputs for the sample."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from neural_harmonics import metrics
from neural_harmonics.classify.splits import Labels, Rows
from neural_harmonics.metrics.cloud import Cloud
from neural_harmonics.metrics.pairs import neighbour_accuracy, partner_accuracy, same_class_auc
from neural_harmonics.runs.files import Record
from neural_harmonics.spectral.ritz import Harmonics

# Eigenvalues fall as training goes on, so the heat kernel's time follows them.
_DECAY_AT_MEDIAN = 10.0


class SampleOutputs(NamedTuple):
    """Each layer's outputs have shape (3, n, d), like the sample's images."""

    backbone: NDArray[np.float32]
    projector: NDArray[np.float32]


def measure(outputs: SampleOutputs, rows: Rows, classes: Labels) -> Record:
    """Measure both layers. `rows` are the labelled images, and `classes` are their labels."""
    return {
        "images": outputs.backbone.shape[1],
        "labelled": len(rows),
        **{name: _layer(values, rows, classes) for name, values in outputs._asdict().items()},
        "kernel_auc": _kernel_auc(outputs.projector, rows, classes) if len(rows) else None,
    }


def _layer(values: NDArray[Any], rows: Rows, classes: Labels) -> Record:
    cloud = Cloud(values[0])
    varies = len(cloud.centred.values) > 0
    return {
        "effective_rank": metrics.effective_rank(cloud, centre=True) if varies else 0.0,
        "nesum": metrics.nesum(cloud) if varies else 0.0,
        "coherence": metrics.coherence(cloud, centre=True) if varies else None,
        "partner_accuracy": partner_accuracy(*values[1:] - values[1:].mean((0, 1))),
        "knn_accuracy": neighbour_accuracy(values[0, rows], classes) if len(rows) else None,
    }


def _kernel_auc(outputs: NDArray[Any], rows: Rows, classes: Labels) -> float:
    """Score how well the learned kernel joins different images of one class."""
    # The eigenvalues are only weights here, so the small sample is not split to unbias them.
    harmonics = Harmonics.fit(outputs, outputs)
    t = _DECAY_AT_MEDIAN / np.median(np.append(harmonics.eigenvalues, 1).clip(1e-6))
    z = harmonics(outputs[0, rows]) * np.exp(-t * harmonics.eigenvalues / 2)
    return same_class_auc(z @ z.T, classes)
