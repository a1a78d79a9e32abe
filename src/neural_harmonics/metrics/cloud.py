"""The singular values and leverages of rows that need not fit in memory."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neural_harmonics.array_types import Matrix, slices
from neural_harmonics.errors import HarmonicsError

MOST_COLUMNS = 16_384
_VALUES_AT_ONCE = 2**21
# Centring cancels digits, so a spread below this share of the rows' size is only rounding.
_LEAST_SPREAD = 1e-13


class Axes(NamedTuple):
    """The singular values that are not 0, largest first, and their right singular vectors."""

    values: Matrix
    directions: Matrix


class Cloud:
    """Rows of shape (n, d), which are read in blocks. Their moments are computed only once.

    Lengths are in units of the largest value, so that no square overflows.
    """

    def __init__(self, x: ArrayLike) -> None:
        self._x = checked_array(x, "rows", "columns")
        self.rows, self.width = self._x.shape
        require_narrow(min(self._x.shape))
        self._divisor = largest_value(self._x) or 1.0
        if self.rows < self.width:
            # Turning the rows into n coordinates changes no length or angle.
            self._x, self._divisor = np.linalg.qr(np.vstack([*self._blocks()]).T).R.T, 1.0

    @cached_property
    def raw(self) -> Axes:
        mean, scatter = self._moments
        return _axes(scatter + self.rows * np.outer(mean, mean), 0)

    @cached_property
    def centred(self) -> Axes:
        return _axes(self._moments[1], _LEAST_SPREAD * self.raw.values.max(initial=0))

    def axes(self, centre: bool) -> Axes:
        """Return the axes of the centred or the raw rows, and refuse rows that have none."""
        if not len((axes := self.centred if centre else self.raw).values):
            fault = "the same" if len(self.raw.values) else "zero"
            raise HarmonicsError(f"Every row is {fault}, so this measure has no value.")
        return axes

    def leverages(self, rank: int, centre: bool) -> Matrix:
        values, directions = self.axes(centre)
        whitening = directions[:, :rank] / values[:rank]
        origin = self._moments[0] if centre else 0
        squares = (np.square((block - origin) @ whitening).sum(1) for block in self._blocks())
        return np.concatenate([*squares])

    def squared_cosines(self) -> float:
        """Sum the squared cosines of all ordered pairs of rows, each with itself included."""
        gram = np.zeros((self._x.shape[1],) * 2)
        for block in self._blocks():
            if not (lengths := np.linalg.norm(block, axis=1, keepdims=True)).all():
                raise HarmonicsError("A row is zero, so it has no direction. Remove it.")
            block /= lengths
            gram += block.T @ block
        return float(np.square(gram).sum())

    @cached_property
    def _moments(self) -> tuple[Matrix, Matrix]:
        """The mean of the rows, and their centred Gram matrix."""
        # Sums are taken about a first guess at the mean, which keeps the digits of a small spread.
        first = next(self._blocks())
        guess = first[0] + (first - first[0]).mean(0)
        total, gram = np.zeros_like(guess), np.zeros((len(guess), len(guess)))
        for block in self._blocks():
            block -= guess
            total += block.sum(0)
            gram += block.T @ block
        return guess + total / self.rows, gram - np.outer(total, total) / self.rows

    def _blocks(self) -> Iterator[Matrix]:
        for rows in row_slices(self._x):
            yield np.divide(self._x[rows], self._divisor, dtype=np.float64)


def checked_array(x: ArrayLike, *axes: str) -> NDArray[Any]:
    array = np.asarray(x)
    if array.dtype == object:  # As pandas' nullable columns become.
        array = array.astype(np.float64)
    if array.ndim != len(axes) or not array.size or array.dtype.kind not in "buif":
        raise HarmonicsError(
            f"Give real numbers of shape ({', '.join(axes)}), with no side 0. "
            f"These have shape {array.shape} and type {array.dtype}."
        )
    return array


def require_narrow(width: int) -> None:
    if width > MOST_COLUMNS:
        raise HarmonicsError(
            f"{width:,} dimensions are over the limit of {MOST_COLUMNS:,}. Give fewer columns."
        )


def row_slices(x: NDArray[Any]) -> list[slice]:
    return slices(len(x), max(1, _VALUES_AT_ONCE // x[0].size))


def largest_value(x: NDArray[Any]) -> float:
    """Return the largest magnitude in `x`, and refuse a value that is not finite."""
    largest = 0.0
    for rows in row_slices(x):
        extremes = float(x[rows].min()), float(x[rows].max())
        if not all(map(math.isfinite, extremes)):
            row = rows.start + np.argwhere(~np.isfinite(x[rows]))[0, 0]
            raise HarmonicsError(f"Row {row} holds NaN or infinity. Remove such rows.")
        largest = max(largest, *map(abs, extremes))
    return largest


def _axes(gram: Matrix, floor: float) -> Axes:
    squares, directions = np.linalg.eigh(gram)
    rounding = max(len(gram), 32) * np.finfo(float).eps * squares[-1]
    live = np.flatnonzero(squares > max(rounding, floor**2))[::-1]
    return Axes(np.sqrt(squares[live]), directions[:, live])
