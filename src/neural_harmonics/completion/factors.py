"""A low-rank model of standardised cells, x = z·v + offset + noise, fitted by variational Bayes.

This is alternating least squares in which each side allows for the other's uncertainty, each
column has its own noise, and the ridge is learned. Factors that the data
does not support therefore shrink to zero, where plain least squares would fit noise with them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from neural_harmonics.array_types import Indices, Matrix, slices
from neural_harmonics.completion.entries import Entries, rows_of, with_values

_VALUES_AT_ONCE = 2**22
_DENSITY_FOR_BLAS = 0.08
_LEAST_NOISE = 1e-10
# A column's noise is pooled with the others', as if they gave it this many cells more.
_POOLED_CELLS = 3
_MOST_SWEEPS = 200


@dataclass(frozen=True)
class Factors:
    """What is known of the columns. A row's factors z have a standard normal prior.

    Attributes:
        columns: Shape (m, r + 1): each column's v, and last its offset.
        doubts: Shape (m, r + 1, r + 1): the covariance of those.
        noise: Each column's noise variance.
    """

    columns: Matrix
    doubts: Matrix
    noise: Matrix

    @classmethod
    def of_means(cls, width: int) -> Self:
        return cls(np.zeros((width, 1)), np.zeros((width, 1, 1)), np.ones(width))

    @property
    def rank(self) -> int:
        return self.columns.shape[1] - 1

    def rows(self, entries: Entries, shrinkage: float = 1.0) -> Matrix:
        """Return each row's factors z, followed by a 1, in an array of shape (n, r + 1)."""
        solved = [
            np.linalg.solve(a, b[..., None]) for *_, a, b in self._equations(entries, shrinkage)
        ]
        return _with_ones(np.concatenate(solved)[..., 0])

    def variances(self, entries: Entries, shrinkage: float) -> Matrix:
        """Return how unsure the model is of each of the (n, m) cells, apart from its noise."""
        moments = _moments(self.columns, self.doubts).reshape(len(self.columns), -1)
        return np.vstack(
            [
                second.reshape(len(means), -1) @ moments.T - np.square(means @ self.columns.T)
                for _, _, means, second in self._posteriors(entries, shrinkage)
            ]
        )

    def widened(self, entries: Entries, rank: int, seed: int) -> Self:
        """Add factors along the leading directions of what is still unexplained."""
        (height, width), extra = entries.shape, rank - self.rank
        fitted = products(self.rows(entries), self.columns, rows_of(entries), entries.indices)
        residuals = with_values(entries, entries.data - fitted)
        _, sizes, directions = randomized_svd(residuals, extra, n_iter=3, random_state=seed)
        # Sampling shrinks singular values by the density, and unit-variance z holds √n of each.
        added = directions.T * sizes * math.sqrt(height) * width / entries.nnz
        # In a very sparse matrix they are mostly sampling noise, and explain at most all there is.
        unexplained = np.square(residuals.data).mean()
        added *= min(1, math.sqrt(unexplained * width / max(np.square(added).sum(), 1e-300)))
        columns = np.insert(self.columns, [self.rank], added, axis=1)
        return type(self)(columns, np.zeros((width, rank + 1, rank + 1)), self.noise / 2)

    def truncated(self, rank: int) -> Self:
        kept = [*range(rank), -1]
        return replace(self, columns=self.columns[:, kept], doubts=self.doubts[:, kept][:, :, kept])

    def refined(self, entries: Entries, tolerance: float) -> Self:
        """Sweep until the typical noise changes by less than the share `tolerance`."""
        model = self
        for sweep in range(_MOST_SWEEPS):
            before, model = model, model._swept(entries)
            if sweep and abs(np.log(before.noise / model.noise).mean()) < tolerance:
                break
        return model

    def _equations(
        self, entries: Entries, shrinkage: float
    ) -> Iterator[tuple[Entries, Any, Matrix, Matrix]]:
        """Yield each block of rows, its mask, and the A and b for which z has the mean A⁻¹b."""
        rank, precisions = self.rank, 1 / (shrinkage * self.noise[:, None])
        moments = _packed(_moments(self.columns, self.doubts)) * precisions
        weighted = self.columns * precisions
        is_dense = entries.nnz > _DENSITY_FOR_BLAS * math.prod(entries.shape)
        height = max(1, _VALUES_AT_ONCE // max((rank + 1) ** 2, is_dense * entries.shape[1]))
        for part in slices(entries.shape[0], height):
            block = entries[part]
            mask = with_values(block, np.ones(block.nnz))
            mask = mask.toarray() if is_dense else mask
            grams = _unpacked(mask @ moments)[:, :rank]
            grams[:, range(rank), range(rank)] += 1
            yield block, mask, grams[..., :rank], (block @ weighted)[:, :rank] - grams[..., rank]

    def _posteriors(
        self, entries: Entries, shrinkage: float
    ) -> Iterator[tuple[Entries, Any, Matrix, Matrix]]:
        """Yield each block of rows, its mask, and the mean and second moment of (z, 1)."""
        for block, mask, precisions, targets in self._equations(entries, shrinkage):
            doubts = np.linalg.inv(precisions)
            means = _with_ones(_times(doubts, targets))
            moments = _outer(means)
            moments[:, :-1, :-1] += doubts
            yield block, mask, means, moments

    def _swept(self, entries: Entries) -> Self:
        (height, width), rank = entries.shape, self.rank
        sums = np.zeros((width, (rank + 1) * (rank + 2) // 2))
        targets, total = np.zeros((width, rank + 1)), np.zeros((rank + 1, rank + 1))
        for block, mask, means, moments in self._posteriors(entries, 1.0):
            sums += mask.T @ _packed(moments)
            targets += block.T @ means
            total += moments.sum(0)
        grams, noise = _unpacked(sums), self.noise[:, None]

        # The columns' prior is their own spread. Offsets start from each column's mean.
        prior = np.eye(rank + 1)
        spread = self.columns.T @ self.columns / width + self.doubts.mean(0)
        prior[:rank, :rank] = spread[:rank, :rank]
        precision = np.linalg.inv(prior + _LEAST_NOISE * np.eye(rank + 1))
        doubts = np.linalg.inv(grams / noise[:, :, None] + precision)
        columns = _times(doubts, targets / noise)

        counts = grams[:, rank, rank]
        squares = (
            np.bincount(entries.indices, np.square(entries.data), width)
            - 2 * (columns * targets).sum(1)
            + (columns * _times(grams, columns)).sum(1)
            + np.einsum("jab,jab->j", doubts, grams)
        )
        pooled = _POOLED_CELLS * squares.sum() / counts.sum()
        noise = ((squares + pooled) / (counts + _POOLED_CELLS)).clip(_LEAST_NOISE)
        basis = _standard_basis(total / height, columns)
        return type(self)(columns @ basis, basis.T @ doubts @ basis, noise)


def products(
    row_factors: Matrix, column_factors: Matrix, rows: Indices, columns: Indices
) -> Matrix:
    """Return the model's value at each pair of a row and a column."""
    values, count = np.empty(len(rows)), max(1, _VALUES_AT_ONCE // 16 // row_factors.shape[1])
    for part in slices(len(rows), count):
        values[part] = np.einsum("ij,ij->i", row_factors[rows[part]], column_factors[columns[part]])
    return values


def _standard_basis(moments: Matrix, columns: Matrix) -> Matrix:
    """Find the change of basis that centres and whitens z, with the strongest factors first.

    It leaves every prediction alone, and saves the many sweeps that would get there slowly.
    """
    mean = moments[-1, :-1]
    root = np.linalg.cholesky(moments[:-1, :-1] - np.outer(mean, mean))
    loadings = columns[:, :-1] @ root
    basis = np.eye(len(moments))
    basis[:-1, :-1] = root @ np.linalg.eigh(loadings.T @ loadings)[1][:, ::-1]
    basis[:-1, -1] = mean
    return basis


def _moments(means: Matrix, covariances: Matrix) -> Matrix:
    return _outer(means) + covariances


def _outer(vectors: Matrix) -> Matrix:
    return np.einsum("na,nb->nab", vectors, vectors)


def _with_ones(rows: NDArray[Any]) -> Matrix:
    return np.column_stack([rows, np.ones(len(rows))])


def _times(matrices: NDArray[Any], vectors: Matrix) -> Matrix:
    return np.einsum("nab,nb->na", matrices, vectors)


def _packed(symmetric: Matrix) -> Matrix:
    """Keep only the upper triangles, which halves the work of summing them."""
    size = symmetric.shape[1]
    rows, columns = np.triu_indices(size)
    return symmetric.reshape(len(symmetric), -1).take(rows * size + columns, axis=1)


def _unpacked(triangles: Matrix) -> Matrix:
    size = math.isqrt(2 * triangles.shape[1])
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return triangles.take(places, axis=1)
