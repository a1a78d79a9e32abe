"""Candidates for the nearest points, found in float32 and without searching far parts of space."""

import numpy as np

from neural_harmonics.array_types import Floats, Indices, Matrix

_LARGEST_CELL, _FIRST_CELLS, _AXES, _ROWS_FOR_AXES = 256, 3, 6, 2000


class Cells:
    """The leaves of a k-d tree on the principal axes of some centred points.

    No point is nearer to a query than its cell's box is, so most cells need no search. Those that
    do are searched for many queries at once, by one product of matrices.
    """

    def __init__(self, points: Matrix) -> None:
        self._axes = _principal_axes(points[:: 1 + len(points) // _ROWS_FOR_AXES])
        places, squares = (points @ self._axes).astype(np.float32), np.square(points).sum(1)
        cells = _leaves(places)
        self._rows = np.array([np.resize(rows, len(cells[0])) for rows in cells])
        boxes = places[self._rows]
        self._low, self._high, self._middle = boxes.min(1), boxes.max(1), boxes.mean(1)
        self._largest_square = squares.max()
        # These give a score, ‖x − y‖² − ‖x‖², from [x, 1]. The filling of a short cell is far away.
        factors = np.column_stack([-2 * points, squares]).astype(np.float32)[self._rows]
        for cell, rows in zip(factors, cells, strict=True):
            cell[len(rows) :, -1] = np.finfo(np.float32).max
        self._factors = np.ascontiguousarray(factors.swapaxes(1, 2))

    def shortlist(self, queries: Matrix, count: int) -> tuple[Indices, Matrix]:
        """Each query's `count` rows, filled out with −1, and a floor on other squared distances."""
        extended = np.column_stack([queries, np.ones(len(queries))]).astype(np.float32)
        places, squares = (queries @ self._axes).astype(np.float32), np.square(queries).sum(1)
        scales = squares + self._largest_square
        rounding = extended.shape[1] * np.finfo(np.float32).eps * scales
        limits = self._limits(extended, places, count)
        is_near = self._squares_to_boxes(places) <= limits + squares + 2 * rounding
        found = []
        for factors, rows, wanted in zip(self._factors, self._rows, is_near, strict=True):
            askers = np.flatnonzero(wanted)
            scores = extended[askers] @ factors
            hits = np.flatnonzero(scores < limits[askers, None])
            found.append((askers[hits // len(rows)], rows[hits % len(rows)], scores.ravel()[hits]))
        askers, rows, scores = map(np.concatenate, zip(*found, strict=True))

        # One key sorts by query and then by score, far faster than two keys do.
        order = np.argsort(4 * askers + scores / scales[askers])
        totals = np.bincount(askers, minlength=len(queries))[:, None]
        ranks = np.arange(count + 1)
        best = np.where(ranks < totals, totals.cumsum()[:, None] - totals + ranks, -1)
        best = np.append(order, -1)[best]
        unlisted = np.minimum(limits, np.append(scores, np.inf)[best[:, -1]])
        return np.append(rows, -1)[best[:, :-1]], unlisted + squares - 2 * rounding

    def _limits(self, extended: Floats, places: Floats, count: int) -> Floats:
        """A score that `count` points reach, from the few cells whose middles are nearest."""
        size = self._rows.shape[1]
        first = min(_FIRST_CELLS + count // size, len(self._rows))
        apart = np.square(self._middle).sum(1) - 2 * places @ self._middle.T
        chosen = apart.argpartition(first - 1)[:, :first].ravel()
        scores = np.empty((len(chosen), size), np.float32)
        for cell, factors in enumerate(self._factors):
            slots = np.flatnonzero(chosen == cell)
            scores[slots] = extended[slots // first] @ factors
        return np.partition(scores.reshape(len(places), -1), count)[:, count]

    def _squares_to_boxes(self, places: Floats) -> Floats:
        """Shape (cells, queries)."""
        total = np.zeros((len(self._low), len(places)), np.float32)
        for place, low, high in zip(places.T.copy(), self._low.T, self._high.T, strict=True):
            total += np.square(place - place.clip(low[:, None], high[:, None]))
        return total


def _principal_axes(sample: Matrix) -> Matrix:
    """Roughly, by power iteration. Any orthonormal axes give a right answer."""
    axes = sample[:_AXES].T
    for _ in range(4):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return axes


def _leaves(places: Floats) -> list[Indices]:
    """Halve the rows along their widest axis until they are few. The first leaf is the largest."""
    leaves = [np.arange(len(places))]
    while len(leaves[0]) > _LARGEST_CELL:
        ordered = (rows[places[rows, places[rows].var(0).argmax()].argsort()] for rows in leaves)
        leaves = [half for rows in ordered for half in np.array_split(rows, 2)]
    return leaves
