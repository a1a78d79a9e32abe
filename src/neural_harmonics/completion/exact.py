"""The completion of least nuclear norm, with a dual solution that certifies it."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from neural_harmonics.array_types import Matrix
from neural_harmonics.completion.entries import AS_GIVEN, Entries, observed, rows_of, unmasked
from neural_harmonics.errors import HarmonicsError, require

_MOST_CELLS = 4_000_000
_MOST_COEFFICIENTS = 50_000_000
_STEPS_PER_CHECK = 10
_LARGEST_MISFIT = 1e-6


class Completion(NamedTuple):
    """A solution and its certificate.

    Attributes:
        matrix: The completed matrix. It holds the observed values.
        dual: Q, which is 0 off the observed cells, with ‖Q‖₂ ≤ 1, or ‖ŪᵀQV̄‖₂ ≤ 1 with side
            information. No completion has a nuclear norm below ⟨Q, M⟩.
        nuclear_norm: That of `matrix`.
        gap: The relative duality gap, 1 − ⟨Q, M⟩ / nuclear_norm.
    """

    matrix: Matrix
    dual: Matrix
    nuclear_norm: float
    gap: float


def minimise_nuclear_norm(
    matrix: Any,
    *,
    column_space: ArrayLike | None = None,
    row_space: ArrayLike | None = None,
    tol: float = 1e-6,
    max_iter: int = 10_000,
) -> Completion:
    """Find the matrix of least nuclear norm that agrees with every observed cell, by ADMM.

    Each step is a dense SVD. For large or noisy data, use `MatrixCompleter`.

    Args:
        matrix: Shape (n, m), with NaN where a cell is missing, or sparse.
        column_space: Side information Ū, of shape (n, r): every column lies in its span.
        row_space: Side information V̄, of shape (m, s): every row lies in its span.
        tol: Stop at this relative duality gap.
        max_iter: Stop after this many steps, with a warning.

    Example:
        >>> result = minimise_nuclear_norm([[1, 1, 1], [1, 1, 1], [1, 1, np.nan]])
        >>> round(float(result.matrix[2, 2]), 2), result.gap < 1e-6
        (1.0, True)
    """
    require(tol > 0, "tol", tol, "above 0")
    require(max_iter >= 1, "max_iter", max_iter, "1 or more")
    matrix = check_array(unmasked(matrix), **AS_GIVEN)
    _require_within(matrix.shape[0] * matrix.shape[1], _MOST_CELLS, "cells")
    entries = observed(matrix)
    scale = np.abs(entries.data).max(initial=0)
    if not scale:
        return Completion(np.zeros(matrix.shape), np.zeros(matrix.shape), 0.0, 0.0)
    has_side = column_space is not None or row_space is not None
    cells = _Cells(entries, scale)
    constraint = _Subspaces(cells, column_space, row_space) if has_side else cells
    core, multiplier, norm, gap = _solve(constraint, tol, max_iter)
    if gap > tol:
        message = f"The duality gap is {gap:.1e} after {max_iter:,} steps. Raise max_iter."
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    completed, dual = constraint.expand(core, multiplier)
    completed = completed * scale
    completed[cells.places] = entries.data
    return Completion(completed, dual, float(norm * scale), gap)


class _Cells:
    """The matrices that hold the observed values."""

    def __init__(self, entries: Entries, scale: float) -> None:
        self.shape, self.places = entries.shape, (rows_of(entries), entries.indices)
        self.values = entries.data / scale

    def nearest(self, point: Matrix) -> Matrix:
        feasible = point.copy()
        feasible[self.places] = self.values
        return feasible

    def expand(self, core: Matrix, multiplier: Matrix) -> tuple[Matrix, Matrix]:
        return core, multiplier


class _Subspaces:
    """The matrices X for which ŪXV̄ᵀ holds the observed values."""

    def __init__(
        self, cells: _Cells, column_space: ArrayLike | None, row_space: ArrayLike | None
    ) -> None:
        self._cells, (rows, columns) = cells, cells.places
        self._left = _basis("column_space", column_space, cells.shape[0])
        self._right = _basis("row_space", row_space, cells.shape[1])
        self.shape = self._left.shape[1], self._right.shape[1]
        _require_within(
            len(rows) * self.shape[0] * self.shape[1],
            _MOST_COEFFICIENTS,
            "observed cells times unknowns",
        )
        design = self._left[rows, :, None] * self._right[columns, None, :]
        u, s, vt = linalg.svd(design.reshape(len(rows), -1), full_matrices=False)
        live = s > 1e-10 * s[0]
        self._inverse, self._directions = u[:, live] / s[live], vt[live]
        self._targets = self._inverse.T @ cells.values
        explained = u[:, live] @ (s[live] * self._targets)
        misfit = np.linalg.norm(explained - cells.values) / np.linalg.norm(cells.values)
        if misfit > _LARGEST_MISFIT:
            raise HarmonicsError(
                f"No matrix in those spaces holds the observed values: the best misses them by "
                f"{misfit:.1e} of their size. Widen the spaces, or use MatrixCompleter."
            )

    def nearest(self, point: Matrix) -> Matrix:
        shortfall = self._targets - self._directions @ point.ravel()
        return point + (shortfall @ self._directions).reshape(self.shape)

    def expand(self, core: Matrix, multiplier: Matrix) -> tuple[Matrix, Matrix]:
        dual = np.zeros(self._cells.shape)
        dual[self._cells.places] = self._inverse @ (self._directions @ multiplier.ravel())
        return self._left @ core @ self._right.T, dual


def _solve(
    constraint: _Cells | _Subspaces, tol: float, max_iter: int
) -> tuple[Matrix, Matrix, float, float]:
    """Return a feasible point, a multiplier of spectral norm at most 1, the norm and the gap."""
    multiplier = np.zeros(constraint.shape)
    feasible = constraint.nearest(multiplier)
    threshold = float(np.linalg.norm(feasible, 2)) / 2
    for step in range(1, max_iter + 1):
        u, s, vt = np.linalg.svd(feasible + threshold * multiplier, full_matrices=False)
        low_rank = (u * (s - threshold).clip(0)) @ vt
        aim, before = low_rank - threshold * multiplier, feasible
        feasible = constraint.nearest(aim)
        # A projection moves along the constraint's normals, where a dual solution must lie.
        multiplier = (feasible - aim) / threshold
        if step % _STEPS_PER_CHECK and step < max_iter:
            continue
        certificate = multiplier / max(1.0, float(np.linalg.norm(multiplier, 2)))
        norm = float(np.linalg.norm(feasible, "nuc"))
        gap = max(0.0, 1 - float(np.vdot(certificate, feasible)) / norm)
        if gap <= tol:
            break
        # Keep the two relative residuals alike, ever less often so that ADMM still converges.
        if (step // _STEPS_PER_CHECK).bit_count() <= 2:
            primal = np.linalg.norm(feasible - low_rank) / np.linalg.norm(feasible)
            dual = np.linalg.norm(feasible - before) / threshold / np.linalg.norm(certificate)
            threshold *= float(np.sqrt((dual + 1e-30) / (primal + 1e-30)).clip(0.5, 2))
    return feasible, certificate, norm, gap


def _basis(name: str, space: ArrayLike | None, size: int) -> Matrix:
    if space is None:
        _require_within(size * size, _MOST_COEFFICIENTS, f"cells in the missing {name}")
        return np.eye(size)
    spanning = check_array(space, dtype=np.float64)
    require(len(spanning) == size, f"The number of rows of {name}", len(spanning), str(size))
    lengths = np.linalg.norm(spanning, axis=0)
    require(lengths.any(), f"The rank of {name}", 0, "1 or more")
    return linalg.orth(spanning[:, lengths > 0] / lengths[lengths > 0])


def _require_within(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise HarmonicsError(
            f"The problem has {amount:,} {unit}, over the limit of {limit:,} for exact completion. "
            "Use MatrixCompleter."
        )
