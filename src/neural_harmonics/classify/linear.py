"""The linear probe: logistic regression with an L2 penalty, for classes or for tags.

scikit-learn minimises the same convex objective. Learned features and pixels are so correlated
that L-BFGS crawls on them as they are, so this solver works in whitened coordinates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, iadd
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh
from scipy.special import expit, log_softmax

from neural_harmonics.array_types import Floats, Mask, Matrix, as_float32, slices
from neural_harmonics.classify.layer import Answers, Weights, logits_of
from neural_harmonics.classify.lbfgs import minimise
from neural_harmonics.classify.splits import Labels, Rows, hold_out, strata_of
from neural_harmonics.threads import one_thread, threaded_map

# The penalty is 1 / C in scikit-learn's terms. Strongest first, so each fit warms up the next.
_PENALTIES = (1e5, 1e4, 1e3, 1e2, 1e1, 1e0, 1e-1, 1e-2)
_UNTUNED_PENALTY = 1.0
_FEWEST_ROWS_TO_TUNE = 20
_TYPICAL_CURVATURE = 0.05  # of the softmax; it affects the speed and not the answer
_TOLERANCE = 1e-4
# A fit that only ranks a penalty needs no finer tolerance than this share of the error.
_TOLERANCE_TO_TUNE = 1e-3
# Any full basis gives the same answer, so one from a sample of the rows serves a large table.
_MOST_GRAM_PRODUCTS, _ROWS_PER_COLUMN = 2**36, 3
_BLOCK_VALUES, _GRAM_BLOCK_VALUES, _MOST_COPIED, _WEIGHTS_AT_ONCE = 2**19, 2**22, 2**25, 2**15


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
    """Minimises the summed cross-entropy plus penalty · ‖W‖² / 2. The bias is not penalised.

    It fits any subsets of the rows of `features`, which should be centred.
    """

    def __init__(self, features: Table, labels: Answers, classes: int) -> None:
        self._table, self._labels, self._classes = features, labels, classes
        rows, width = features.shape
        self._is_rotated = rows < width
        if self._is_rotated:
            # The optimum lies in the span of the rows, so their coordinates there stand for them.
            whole = np.asarray(features)
            energy, vectors = _eigenpairs(whole @ whole.T)
            live = energy > 1e-7 * energy[-1]
            energy, vectors = energy[live], vectors[:, live]
            self._basis = whole.T @ vectors / np.sqrt(energy)
            self._table, self._variances = vectors * np.sqrt(energy), energy / rows
        else:
            wanted = max(_ROWS_PER_COLUMN * width, _MOST_GRAM_PRODUCTS // width**2)
            sample = features[:: max(1, rows // wanted)]
            parts = slices(count := sample.shape[0], _GRAM_BLOCK_VALUES // width)
            blocks = (np.asarray(sample[part]) for part in parts)
            energy, self._basis = _eigenpairs(reduce(iadd, (block.T @ block for block in blocks)))
            self._variances = energy.clip(0) / count

    def fit(
        self,
        penalty: float,
        count: int | None = None,
        start: Weights | None = None,
        tolerance: float = _TOLERANCE,
    ) -> Weights:
        """Fit the first `count` rows, or all."""
        subsets = np.ones((1, count or len(self._labels)), bool)
        return self._fit_together(penalty, subsets, start, tolerance)[0]

    def fit_each(self, penalty: float, subsets: Mask) -> Iterator[Weights]:
        """Fit the rows that each row of `subsets` marks. That is far quicker than one by one."""
        size = self._classes * (len(self._variances) + 1)
        for part in slices(len(subsets), 1 + _WEIGHTS_AT_ONCE // size):
            yield from self._fit_together(penalty, subsets[part])

    def _fit_together(
        self,
        penalty: float,
        subsets: Mask,
        start: Weights | None = None,
        tolerance: float = _TOLERANCE,
    ) -> list[Weights]:
        """Within this method, weights have the shape (subsets, classes, axes + 1)."""
        basis, counts = self._basis, subsets.sum(1, dtype=np.float32)[:, None, None]
        typical = min(_TYPICAL_CURVATURE, 1 / self._classes)
        penalties = as_float32(np.append(np.full(basis.shape[1], penalty), 0)) / counts
        step = (typical * as_float32(np.append(self._variances, 1)) + penalties) ** -0.5
        first = np.zeros((len(subsets), self._classes, step.shape[-1]), np.float32)
        if start is not None:
            first += _rotated(as_float32(start.T), basis) / step

        used, outputs = subsets.shape[1], len(subsets) * self._classes
        size = max(outputs, _BLOCK_VALUES // max(self._table.shape[1], outputs))
        table, labels = self._table[:used], self._labels[:used]
        blocks = [(table[part], labels[part], subsets[:, part]) for part in slices(used, size)]

        def objective(points: Floats) -> tuple[Matrix, Floats]:
            rotated = points.reshape(first.shape) * step
            weights = rotated if self._is_rotated else _rotated(rotated, basis.T)
            found = run(partial(_losses_and_slopes, weights), blocks)
            losses, slopes = reduce(lambda sums, terms: (*map(add, sums, terms),), found)
            slopes = slopes if self._is_rotated else _rotated(slopes, basis)
            ridges = (penalties * rotated * rotated).sum((1, 2), dtype=np.float64) / 2
            gradients = (slopes / counts + penalties * rotated) * step
            return losses / counts.ravel() + ridges, gradients.reshape(points.shape)

        with threaded_map(len(blocks)) as run:
            best = minimise(objective, first.reshape(len(subsets), -1), tolerance)
            weights = _rotated(best.reshape(first.shape) * step, basis.T)
        return list(weights.mT.astype(np.float64, order="C"))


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
    solver = LogisticSolver(table, labels, classes)
    if len(held) < _FEWEST_ROWS_TO_TUNE:
        return solver.fit(_UNTUNED_PENALTY)
    least, chosen, warm = np.inf, _PENALTIES[0], None
    for penalty in _PENALTIES:
        tolerance = max(_TOLERANCE, _TOLERANCE_TO_TUNE * min(least, 1))
        weights = solver.fit(penalty, cut, warm, tolerance)
        parts = slices(len(held), 1 + _BLOCK_VALUES // table.shape[1])
        logits = [logits_of(weights, np.asarray(table[cut:][part])) for part in parts]
        error = _cross_entropy(np.concatenate(logits).T[None], labels[cut:])[0].mean()
        if error > least:
            break
        least, chosen, warm = error, penalty, weights
    return solver.fit(chosen, start=warm)


def predict(weights: Weights, features: Floats) -> Floats:
    """Return the log-probability of each class."""
    return log_softmax(logits_of(weights, features), axis=1)


def _eigenpairs(gram: Floats) -> tuple[Floats, Floats]:
    with one_thread():
        return eigh(gram.T, overwrite_a=True, driver="evd")


def _rotated(weights: Floats, basis: Floats) -> Floats:
    """Multiply along the last axis, whose last entry is the bias and stays as it is."""
    flat = weights.reshape(-1, weights.shape[-1])
    return np.hstack([flat[:, :-1] @ basis, flat[:, -1:]]).reshape(*weights.shape[:-1], -1)


def _losses_and_slopes(
    weights: Floats, block: tuple[Table, Answers, Mask]
) -> tuple[Matrix, Floats]:
    (features, labels, subsets), flat = block, weights.reshape(-1, weights.shape[-1])
    features = np.asarray(features)
    logits = np.add((features @ flat[:, :-1].T).T, flat[:, -1:], order="C")
    losses, residuals = _cross_entropy(logits.reshape(len(weights), -1, len(labels)), labels)
    residuals = (residuals * subsets[:, None]).reshape(logits.shape)
    slopes = np.column_stack([residuals @ features, residuals.sum(1)])
    return (losses * subsets).sum(1, dtype=np.float64), slopes.reshape(weights.shape)


def _cross_entropy(logits: Floats, labels: Answers) -> tuple[Matrix, Floats]:
    """Return each row's loss and its gradient. `logits`, (fits, classes, rows), is overwritten."""
    if labels.ndim == 2:
        losses = np.logaddexp(0, np.where(labels.T, -logits, logits))
        return losses.sum(1, dtype=np.float64), expit(logits) - labels.T
    rows = np.arange(len(labels))
    logits -= logits.max(1, keepdims=True)
    own, totals = logits[:, labels, rows], np.exp(logits, out=logits).sum(1, keepdims=True)
    logits /= totals
    logits[:, labels, rows] -= 1
    return np.log(totals[:, 0], dtype=np.float64) - own, logits
