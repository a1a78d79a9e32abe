"""The kinds of NumPy array that the numerical packages share, and reading them in blocks."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]
Indices = NDArray[np.intp]
# What a network gives: a row for each image.
Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class Stacked:
    """Arrays that are read as one, with their rows in turn. Joining them would copy them all."""

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        self._arrays, self._starts = arrays, np.cumsum([0, *map(len, arrays)])
        self.shape, self.dtype = (int(self._starts[-1]), *arrays[0].shape[1:]), arrays[0].dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return chain(*self._arrays)

    def __getitem__(self, wanted: Indices | slice) -> NDArray[Any]:
        rows = np.arange(*wanted.indices(len(self))) if isinstance(wanted, slice) else wanted
        found = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for array, start in zip(self._arrays, self._starts, strict=False):
            is_here = (start <= rows) & (rows < start + len(array))
            found[is_here] = array[rows[is_here] - start]
        return found


def slices(count: int, size: int) -> list[slice]:
    """Divide `count` rows into blocks of at most `size`."""
    return [slice(start, start + size) for start in range(0, count, size)]


def as_float32(values: NDArray[Any]) -> Floats:
    """Convert finite numbers, with no copy if they are float32 already."""
    if values.dtype != np.float16:
        return values.astype(np.float32, copy=False)
    # NumPy converts half precision one value at a time. Moving the bits is six times as fast.
    bits = values.view(np.int16).astype(np.int32)
    bits <<= 13
    bits &= ~0x70000000  # Widening copied the sign into the top of the exponent.
    floats = bits.view(np.float32)
    floats *= 2.0**112  # The two formats bias their exponents by 15 and by 127.
    return floats


def unit_rows(values: Floats) -> Floats:
    """Scale each row to length 1, as scikit-learn's `normalize` does. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("ij,ij->i", values, values))
    lengths[lengths < 10 * np.finfo(lengths.dtype).eps] = 1
    return values / lengths[:, None]
