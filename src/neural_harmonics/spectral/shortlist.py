"""The nearest points in float32, found without searching far parts of space."""

from typing import NamedTuple, Self

import numpy as np

from neural_harmonics.array_types import Floats, Indices, Matrix

_SMALLEST_CELL_LIMIT, _POINTS_SEARCHED_FIRST = 256, 768
_AXES, _ROWS_FOR_AXES = 6, 2000
# If more than this share of the queries need a cell, picking them out costs more than it saves.
_MOST_PICKED = 0.8

# For each pair that was found, the query, the point's row and its score.
_Hits = tuple[Indices, Indices, Floats]


class Shortlist(NamedTuple):
    """For each query, some rows and its squared distances to them, nearest first.

    An empty place holds the row −1 and an infinite distance.
    """

    rows: Indices
    squares: Floats

    @classmethod
    def empty(cls, queries: int, count: int) -> Self:
        return cls(np.full((queries, count), -1), np.full((queries, count), np.inf, np.float32))

    def merge(self, askers: Indices | slice, rows: Indices, squares: Floats) -> None:
        """Offer more rows to some of the queries, each of which keeps its nearest."""
        rows = np.hstack([self.rows[askers], rows])
        squares = np.hstack([self.squares[askers], squares])
        order = squares.argsort()[:, : self.rows.shape[1]]
        self.rows[askers] = np.take_along_axis(rows, order, 1)
        self.squares[askers] = np.take_along_axis(squares, order, 1)


class Cells:
    """The leaves of a k-d tree on the principal axes of some centred points.

    No point is nearer to a query than its cell's box is, so most cells need no search. Those that
    do are searched for many queries at once, by one product of matrices.

    Args:
        points: Shape (n, d).
        first_row: The number that results give to the first point, if these are part of a table.
    """

    def __init__(self, points: Matrix | Floats, first_row: int = 0) -> None:
        self._axes = principal_axes(points, _AXES)
        places, squares = (points @ self._axes).astype(np.float32), squared_lengths(points)
        # Boxes rule out little in many dimensions, and larger cells multiply faster.
        cells = _leaves(places, max(_SMALLEST_CELL_LIMIT, 2 * points.shape[1]))
        rows = np.array([np.resize(cell, len(cells[0])) for cell in cells])
        self._rows, boxes = first_row + rows, places[rows]
        self._low, self._high, self._middle = boxes.min(1), boxes.max(1), boxes.mean(1)
        self._largest_square = squares.max()
        # The factors turn [x, 1] into a score, ‖x − y‖² − ‖x‖².
        self._factors = np.empty((len(cells), points.shape[1] + 1, len(cells[0])), np.float32)
        for factors, padded, cell in zip(self._factors, rows, cells, strict=True):
            factors[:-1], factors[-1] = -2 * points[padded].T, squares[padded]
            factors[-1, len(cell) :] = np.finfo(np.float32).max  # The padding is never near.

    def rounding(self, squares: Matrix | Floats) -> Matrix:
        """Bound the error of the squared distances from queries with these squared lengths."""
        return self._factors.shape[1] * np.finfo(np.float32).eps * (squares + self._largest_square)

    def shortlist(
        self, queries: Matrix | Floats, count: int, within: Floats | None = None
    ) -> Shortlist:
        """Find each query's `count` nearest points. `within` caps their squared distances."""
        extended = np.ones((len(queries), queries.shape[1] + 1), np.float32)
        extended[:, :-1] = queries
        places = (queries @ self._axes).astype(np.float32)
        squares = squared_lengths(queries).astype(np.float32)
        found: list[_Hits] = []
        is_unseen = np.ones((len(self._rows), len(queries)), bool)
        if within is None:
            chosen = self._first_cells(places, count)
            limits, hits = self._best_in(chosen, extended, count)
            found.append(hits)
            np.put_along_axis(is_unseen.T, chosen, False, 1)
        else:
            limits = within - squares
        is_near = self._squares_to_boxes(places) <= limits + squares + self.rounding(squares)
        for factors, rows, wanted in zip(
            self._factors, self._rows, is_near & is_unseen, strict=True
        ):
            askers = np.flatnonzero(wanted)
            scores = _scores(extended, askers, factors)
            at = np.flatnonzero(scores < limits[askers, None])
            found.append((askers[at // len(rows)], rows[at % len(rows)], scores.ravel()[at]))
        askers, rows, scores = map(np.concatenate, zip(*found, strict=True))

        # One key sorts by query and then by score, far faster than two keys do.
        order = np.argsort(4 * askers + scores / (squares + self._largest_square + 1e-30)[askers])
        totals, ranks = np.bincount(askers, minlength=len(queries))[:, None], np.arange(count)
        best = np.where(ranks < totals, totals.cumsum()[:, None] - totals + ranks, -1)
        best = np.append(order, -1)[best]
        listed = np.append(scores, np.float32(np.inf))[best] + squares[:, None]
        return Shortlist(np.append(rows, -1)[best], listed)

    def _first_cells(self, places: Floats, count: int) -> Indices:
        """Choose for each query the nearest few cells, which hold at least `count` points."""
        size = self._rows.shape[1]
        wanted = max(1, _POINTS_SEARCHED_FIRST // size) + count // max(1, size - 1)
        apart = squared_lengths(self._middle) - 2 * places @ self._middle.T
        return apart.argpartition(min(wanted, len(self._rows)) - 1)[:, :wanted]

    def _best_in(self, chosen: Indices, extended: Floats, count: int) -> tuple[Floats, _Hits]:
        """Return the score that `count` points of each query's cells reach, and those points."""
        scores = np.empty((*chosen.shape, self._rows.shape[1]), np.float32)
        for cell, factors in enumerate(self._factors):
            askers, slots = np.divmod(np.flatnonzero(chosen == cell), chosen.shape[1])
            scores[askers, slots] = _scores(extended, askers, factors)
        limits = np.partition(scores.reshape(len(chosen), -1), count - 1)[:, count - 1]
        at = np.flatnonzero(scores <= limits[:, None, None])
        askers, slots, members = np.unravel_index(at, scores.shape)
        return limits, (askers, self._rows[chosen[askers, slots], members], scores.ravel()[at])

    def _squares_to_boxes(self, places: Floats) -> Floats:
        """Return the squared distances from boxes to queries, of shape (cells, queries)."""
        total = np.zeros((len(self._low), len(places)), np.float32)
        for place, low, high in zip(places.T.copy(), self._low.T, self._high.T, strict=True):
            total += np.square(place - place.clip(low[:, None], high[:, None]))
        return total


def principal_axes(points: Matrix | Floats, count: int, steps: int = 4) -> Matrix | Floats:
    """Find orthonormal columns near the principal axes of centred points, by power iteration."""
    sample = points[:: 1 + (len(points) - 1) // _ROWS_FOR_AXES]
    axes = sample[:count].T
    for _ in range(steps):
        axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
    return axes


def squared_lengths(points: Matrix | Floats) -> Floats:
    return np.vecdot(points, points)


def _scores(extended: Floats, askers: Indices, factors: Floats) -> Floats:
    if len(askers) <= _MOST_PICKED * len(extended):
        return extended[askers] @ factors
    scores = extended @ factors
    return scores if len(askers) == len(extended) else scores[askers]


def _leaves(places: Floats, largest: int) -> list[Indices]:
    """Halve the rows along their widest axis until they are few. The first leaf is the largest."""
    leaves = [np.arange(len(places))]
    while len(leaves[0]) > largest:
        ordered = (rows[places[rows, places[rows].var(0).argmax()].argsort()] for rows in leaves)
        leaves = [half for rows in ordered for half in np.array_split(rows, 2)]
    return leaves
