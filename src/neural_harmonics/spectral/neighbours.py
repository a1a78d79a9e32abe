"""Finding near points: exactly where that is quick, and otherwise with faiss."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from neural_harmonics.array_types import Floats, Indices, Mask, Matrix
from neural_harmonics.spectral.shortlist import Cells, squared_lengths
from neural_harmonics.threads import in_threads

_MOST_POINTS_SEARCHED_EXACTLY = 30_000
_MOST_DIMENSIONS_FOR_A_TREE = 8
_CELLS_PROBED = 12
# A shortlist has a few spare points, and pays where it is a small share of them all.
_SPARE, _LARGEST_SHARE_LISTED = 4, 1 / 16
_MOST_QUERIES, _VALUES_AT_ONCE = 2048, 2**21
_MOST_SEARCHED_WHOLE, _COMPONENTS = 10_000, 128


class NeighbourIndex:
    """Euclidean search among `points`. `queries` is how many will be sought, if that is known."""

    def __init__(self, points: Matrix | Floats, queries: int | None = None) -> None:
        # Both searches expand ‖x − y‖², which loses the digits of data far from the origin.
        self._centre = points.mean(0)
        self._unit = float(np.ptp(points, axis=0).max()) or 1.0
        self._points = self._moved(points)
        count, width = points.shape
        self._is_narrow = width <= _MOST_DIMENSIONS_FOR_A_TREE
        self.is_exact = (
            self._is_narrow or count * (queries or count) <= _MOST_POINTS_SEARCHED_EXACTLY**2
        )

    def nearest(self, queries: Matrix | Floats, count: int) -> tuple[Matrix, Indices]:
        """Return the distances to each query's `count` nearest points, in order, and their rows."""
        moved = self._moved(queries)
        if not self.is_exact:
            squares, rows = self._approximate.search(moved.astype(np.float32), count)
            distances, unsure = np.sqrt(squares.clip(0), dtype=np.float64), (rows < 0).any(1)
        elif self._is_narrow or count + _SPARE >= _LARGEST_SHARE_LISTED * len(self._points):
            distances, rows = self._exact.kneighbors(moved, count)
            return distances * self._unit, rows
        else:
            distances, rows, unsure = self._shortlisted(moved, count)
        if unsure.any():
            distances[unsure], rows[unsure] = self._exact.kneighbors(moved[unsure], count)
        return distances * self._unit, rows

    def within(self, queries: Matrix, radius: float) -> tuple[Indices, Indices, Matrix]:
        """For each pair within `radius`, return the query's row, the point's, and the distance."""
        pairs = self._exact.radius_neighbors_graph(
            self._moved(queries), radius / self._unit, mode="distance"
        ).tocoo()
        return pairs.row, pairs.col, pairs.data * self._unit

    def _shortlisted(self, queries: Matrix, count: int) -> tuple[Matrix, Indices, Mask]:
        """Shortlist in float32, and measure in float64.

        The last result marks the queries for which rounding may have left a neighbour off the list.
        """
        points, cells, listed = self._points, self._cells, count + _SPARE
        height = max(1, min(_MOST_QUERIES, _VALUES_AT_ONCE // (listed * points.shape[1])))

        def search(block: Matrix) -> tuple[Matrix, Indices, Mask]:
            rows, squares = cells.shortlist(block, listed + 1)
            rows = rows[:, :-1]
            unlisted = squares[:, -1] - 2 * cells.rounding(squared_lengths(block))
            gaps = points[rows]
            gaps -= block[:, None]
            exact = np.where(rows < 0, np.inf, np.einsum("ijk,ijk->ij", gaps, gaps))
            order = np.lexsort((rows, exact))[:, :count]
            exact, rows = (np.take_along_axis(each, order, 1) for each in (exact, rows))
            return np.sqrt(exact), rows, ~(exact[:, -1] < unlisted)

        found = in_threads(search, np.array_split(queries, math.ceil(len(queries) / height)))
        distances, rows, unsure = map(np.concatenate, zip(*found, strict=True))
        return distances, rows, unsure

    def _moved(self, points: Matrix | Floats) -> Matrix:
        return (points - self._centre) / self._unit

    @cached_property
    def _exact(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        algorithm = "kd_tree" if self._is_narrow else "brute"
        return NearestNeighbors(algorithm=algorithm).fit(self._points)

    @cached_property
    def _cells(self) -> Cells:
        return Cells(self._points)

    @cached_property
    def _approximate(self) -> Any:
        """An inverted file. Unlike a graph index, it is the same however many threads build it."""
        import faiss

        points = np.ascontiguousarray(self._points, np.float32)
        width, cells = points.shape[1], 2 * math.isqrt(len(points))
        index = faiss.IndexIVFFlat(faiss.IndexFlatL2(width), width, cells)
        index.cp.max_points_per_centroid, index.nprobe = 64, _CELLS_PROBED
        index.train(points)
        index.add(points)
        return index


def is_other(nearest: Indices) -> Mask:
    """In a search of some points for themselves, mark all but one place of each list.

    The place left out is the point itself or, if its copies have crowded it out, the last.
    """
    is_self = nearest == np.arange(len(nearest))[:, None]
    is_self[~is_self.any(1), -1] = True
    return ~is_self


def nearest_others(points: Matrix | Floats, count: int) -> tuple[Matrix, Indices]:
    """Return the distances from each point to at most `count` nearest others, and their rows."""
    distances, rows = NeighbourIndex(points).nearest(points, min(count + 1, len(points)))
    kept = is_other(rows)
    return distances[kept].reshape(len(rows), -1), rows[kept].reshape(len(rows), -1)


def search_axes(points: Matrix | Floats) -> Matrix | None:
    """Return the principal axes on which to search centred points, if they are many and wide."""
    if len(points) <= _MOST_SEARCHED_WHOLE or points.shape[1] <= _COMPONENTS:
        return None
    sample = points[:: 1 + len(points) // _MOST_SEARCHED_WHOLE]
    return np.linalg.eigh(sample.T @ sample)[1][:, -_COMPONENTS:]
