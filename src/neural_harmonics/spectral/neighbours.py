"""Finding near points: exactly where that is quick, and otherwise with faiss."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from neural_harmonics.array_types import Indices, Matrix

_MOST_POINTS_SEARCHED_EXACTLY = 30_000
_MOST_DIMENSIONS_FOR_A_TREE = 8
_CELLS_PROBED = 12


class NeighbourIndex:
    """Euclidean search among `points`."""

    def __init__(self, points: Matrix) -> None:
        # Both searches expand ‖x − y‖², which loses the digits of data far from the origin.
        self._centre = points.mean(0)
        self._unit = float(np.ptp(points, axis=0).max()) or 1.0
        self._points = self._moved(points)
        count, width = points.shape
        self.is_exact = (
            count <= _MOST_POINTS_SEARCHED_EXACTLY or width <= _MOST_DIMENSIONS_FOR_A_TREE
        )

    def nearest(self, queries: Matrix, count: int) -> tuple[Matrix, Indices]:
        """The distances to each query's `count` nearest points, in order, and their rows."""
        moved = self._moved(queries)
        if self.is_exact:
            distances, rows = self._exact.kneighbors(moved, count)
        else:
            squares, rows = self._approximate.search(moved.astype(np.float32), count)
            distances = np.sqrt(squares.clip(0), dtype=np.float64)
            if (short := (rows < 0).any(1)).any():
                distances[short], rows[short] = self._exact.kneighbors(moved[short], count)
        return distances * self._unit, rows

    def within(self, queries: Matrix, radius: float) -> tuple[Indices, Indices, Matrix]:
        """Every pair within `radius`: the query's row, the point's row, and their distance."""
        pairs = self._exact.radius_neighbors_graph(
            self._moved(queries), radius / self._unit, mode="distance"
        ).tocoo()
        return pairs.row, pairs.col, pairs.data * self._unit

    def _moved(self, points: Matrix) -> Matrix:
        return (points - self._centre) / self._unit

    @cached_property
    def _exact(self) -> NearestNeighbors:
        is_narrow = self._points.shape[1] <= _MOST_DIMENSIONS_FOR_A_TREE
        return NearestNeighbors(algorithm="kd_tree" if is_narrow else "brute").fit(self._points)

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
