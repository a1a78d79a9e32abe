"""The nearest rows by cosine in a table that is too large to copy. It is searched in parts."""

from collections.abc import Callable
from functools import partial

import numpy as np

from neural_harmonics.array_types import Floats, Indices, as_float32, slices
from neural_harmonics.spectral.shortlist import Cells, Shortlist, principal_axes, squared_lengths
from neural_harmonics.threads import in_threads

_VALUES_AT_ONCE, _VALUES_IN_CACHE, _MOST_QUERIES = 2**21, 2**18, 1024
# Pixels and most features are so correlated that short sketches rule out nearly every pair.
_FEWEST_SKETCHED, _ROWS_SAMPLED, _COMPONENTS, _LEAST_VARIANCE_KEPT = 5000, 2000, 384, 0.9
# Sketches propose this many candidates for each neighbour that is wanted.
_CANDIDATES = 16


def nearest_by_cosine(table: Floats, queries: Floats, count: int) -> Indices:
    """Find the `count` rows of `table` nearest to each query, up to the rounding of float32.

    Both arrays may be in half precision. A row of zeros has a cosine of 0 with every other.
    """
    sample = _directions(table[:: 1 + len(table) // _ROWS_SAMPLED])
    # Features share a large mean direction, which would use up the digits of float32.
    centre = sample.mean(0)
    sample -= centre

    def centred(rows: Floats) -> Floats:
        directions = _directions(rows)
        directions -= centre
        return directions

    axes = _axes_of_sketch(sample) if len(table) >= _FEWEST_SKETCHED else None
    if axes is None:
        return _search(table, centred, queries, centred, count).rows

    def sketch(rows: Floats) -> Floats:
        """Keep each row's leading components and the length of the rest.

        Two sketches are never farther apart than their rows are.
        """
        points = centred(rows)
        leading = points @ axes
        rest = (squared_lengths(points) - squared_lengths(leading)).clip(0)
        return np.column_stack([leading, np.sqrt(rest)])

    def sketched(rows: Floats) -> Floats:
        parts = slices(len(rows), _VALUES_AT_ONCE // rows.shape[1])
        return np.vstack(in_threads(sketch, [rows[part] for part in parts]))

    listed = min(_CANDIDATES * count, len(table))
    candidates = _search(table, sketched, sketched(queries), np.asarray, listed)
    found = _measured(table, queries, candidates, count)
    if (unsure := found.squares[:, -1] > candidates.squares[:, -1]).any():
        found.rows[unsure] = _search(table, centred, queries[unsure], centred, count).rows
    return found.rows


def _axes_of_sketch(sample: Floats) -> Floats | None:
    """Return the leading principal axes, or None if they leave out too much of the variance."""
    if sample.shape[1] < _COMPONENTS:
        return None
    count = min(_COMPONENTS, sample.shape[1] // 3)
    axes = as_float32(principal_axes(sample, count, steps=2))
    kept = squared_lengths(sample @ axes).sum()
    return axes if kept > _LEAST_VARIANCE_KEPT * squared_lengths(sample).sum() else None


def _search(
    table: Floats,
    place_rows: Callable[[Floats], Floats],
    queries: Floats,
    place_queries: Callable[[Floats], Floats],
    count: int,
) -> Shortlist:
    """Search by Euclidean distance, among the points that the two functions make of the rows."""
    found, width = Shortlist.empty(len(queries), count), place_rows(table[:1]).shape[1]
    height = max(count, _VALUES_AT_ONCE // max(width, _COMPONENTS))

    def search(cells: Cells, is_first: bool, part: slice) -> None:
        within = None if is_first else found.squares[part, -1]
        found.merge(part, *cells.shortlist(place_queries(queries[part]), count, within))

    for shard in slices(len(table), max(height, 2048)):
        cells = Cells(place_rows(table[shard]), shard.start)
        parts = slices(len(queries), min(_MOST_QUERIES, height))
        in_threads(partial(search, cells, not shard.start), parts)
        del cells  # The next shard needs its memory.
    return found


def _measured(table: Floats, queries: Floats, candidates: Shortlist, count: int) -> Shortlist:
    """Measure the candidates in full and in order, until their sketches rule out the rest."""
    found = Shortlist.empty(len(queries), count)

    def measure(columns: slice, askers: Indices) -> None:
        rows = candidates.rows[askers, columns]
        near, asked = as_float32(table[rows]), _directions(queries[askers])
        lengths = np.sqrt(squared_lengths(near)).clip(1e-30)
        found.merge(askers, rows, 2 - 2 * np.vecdot(near, asked[:, None, :-1]) / lengths)

    for columns in slices(candidates.rows.shape[1], count):
        askers = np.flatnonzero(candidates.squares[:, columns.start] < found.squares[:, -1])
        parts = slices(len(askers), 1 + _VALUES_IN_CACHE // (count * table.shape[1]))
        in_threads(partial(measure, columns), [askers[part] for part in parts])
    return found


def _directions(rows: Floats) -> Floats:
    """Scale the rows to length 1. A row of zeros points along an extra axis."""
    directions = np.empty((len(rows), rows.shape[1] + 1), np.float32)
    for part in slices(len(rows), 1 + _VALUES_IN_CACHE // rows.shape[1]):
        values = as_float32(rows[part])
        lengths = np.sqrt(squared_lengths(values))
        np.multiply(values, 1 / lengths.clip(1e-30)[:, None], out=directions[part, :-1])
        directions[part, -1] = lengths == 0
    return directions
