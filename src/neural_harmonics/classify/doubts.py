"""Labels that look wrong: those that the other labels would not have predicted."""

from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import log_softmax
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Mask, Matrix
from neural_harmonics.classify.layer import standardised
from neural_harmonics.classify.linear import LogisticSolver, predict
from neural_harmonics.classify.splits import Labels
from neural_harmonics.spectral.label_completion import inverse_temperature

# The kernel is exp(κ(cos − 1)), by Nyström's method on this many of the images.
_CONCENTRATION, _LANDMARKS = 1.5, 1024
_RIDGE_PENALTY, _CALIBRATION_PENALTY, _JITTER = 1.5, 30, 1e-3
# With this many labels, the two calibrations count alike.
_LABELS_FOR_EVEN_TRUST = 500
_UNLIKELY, _NEAR_CHANCE, _HIGHEST_BAR = 0.2, 1.6, 0.3


class Doubts(NamedTuple):
    """One minus the probability of each label, each image's likeliest class, and which to check."""

    scores: Matrix
    likeliest: Labels
    is_suspect: Mask


def doubt_labels(features: Floats, labels: Labels) -> Doubts:
    """Predict each label from all the others, and say how unlikely the given one is.

    Kernel ridge regression leaves each label out in closed form, where folds would take many fits.
    Its outputs are not probabilities. With few labels a temperature calibrates them. With more, a
    small logistic regression does better, since it learns which classes are alike.

    The ridge weighs every class alike, however many labels it has. Each needs two or more.
    """
    count, sizes = len(labels), np.bincount(labels)
    classes, rows = len(sizes), np.arange(count)
    weights = (count / classes / sizes[labels]).astype(np.float32)
    targets = np.eye(classes, dtype=np.float32)[labels]
    outputs = _left_out(_kernel_features(features), targets, weights)
    # The label that is left out takes its weight with it, and its class must make that up.
    outputs[rows, labels] *= sizes[labels] / (sizes[labels] - 1)
    tempered = log_softmax(inverse_temperature(outputs, labels) * outputs, axis=1)
    centred = outputs - outputs.mean(0)
    centred /= centred.std() + 1e-12
    slopes = LogisticSolver(centred, labels, classes).fit(_CALIBRATION_PENALTY)
    trust = count / (count + _LABELS_FOR_EVEN_TRUST)
    logs = trust * predict(slopes, centred) + (1 - trust) * tempered
    scores, likeliest = -np.expm1(logs[rows, labels].astype(np.float64)), logs.argmax(1)
    # Few labels leave every probability near chance, so there the bar lies near chance too.
    bar = trust * _UNLIKELY + (1 - trust) * min(_NEAR_CHANCE / (classes + 2), _HIGHEST_BAR)
    return Doubts(scores, likeliest, (likeliest != labels) & (scores > 1 - bar))


def _kernel_features(features: Floats) -> Floats:
    points = normalize(standardised(features))
    rows = np.random.default_rng(0).permutation(len(points))[:_LANDMARKS]
    kernel = np.exp(_CONCENTRATION * (points @ points[rows].T - 1))
    return _whitened(kernel, kernel[rows], _JITTER)


def _left_out(points: Floats, targets: Floats, weights: Floats) -> Floats:
    """Predict each row's targets by ridge regression on the other rows. `weights` average 1."""
    count, roots = len(points), np.sqrt(weights)[:, None]
    weighted = roots * (points - weights @ points / count)
    whitened = _whitened(weighted, weighted.T @ weighted, _RIDGE_PENALTY)
    leverages = (np.einsum("ij,ij->i", whitened, whitened) + weights / count)[:, None]
    fitted = whitened @ (whitened.T @ (roots * targets)) / roots + weights @ targets / count
    return (fitted - leverages * targets) / (1 - leverages)


def _whitened(points: Floats, gram: Floats, ridge: float) -> Floats:
    factor = linalg.cholesky(gram + ridge * np.eye(len(gram)), lower=True).astype(np.float32)
    return linalg.solve_triangular(factor, points.T, lower=True, check_finite=False).T
