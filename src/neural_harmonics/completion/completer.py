"""Filling in a table's missing cells, as a scikit-learn estimator."""

import math
import warnings
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from neural_harmonics.array_types import Indices, Matrix
from neural_harmonics.completion.entries import (
    AS_GIVEN,
    Entries,
    checked_indices,
    column_means,
    observed,
    rows_of,
    unmasked,
    with_values,
)
from neural_harmonics.completion.factors import products
from neural_harmonics.completion.selection import choose
from neural_harmonics.errors import HarmonicsError, abbreviate, require

_HIGHEST_RANK = 64
# Each column holds a matrix of side rank, so a very wide table gets a lower rank.
_MOST_COLUMN_VALUES = 50_000_000
_MOST_DENSE_CELLS = 250_000_000
_UNDETERMINED_VARIANCE = 0.5


class MatrixCompleter(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill in missing cells from a low-rank model whose size is chosen on held-out cells.

    A missing cell is NaN or masked in an array, or one that a sparse matrix does not store.

    Args:
        n_components: The rank, apart from each column's mean. By default it is chosen, up to 64.
        shrinkage: How hard a row is pulled towards the column means, where 1 is what the
            measured noise calls for. By default it is chosen.
        scale_columns: Divide each column by its own deviation. Turn it off where all columns
            have one unit and some have very few cells, as with ratings.
        random_state: Fixes which cells are held out.

    Attributes:
        n_components_: The rank used.
        shrinkage_: The shrinkage used.
        error_: Root mean square error on the held-out cells, in units of the columns' deviations.
        baseline_error_: The same for filling each column with its mean.

    Example:
        >>> table = np.outer(np.arange(1.0, 21), [1, 10, 100, 1000])
        >>> table[4, 2] = np.nan
        >>> round(MatrixCompleter().fit_transform(table)[4, 2])
        500
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | None = None,
        scale_columns: bool = True,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.shrinkage = n_components, shrinkage
        self.scale_columns, self.random_state = scale_columns, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the observed cells of `X`, of shape (n, m)."""
        shrinkage = self.shrinkage
        require(shrinkage is None or 0 < shrinkage < math.inf, "shrinkage", shrinkage, "above 0")
        entries = self._observed(X, reset=True)
        if not entries.nnz:
            raise HarmonicsError("Every cell is missing, so there is nothing to learn from.")
        self._measure_columns(entries)
        standard = self._standardised(entries)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        self._factors, self.shrinkage_, self.error_, self.baseline_error_ = choose(
            standard, self._ranks(*entries.shape), shrinkage, rng
        )
        self.n_components_ = self._factors.rank
        self._rows = self._factors.rows(standard, self.shrinkage_)
        self._pieces = _column_pieces(entries)
        if len(empty := np.flatnonzero(np.isnan(self._means)).tolist()):
            warnings.warn(
                f"These columns have no values, and stay NaN: {abbreviate(empty)}.", stacklevel=2
            )
        return self

    def fit_cells(
        self,
        rows: ArrayLike,
        columns: ArrayLike,
        values: ArrayLike,
        *,
        shape: tuple[int, int] | None = None,
    ) -> Self:
        """Learn from (row, column, value) triples, given as three sequences."""
        height, width = shape or (None, None)
        places = checked_indices("rows", rows, height), checked_indices("columns", columns, width)
        return self.fit(sparse.coo_array((np.asarray(values), places), shape=shape))

    def transform(self, X: Any) -> Matrix:
        """Return a dense copy of `X` with its gaps filled. Each row is completed by itself."""
        entries = self._new_rows(X)
        rows = self._factors.rows(self._standardised(entries), self.shrinkage_)
        completed = rows @ (self._factors.columns.T * self._scales)
        completed += self._means
        completed[rows_of(entries), entries.indices] = entries.data
        return completed

    def predict_cells(self, rows: ArrayLike, columns: ArrayLike) -> Matrix:
        """Return the model's values at these cells of the fitted matrix, and form no others."""
        check_is_fitted(self, "n_components_")
        down, across = np.broadcast_arrays(
            checked_indices("rows", rows, len(self._rows)),
            checked_indices("columns", columns, len(self._means)),
        )
        standard = products(self._rows, self._factors.columns, down.ravel(), across.ravel())
        return standard.reshape(down.shape) * self._scales[across] + self._means[across]

    def undetermined(self, X: Any) -> NDArray[np.bool_]:
        """Mark the missing cells of `X` whose filled values are little more than guesses.

        No chain of observed cells links such a cell's row to its column, or else the model's own
        variance there is over half of the column's.
        """
        entries = self._new_rows(X)
        rows, columns = rows_of(entries), entries.indices
        linked = np.zeros((entries.shape[0], self._pieces.max() + 1), dtype=bool)
        linked[rows, self._pieces[columns]] = True
        variances = self._factors.variances(self._standardised(entries), self.shrinkage_)
        marked = ~linked[:, self._pieces] | (variances > _UNDETERMINED_VARIANCE)
        marked[rows, columns] = False
        return marked

    def _observed(self, X: Any, reset: bool) -> Entries:
        return observed(validate_data(self, unmasked(X), reset=reset, **AS_GIVEN))

    def _new_rows(self, X: Any) -> Entries:
        check_is_fitted(self, "n_components_")
        entries = self._observed(X, reset=False)
        if (cells := math.prod(entries.shape)) > _MOST_DENSE_CELLS:
            raise HarmonicsError(
                f"The result would have {cells:,} cells, over the limit of {_MOST_DENSE_CELLS:,}. "
                "Use predict_cells, or give fewer rows at a time."
            )
        return entries

    def _measure_columns(self, entries: Entries) -> None:
        means = column_means(entries, entries.data)
        squares = np.square(entries.data - means[entries.indices])
        deviations = np.sqrt(
            column_means(entries, squares) if self.scale_columns else squares.mean()
        )
        # What is left of a constant column is rounding, which must not be scaled up to a signal.
        self._scales = np.where(deviations > 1e-12 * np.abs(means), deviations, 0.0)
        is_seen = np.bincount(entries.indices, minlength=len(means)) > 0
        self._means = np.where(is_seen, means, np.nan)

    def _standardised(self, entries: Entries) -> Entries:
        centred = np.nan_to_num(entries.data - self._means[entries.indices])
        divisors = np.where(self._scales > 0, self._scales, np.inf)
        return with_values(entries, centred / divisors[entries.indices])

    def _ranks(self, height: int, width: int) -> range:
        highest = min(height, width, math.isqrt(_MOST_COLUMN_VALUES // width))
        if (rank := self.n_components) is None:
            return range(min(highest, _HIGHEST_RANK) + 1)
        is_valid = isinstance(rank, Integral) and 1 <= rank <= highest
        shape = f"n_samples={height}, n_features={width}"
        require(is_valid, "n_components", rank, f"a whole number from 1 to {highest} ({shape})")
        return range(rank, rank + 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


def _column_pieces(entries: Entries) -> Indices:
    """Number the sets of columns that are linked, through any chain, by sharing a row."""
    width = entries.shape[1]
    firsts = entries.indices[entries.indptr[rows_of(entries)]]
    links = sparse.coo_array(
        (np.ones(entries.nnz, bool), (firsts, entries.indices)), (width, width)
    )
    return connected_components(links, directed=False)[1]
