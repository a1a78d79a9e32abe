"""The observed cells of a matrix, held as a sparse array whose stored zeros count."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from neural_harmonics.array_types import Indices, Matrix
from neural_harmonics.errors import HarmonicsError

Entries: TypeAlias = sparse.csr_array

# For scikit-learn's validation. Converting a sparse matrix would add its repeated cells together.
AS_GIVEN = {"accept_sparse": ["coo", "csr", "csc"], "dtype": "numeric", "ensure_all_finite": False}


def unmasked(matrix: Any) -> Any:
    """Put NaN in a masked array's gaps. Validation would keep whatever lies under the mask."""
    return np.ma.filled(matrix.astype(float), np.nan) if np.ma.isMaskedArray(matrix) else matrix


def observed(matrix: Any) -> Entries:
    """Return the cells of an array that are not NaN, or those that a sparse matrix stores."""
    if sparse.issparse(matrix):
        stored = matrix.tocoo()
        return from_triples(stored.row, stored.col, stored.data, stored.shape)
    rows, columns = np.nonzero(~np.isnan(matrix))
    return from_triples(rows, columns, matrix[rows, columns], matrix.shape)


def from_triples(rows: Indices, columns: Indices, values: Any, shape: tuple[int, int]) -> Entries:
    values = np.asarray(values, dtype=np.float64)
    if np.isinf(values).any():
        raise HarmonicsError("A value is infinite. Mark missing cells with NaN.")
    if not (known := ~np.isnan(values)).all():
        rows, columns, values = rows[known], columns[known], values[known]
    entries = sparse.csr_array((values, (rows, columns)), shape=shape)
    if entries.nnz < len(values):  # SciPy has added the repeats together.
        cells, counts = np.unique(np.ravel_multi_index((rows, columns), shape), return_counts=True)
        row, column = np.unravel_index(cells[counts.argmax()], shape)
        raise HarmonicsError(f"Cell ({row}, {column}) is given {counts.max()} times. Keep one.")
    return entries


def rows_of(entries: Entries) -> Indices:
    return np.repeat(np.arange(entries.shape[0]), np.diff(entries.indptr))


def with_values(entries: Entries, values: Matrix) -> Entries:
    return sparse.csr_array((values, entries.indices, entries.indptr), shape=entries.shape)


def subset(entries: Entries, keep: NDArray[np.bool_]) -> Entries:
    ends = np.append(0, np.cumsum(keep))[entries.indptr].astype(entries.indptr.dtype)
    return sparse.csr_array((entries.data[keep], entries.indices[keep], ends), shape=entries.shape)


def column_means(entries: Entries, values: Matrix) -> Matrix:
    """Average `values` over each column's cells. A column with none gives 0."""
    width = entries.shape[1]
    counts = np.bincount(entries.indices, minlength=width)
    return np.bincount(entries.indices, values, width) / counts.clip(1)


def checked_indices(name: str, indices: Any, size: int | None) -> Indices:
    array = np.asarray(indices)
    is_whole = array.dtype.kind in "iu" or (array.dtype.kind == "f" and (array % 1 == 0).all())
    if not is_whole or (array < 0).any() or (size is not None and (array >= size).any()):
        span = "of 0 or more" if size is None else f"from 0 to {size - 1}"
        raise HarmonicsError(f"{name} must be whole numbers {span}.")
    return array.astype(np.intp)
