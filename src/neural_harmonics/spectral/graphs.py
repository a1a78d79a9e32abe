"""Weighted graphs, as sparse symmetric matrices."""

import hashlib
import math
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from neural_harmonics.array_types import Indices, Matrix
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.spectral.neighbours import NeighbourIndex, is_other

Affinity = Literal["gaussian", "von_mises_fisher", "connectivity"]
Graph: TypeAlias = sparse.csr_array

# A weaker edge than e⁻¹⁸ would leave its point's coordinates to rounding error.
_LARGEST_EXPONENT = 18.0
# A new point's edges are sought among this many times `n_neighbors` of its nearest points.
_CANDIDATES = 4


class PointGraph:
    """The graph of some points, and the edges that a new point would have in it.

    Attributes:
        weights: The graph.
    """

    def __init__(
        self,
        points: Matrix,
        n_neighbors: int,
        radius: float | None = None,
        affinity: Affinity = "gaussian",
        bandwidth: float | None = None,
    ) -> None:
        require_count("n_neighbors", n_neighbors)
        for name, length in [("radius", radius), ("bandwidth", bandwidth)]:
            require(length is None or 0 < length < math.inf, name, length, "above 0, or None")
        if affinity not in get_args(Affinity):
            raise unknown("affinity", affinity, get_args(Affinity))
        self._affinity, self._radius, self._bandwidth = affinity, radius, bandwidth
        self._size, self._neighbours = len(points), min(n_neighbors, len(points) - 1)
        points = self._placed(points)
        self._index = NeighbourIndex(points)
        if radius is None:
            distances, columns = self._index.nearest(points, self._neighbours + 1)
            self._reach, kept = distances[:, -1], is_other(columns)
            rows, columns, distances = np.nonzero(kept)[0], columns[kept], distances[kept]
            scales = self._reach[rows]
        else:
            pairs = self._index.within(points, radius)
            rows, columns, distances = (part[pairs[0] != pairs[1]] for part in pairs)
            if not len(rows):
                raise HarmonicsError(f"No two points lie within {radius:g}. Raise the radius.")
            scales = self._typical_length = np.median(distances)
        if bandwidth and np.median(distances) > bandwidth * _LARGEST_EXPONENT**0.5:
            raise HarmonicsError(
                f"A bandwidth of {bandwidth:g} leaves most edges no weight, since a typical one is "
                f"{np.median(distances):.3g} long. Raise it, or leave it to follow the data."
            )
        directed = self._edges(rows, columns, distances, scales, self._size)
        self.weights: Graph = directed.maximum(directed.T).tocsr()

    def edges_of(self, queries: Matrix) -> Graph:
        """Return the weights from each query to the points. Every query gets at least one edge."""
        queries = self._placed(queries)
        if self._radius is None:
            count = min(self._size, _CANDIDATES * self._neighbours)
            distances, columns = self._index.nearest(queries, count)
            reach = np.maximum(distances[:, [self._neighbours - 1]], self._reach[columns])
            near = distances <= reach
            edges = np.nonzero(near)[0], columns[near], distances[near]
            return self._edges(*edges, reach[near], len(queries))
        rows, columns, distances = self._index.within(queries, self._radius)
        if len(alone := np.setdiff1d(np.arange(len(queries)), rows)):
            gaps, nearest = self._index.nearest(queries[alone], 1)
            rows, columns = np.append(rows, alone), np.append(columns, nearest)
            distances = np.append(distances, gaps)
        return self._edges(rows, columns, distances, self._typical_length, len(queries))

    def _placed(self, points: Matrix) -> Matrix:
        # On the unit sphere, exp(κ(cos − 1)) is the Gaussian of bandwidth √(2/κ).
        return unit_rows(points) if self._affinity == "von_mises_fisher" else points

    def _edges(
        self, rows: Indices, columns: Indices, distances: Matrix, scales: Any, height: int
    ) -> Graph:
        weights = np.ones_like(distances)
        if self._affinity != "connectivity":
            ratios = distances / np.maximum(self._bandwidth or scales, np.finfo(float).tiny)
            weights = np.exp(-np.square(ratios.clip(max=_LARGEST_EXPONENT**0.5)))
        # scikit-learn takes only 32-bit indices, and they multiply faster.
        places = rows.astype(np.int32), columns.astype(np.int32)
        return sparse.csr_array((weights, places), shape=(height, self._size))


def neighbour_graph(
    points: ArrayLike,
    *,
    n_neighbors: int = 15,
    radius: float | None = None,
    affinity: Affinity = "gaussian",
    bandwidth: float | None = None,
) -> Graph:
    """Join each point to its nearest, or to all within a radius. No point is joined to itself.

    Args:
        points: Shape (n, d).
        n_neighbors: Two points are joined if either is among this many nearest to the other.
        radius: Join the points within this distance instead.
        affinity: An edge's weight: exp(−distance²/σ²) if gaussian; the same between the rows
            scaled to unit length if von_mises_fisher; and 1 if connectivity.
        bandwidth: σ. By default it is the larger of the two points' distances to their last
            neighbour or, with a radius, the median length of an edge.
    """
    from sklearn.utils import check_array  # It is slow to import, and every encoder imports this.

    checked = check_array(points, dtype=np.float64, ensure_min_samples=2)
    return PointGraph(checked, n_neighbors, radius, affinity, bandwidth).weights


def augmentation_graph(images: int, views: int) -> Graph:
    """Join the views of each image by a block of ones. View v of image i is row i · views + v."""
    require_count("images", images)
    require_count("views", views)
    return sparse.csr_array(sparse.kron(sparse.eye_array(images), np.ones((views, views))))


def joined_sets(count: int, pairs: Indices) -> Indices:
    """Number the sets that `count` nodes fall into, once the two nodes of each pair are joined."""
    edges = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return connected_components(edges, directed=False)[1].astype(np.intp)


def checked_weights(weights: Any) -> Graph:
    """Check a user's weights, which may be rectangular, and return a sparse copy."""
    from sklearn.utils import check_array

    array = check_array(weights, accept_sparse="csr", dtype=np.float64)
    graph = sparse.csr_array(array, copy=True)
    if graph.nnz and graph.data.min() < 0:
        raise HarmonicsError(
            f"Negative values in data: a weight is {graph.data.min():g}. "
            "Give similarities of 0 or more."
        )
    graph.eliminate_zeros()
    return graph


def checked_graph(weights: Any) -> Graph:
    graph = checked_weights(weights)
    require(graph.shape[0] == graph.shape[1], "The weights' shape", graph.shape, "square")
    if abs(graph - graph.T).max() > 1e-6 * graph.max():
        raise HarmonicsError("The weights are not symmetric. Give (W + W.T) / 2.")
    return ((graph + graph.T) / 2).tocsr()


def unit_rows(points: Matrix) -> Matrix:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    if not lengths.all():
        raise HarmonicsError(f"Row {lengths.argmin()} is all zeros, so it has no direction.")
    return points / lengths


def fingerprints(points: Matrix) -> list[bytes]:
    """Hash each row, so that equal rows get equal keys. Adding 0 turns −0 into 0."""
    return [hashlib.blake2b((row + 0.0).tobytes(), digest_size=16).digest() for row in points]


def require_count(name: str, value: object) -> None:
    is_count = isinstance(value, Integral) and int(value) >= 1
    require(is_count, name, value, "a whole number of 1 or more")
