"""Labels that look wrong: those that the other labels would not have predicted."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from neural_harmonics.array_types import Features, Matrix
from neural_harmonics.evaluation.linear import LogisticSolver, predict, scaling
from neural_harmonics.evaluation.splits import Labels

# For each row, on standardised features.
_RIDGE_PENALTY = 0.3
_CALIBRATION_PENALTY, _PENALTY_RANGE = 0.015, (1, 30)


class Doubts(NamedTuple):
    """For each label, one minus its probability, and the likeliest class."""

    scores: Matrix
    likeliest: Labels


def doubt_labels(features: Features, labels: Labels) -> Doubts:
    """Ridge regression leaves each label out in closed form, where folds would take many fits.

    Its outputs are no probabilities, and a class that lies between others is masked. A small
    logistic regression on them mends both.
    """
    (count, width), classes = features.shape, int(labels.max()) + 1
    mean, std = scaling(features)
    points, targets = (features - mean) / std, np.eye(classes, dtype=np.float32)[labels]
    gram = points.T @ points
    gram[np.diag_indices(width)] += _RIDGE_PENALTY * count + width
    factor = linalg.cholesky(gram, lower=True)
    whitened = linalg.solve_triangular(factor, points.T, lower=True, check_finite=False).T
    leverages = np.einsum("ij,ij->i", whitened, whitened)[:, None] + 1 / count
    fitted = whitened @ (whitened.T @ targets) + targets.mean(0)
    left_out = (fitted - leverages * targets) / (1 - leverages)
    left_out -= left_out.mean(0)
    left_out /= left_out.std() + 1e-12
    penalty = float(np.clip(_CALIBRATION_PENALTY * count, *_PENALTY_RANGE))
    logs = predict(LogisticSolver(left_out, classes).fit(left_out, labels, penalty), left_out)
    return Doubts(-np.expm1(logs[np.arange(count), labels].astype(np.float64)), logs.argmax(1))
