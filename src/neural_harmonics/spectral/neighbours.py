"""Finding near points: exactly where that is quick, and otherwise with faiss."""

import math
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import ThreadpoolController

from neural_harmonics.array_types import Features, Indices, Mask, Matrix

_MOST_POINTS_SEARCHED_EXACTLY = 30_000
_MOST_DIMENSIONS_FOR_A_TREE = 8
_CELLS_PROBED = 12
# A shortlist has this many spare points, and is drawn from groups of this many.
_SPARE, _GROUP = 4, 16
_VALUES_AT_ONCE = 2**20
_THREADS = ThreadpoolController()


class NeighbourIndex:
    """Euclidean search among `points`."""

    def __init__(self, points: Matrix) -> None:
        # Both searches expand ‖x − y‖², which loses the digits of data far from the origin.
        self._centre = points.mean(0)
        self._unit = float(np.ptp(points, axis=0).max()) or 1.0
        self._points = self._moved(points)
        count, width = points.shape
        self._is_narrow = width <= _MOST_DIMENSIONS_FOR_A_TREE
        self.is_exact = self._is_narrow or count <= _MOST_POINTS_SEARCHED_EXACTLY

    def nearest(self, queries: Matrix, count: int) -> tuple[Matrix, Indices]:
        """The distances to each query's `count` nearest points, in order, and their rows."""
        moved = self._moved(queries)
        if not self.is_exact:
            squares, rows = self._approximate.search(moved.astype(np.float32), count)
            distances, unsure = np.sqrt(squares.clip(0), dtype=np.float64), (rows < 0).any(1)
        elif self._is_narrow or len(self._points) <= _GROUP * (count + _SPARE):
            distances, rows = self._exact.kneighbors(moved, count)
            return distances * self._unit, rows
        else:
            distances, rows, unsure = self._shortlisted(moved, count)
        if unsure.any():
            distances[unsure], rows[unsure] = self._exact.kneighbors(moved[unsure], count)
        return distances * self._unit, rows

    def within(self, queries: Matrix, radius: float) -> tuple[Indices, Indices, Matrix]:
        """Every pair within `radius`: the query's row, the point's row, and their distance."""
        pairs = self._exact.radius_neighbors_graph(
            self._moved(queries), radius / self._unit, mode="distance"
        ).tocoo()
        return pairs.row, pairs.col, pairs.data * self._unit

    def _shortlisted(self, queries: Matrix, count: int) -> tuple[Matrix, Indices, Mask]:
        """Shortlist in float32, and measure in float64.

        The last result marks the queries for which rounding may have left a neighbour off the list.
        """
        points, factors, listed = self._points, self._factors, count + _SPARE
        width, squares = len(factors), np.square(queries).sum(1)
        rounding = width * np.finfo(np.float32).eps * (squares + factors[-1, : len(points)].max())
        height = max(_GROUP, _VALUES_AT_ONCE // max(len(points), listed * width))

        def search(start: int) -> tuple[Matrix, Indices, Mask]:
            block = slice(start, start + height)
            extended = np.ones((len(queries[block]), width), np.float32)
            extended[:, :-1] = queries[block]
            scores, rows = _smallest(extended @ factors, listed)
            gaps = points[rows] - queries[block, None]
            exact = np.einsum("ijk,ijk->ij", gaps, gaps)
            order = np.lexsort((rows, exact))[:, :count]
            exact, rows = (np.take_along_axis(each, order, 1) for each in (exact, rows))
            unlisted = scores.max(1) + squares[block] - 2 * rounding[block]
            return np.sqrt(exact), rows, ~(exact[:, -1] < unlisted)

        # Most of the work is not in BLAS, so its threads are put to better use on whole blocks.
        blas = _THREADS.select(user_api="blas")
        workers = max((each["num_threads"] for each in blas.info()), default=1)
        with blas.limit(limits=1), ThreadPoolExecutor(workers) as pool:
            found = pool.map(search, range(0, len(queries), height))
            distances, rows, unsure = map(np.concatenate, zip(*found, strict=True))
        return distances, rows, unsure

    def _moved(self, points: Matrix) -> Matrix:
        return (points - self._centre) / self._unit

    @cached_property
    def _exact(self) -> NearestNeighbors:
        return NearestNeighbors(algorithm="kd_tree" if self._is_narrow else "brute").fit(
            self._points
        )

    @cached_property
    def _factors(self) -> Features:
        """Columns that give ‖x − y‖² − ‖x‖² from [x, 1]. Far ones fill the last groups."""
        count, width = self._points.shape
        factors = np.zeros((width + 1, count + -count % _GROUP), np.float32)
        factors[:-1, :count], factors[-1] = -2 * self._points.T, np.finfo(np.float32).max
        factors[-1, :count] = np.square(self._points).sum(1)
        return factors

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


def _smallest(scores: Features, count: int) -> tuple[Features, Indices]:
    """Each row's `count` smallest and their columns. They lie in the groups of smallest minimum."""
    height, groups = len(scores), scores.shape[1] // _GROUP
    best = scores.reshape(height, _GROUP, groups).min(1).argpartition(count - 1)[:, None, :count]
    columns = (best + groups * np.arange(_GROUP)[:, None]).reshape(height, -1)
    scores = np.take_along_axis(scores, columns, 1)
    kept = scores.argpartition(count - 1)[:, :count]
    return np.take_along_axis(scores, kept, 1), np.take_along_axis(columns, kept, 1)
