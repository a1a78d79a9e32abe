"""Labels that look wrong: those that the other labels would not have predicted."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.linear import LogisticSolver, predict, standardised
from neural_harmonics.classify.splits import Labels
from neural_harmonics.spectral.label_completion import inverse_temperature

# The kernel is exp(κ(cos − 1)), by Nyström's method on this many of the images.
_CONCENTRATION, _LANDMARKS = 1.5, 1024
_RIDGE_PENALTY, _CALIBRATION_PENALTY, _JITTER = 1.5, 30, 1e-3
# With this many labels, the two calibrations count alike.
_LABELS_FOR_EVEN_TRUST = 500


class Doubts(NamedTuple):
    """One minus the probability of each label, and the likeliest class of each image."""

    scores: Matrix
    likeliest: Labels


def doubt_labels(features: Floats, labels: Labels) -> Doubts:
    """Predict each label from all the others, and say how unlikely the given one is.

    Kernel ridge regression leaves each label out in closed form, where folds would take many fits.
    Its outputs are not probabilities. With few labels a temperature calibrates them. With more, a
    small logistic regression does better, since it learns which classes are alike.
    """
    count, classes = len(labels), int(labels.max()) + 1
    outputs = _left_out(_kernel_features(features), np.eye(classes, dtype=np.float32)[labels])
    tempered = log_softmax(inverse_temperature(outputs, labels) * outputs, axis=1)
    centred = outputs - outputs.mean(0)
    centred /= centred.std() + 1e-12
    weights = LogisticSolver(centred, classes).fit(centred, labels, _CALIBRATION_PENALTY)
    trust = count / (count + _LABELS_FOR_EVEN_TRUST)
    logs = trust * predict(weights, centred) + (1 - trust) * tempered
    return Doubts(-np.expm1(logs[np.arange(count), labels].astype(np.float64)), logs.argmax(1))


def _kernel_features(features: Floats) -> Floats:
    points = normalize(standardised(features))
    rows = np.random.default_rng(0).permutation(len(points))[:_LANDMARKS]
    kernel = np.exp(_CONCENTRATION * (points @ points[rows].T - 1))
    mapped = _whitened(kernel, kernel[rows], _JITTER)
    return mapped - mapped.mean(0)


def _left_out(points: Floats, targets: Floats) -> Floats:
    """Predict each row's targets by ridge regression on all the other rows."""
    whitened = _whitened(points, points.T @ points, _RIDGE_PENALTY)
    leverages = np.einsum("ij,ij->i", whitened, whitened)[:, None] + 1 / len(points)
    fitted = whitened @ (whitened.T @ targets) + targets.mean(0)
    return (fitted - leverages * targets) / (1 - leverages)


def _whitened(points: Floats, gram: Floats, ridge: float) -> Floats:
    factor = linalg.cholesky(gram + ridge * np.eye(len(gram)), lower=True).astype(np.float32)
    return linalg.solve_triangular(factor, points.T, lower=True, check_finite=False).T
