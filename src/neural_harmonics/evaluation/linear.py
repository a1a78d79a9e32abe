"""The linear probe: multinomial logistic regression with an L2 penalty.

scikit-learn minimises the same convex objective. Learned features and pixels are so correlated
that L-BFGS crawls on them as they are, so this solver works in whitened coordinates.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from threadpoolctl import ThreadpoolController

from neural_harmonics.array_types import Features
from neural_harmonics.evaluation.splits import Labels, hold_out

Weights = NDArray[np.float64]  # (d + 1, classes); the last row is the bias

# The penalty is 1 / C in scikit-learn's terms. Strongest first, so each fit warms up the next.
_PENALTIES = (1e5, 1e4, 1e3, 1e2, 1e1, 1e0, 1e-1, 1e-2)
_UNTUNED_PENALTY = 1.0
_FEWEST_ROWS_TO_TUNE = 20
_SMALLEST_RELATIVE_STD = 0.01
_TYPICAL_CURVATURE = 0.05  # of the softmax; it affects the speed and not the answer
_THREADS = ThreadpoolController()


class LogisticSolver:
    """Fits any subset of the rows that it was built from, which should be centred."""

    def __init__(self, features: Features, classes: int) -> None:
        self.classes = classes
        rows, width = features.shape
        # The optimum lies in the span of the rows, so the smaller Gram matrix gives a full basis.
        gram = features @ features.T if rows < width else features.T @ features
        energy, vectors = np.linalg.eigh(gram)
        live = energy > 1e-7 * energy[-1]
        energy, vectors = energy[live], vectors[:, live]
        self._basis = features.T @ vectors / np.sqrt(energy) if rows < width else vectors
        self._variances = energy.astype(np.float64) / rows

    def fit(
        self, features: Features, labels: Labels, penalty: float, start: Weights | None = None
    ) -> Weights:
        """Minimise the summed cross-entropy plus penalty · ‖W‖² / 2. The bias is not penalised."""
        rows, basis = len(labels), self._basis
        curvature = _TYPICAL_CURVATURE * self._variances + penalty / rows
        step = np.append(curvature, _TYPICAL_CURVATURE)[:, None] ** -0.5

        def weights(rotated: NDArray[Any]) -> Weights:
            return np.vstack([basis @ rotated[:-1].astype(np.float32), rotated[-1]])

        def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            rotated = point.reshape(-1, self.classes) * step
            log_probabilities = predict(weights(rotated), features)
            residual = np.exp(log_probabilities)
            residual[np.arange(rows), labels] -= 1
            slope = (residual.T.astype(np.float32) @ features @ basis).T + penalty * rotated[:-1]
            gradient = np.vstack([slope, residual.sum(0)]) * step / rows
            ridge = penalty / 2 * np.square(rotated[:-1]).sum() / rows
            return _cross_entropy(log_probabilities, labels) + ridge, gradient.ravel()

        first = np.zeros((len(step), self.classes))
        if start is not None:
            first = np.vstack([basis.T @ start[:-1].astype(np.float32), start[-1]]) / step
        options = {"gtol": 1e-4, "ftol": 1e-7, "maxiter": 1000}
        # NumPy and SciPy each bring a BLAS, and two sets of spinning threads starve each other.
        with _THREADS.limit(limits=1, user_api="blas"):
            best = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
        return weights(best.x.reshape(-1, self.classes) * step)


def scaling(features: Features) -> tuple[Features, Features]:
    """The mean and deviation that standardise `features`."""
    mean, std = features.mean(0, dtype=np.float64).astype(np.float32), features.std(0)
    # A feature that barely varies is noise, and standardising must not blow it up.
    return mean, np.maximum(std, _SMALLEST_RELATIVE_STD * std.mean() + 1e-12)


def fit_linear(
    features: Features, labels: Labels, classes: int, seed: int, groups: Labels | None = None
) -> Weights:
    """Fit with the penalty that gives the least cross-entropy on a fifth of these same rows."""
    solver = LogisticSolver(features, classes)
    kept, held = hold_out(labels, 0.2, seed, groups)
    if len(held) < _FEWEST_ROWS_TO_TUNE:
        return solver.fit(features, labels, _UNTUNED_PENALTY)
    kept_features, held_features = features[kept], features[held]
    least, chosen, warm = np.inf, _PENALTIES[0], None
    for penalty in _PENALTIES:
        weights = solver.fit(kept_features, labels[kept], penalty, warm)
        error = _cross_entropy(predict(weights, held_features), labels[held])
        if error > least:
            break
        least, chosen, warm = error, penalty, weights
    return solver.fit(features, labels, chosen, warm)


def predict(weights: Weights, features: Features) -> NDArray[np.float64]:
    """The log-probability of each class."""
    return log_softmax(features @ weights[:-1].astype(np.float32) + weights[-1], axis=1)


def _cross_entropy(log_probabilities: NDArray[np.float64], labels: Labels) -> float:
    return -float(log_probabilities[np.arange(len(labels)), labels].mean())
