"""The linear probe: logistic regression with an L2 penalty, for classes or for tags.

scikit-learn minimises the same convex objective. Learned features and pixels are so correlated
that L-BFGS crawls on them as they are, so this solver works in whitened coordinates.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, iadd
from os import cpu_count
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.optimize import minimize
from scipy.special import expit, log_softmax
from threadpoolctl import ThreadpoolController

from neural_harmonics.array_types import Floats, as_float32, slices
from neural_harmonics.classify.layer import Answers, Weights, logits_of
from neural_harmonics.classify.splits import Labels, Rows, hold_out, strata_of

# The penalty is 1 / C in scikit-learn's terms. Strongest first, so each fit warms up the next.
_PENALTIES = (1e5, 1e4, 1e3, 1e2, 1e1, 1e0, 1e-1, 1e-2)
_UNTUNED_PENALTY = 1.0
_FEWEST_ROWS_TO_TUNE = 20
_TYPICAL_CURVATURE = 0.05  # of the softmax; it affects the speed and not the answer
_BLOCK_VALUES, _GRAM_BLOCK_VALUES, _MOST_COPIED = 2**19, 2**22, 2**25
_THREADS = ThreadpoolController()


@dataclass(frozen=True)
class Standardised:
    """Some rows of a table. They are standardised only as they are used, which saves a copy."""

    table: Floats
    rows: Rows
    mean: Floats
    std: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.table.shape[1]

    def __getitem__(self, part: slice) -> Self:
        return replace(self, rows=self.rows[part])

    def __array__(self, *_: Any, **__: Any) -> Floats:
        values = as_float32(self.table[self.rows])
        values -= self.mean
        values /= self.std
        return values


Table = Floats | Standardised


class LogisticSolver:
    """A solver for any subset of the rows that it was built from, which should be centred."""

    def __init__(self, features: Table, classes: int) -> None:
        self.classes = classes
        rows, width = features.shape
        # The optimum lies in the span of the rows, so the smaller Gram matrix gives a full basis.
        if rows < width:
            whole = np.asarray(features)
            gram = whole @ whole.T
        else:
            parts = (np.asarray(features[s]) for s in slices(rows, _GRAM_BLOCK_VALUES // width))
            gram = reduce(iadd, (part.T @ part for part in parts))
        energy, vectors = eigh(gram.T, overwrite_a=True, driver="evd")
        live = energy > 1e-7 * energy[-1]
        energy, vectors = energy[live], vectors[:, live]
        self._basis = whole.T @ vectors / np.sqrt(energy) if rows < width else vectors
        self._variances = energy.astype(np.float64) / rows

    def fit(
        self, features: Table, labels: Answers, penalty: float, start: Weights | None = None
    ) -> Weights:
        """Minimise the summed cross-entropy plus penalty · ‖W‖² / 2. The bias is not penalised."""
        rows, basis = len(labels), self._basis
        typical = min(_TYPICAL_CURVATURE, 1 / self.classes)
        step = np.append(typical * self._variances + penalty / rows, typical)[:, None] ** -0.5

        size = max(self.classes, _BLOCK_VALUES // max(features.shape[1], self.classes))
        blocks = [(features[part], labels[part]) for part in slices(rows, size)]

        def weights(rotated: NDArray[Any]) -> Weights:
            return np.vstack([basis @ rotated[:-1].astype(np.float32), rotated[-1]])

        def objective(point: NDArray[Any]) -> tuple[float, NDArray[Any]]:
            rotated = point.reshape(-1, self.classes) * step
            run = threads.map if len(blocks) > 1 else map
            found = run(partial(_loss_and_slopes, weights(rotated).astype(np.float32)), blocks)
            loss, slope, of_bias = reduce(lambda sums, terms: (*map(add, sums, terms),), found)
            of_weights = (slope @ basis).T + penalty * rotated[:-1]
            gradient = np.vstack([of_weights, of_bias]) * step / rows
            ridge = penalty / 2 * np.square(rotated[:-1]).sum() / rows
            return loss / rows + ridge, gradient.ravel()

        first = np.zeros((len(step), self.classes))
        if start is not None:
            first = np.vstack([basis.T @ start[:-1].astype(np.float32), start[-1]]) / step
        options = {"gtol": 1e-4, "ftol": 1e-7, "maxiter": 1000}
        # NumPy and SciPy each bring a BLAS, and two sets of spinning threads starve each other.
        # So a large problem is shared out by blocks of rows instead.
        with _THREADS.limit(limits=1), ThreadPoolExecutor(cpu_count()) as threads:
            best = minimize(objective, first.ravel(), jac=True, method="L-BFGS-B", options=options)
        return weights(best.x.reshape(-1, self.classes) * step)


def fit_linear(
    features: Floats,
    labels: Answers,
    classes: int,
    seed: int,
    groups: Labels | None = None,
    scale: tuple[Any, Any] = (0, 1),
) -> Weights:
    """Fit with the penalty that gives the least cross-entropy on a fifth of these same rows.

    The weights are for features that are standardised by `scale`, a mean and a deviation.
    """
    kept, held = hold_out(strata_of(labels), 0.2, seed, groups)
    order, cut = np.append(kept, held), len(kept)
    lazy, labels = Standardised(features, order, *scale), labels[order]
    table = np.asarray(lazy) if features.size <= _MOST_COPIED else lazy
    solver = LogisticSolver(table, classes)
    if len(held) < _FEWEST_ROWS_TO_TUNE:
        return solver.fit(table, labels, _UNTUNED_PENALTY)
    least, chosen, warm = np.inf, _PENALTIES[0], None
    for penalty in _PENALTIES:
        weights = solver.fit(table[:cut], labels[:cut], penalty, warm)
        parts = slices(len(held), 1 + _BLOCK_VALUES // table.shape[1])
        logits = [logits_of(weights, np.asarray(table[cut:][part])) for part in parts]
        error, _ = _cross_entropy(np.concatenate(logits), labels[cut:])
        if error > least:
            break
        least, chosen, warm = error, penalty, weights
    return solver.fit(table, labels, chosen, warm)


def predict(weights: Weights, features: Floats) -> Floats:
    """Return the log-probability of each class."""
    return log_softmax(logits_of(weights, features), axis=1)


def _loss_and_slopes(weights: NDArray[Any], block: tuple[Table, Answers]) -> tuple[Any, ...]:
    features, labels = np.asarray(block[0]), block[1]
    loss, residual = _cross_entropy(logits_of(weights, features), labels)
    return loss * len(labels), residual.T @ features, residual.sum(0, dtype=np.float64)


def _cross_entropy(logits: Floats, labels: Answers) -> tuple[float, Floats]:
    """Return the mean loss, and the gradient of the summed loss. `logits` is overwritten."""
    if labels.ndim == 2:
        losses = np.logaddexp(0, np.where(labels, -logits, logits))
        return float(losses.sum(dtype=np.float64) / len(labels)), expit(logits) - labels
    rows = np.arange(len(labels))
    logits -= logits.max(1, keepdims=True)
    own, totals = logits[rows, labels], np.exp(logits, out=logits).sum(1, keepdims=True)
    logits /= totals
    logits[rows, labels] -= 1
    return float((np.log(totals[:, 0], dtype=np.float64) - own).mean()), logits
