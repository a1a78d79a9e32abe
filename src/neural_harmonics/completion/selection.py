"""Choosing the rank and the shrinkage by the error on cells that the fit did not see."""

import math
from typing import NamedTuple

import numpy as np

from neural_harmonics.array_types import Matrix
from neural_harmonics.completion.entries import Entries, column_means, rows_of, subset
from neural_harmonics.completion.factors import Factors, products

# A narrow table fits better when its factors are added a few at a time.
_FIRST_RANK, _FIRST_RANK_IF_NARROW, _NARROW = 16, 8, 64
_SHRINKAGES = (1.0, 0.5, 2.0, 4.0, 8.0)
_MOST_HELD_OUT = 100_000
# A simpler model wins unless it is worse by more than this share.
_NEGLIGIBLE = 0.003
_SEARCH_TOLERANCE, _FINAL_TOLERANCE = 2e-2, 2e-3


class Choice(NamedTuple):
    """The model, refitted to every cell, with its held-out error and that of column means."""

    factors: Factors
    shrinkage: float
    error: float
    baseline_error: float


def choose(
    entries: Entries, ranks: range, shrinkage: float | None, rng: np.random.Generator
) -> Choice:
    """Double the rank until the last quarter of the factors is of no use, then cut those off."""
    is_held = np.zeros(entries.nnz, dtype=bool)
    is_held[rng.choice(entries.nnz, held_out_count(entries.nnz), replace=False)] = True
    seen, held = subset(entries, ~is_held), subset(entries, is_held)
    rows, columns = rows_of(held), held.indices

    model, rank = Factors.of_means(entries.shape[1]), ranks[0]
    first = _FIRST_RANK if min(entries.shape) > _NARROW else _FIRST_RANK_IF_NARROW
    while model.rank < ranks[-1] and rank >= 0.75 * model.rank:
        wider = min(max(first, 2 * model.rank, rank), ranks[-1])
        model = model.widened(seen, wider, int(rng.integers(2**31)))
        model = model.refined(seen, _SEARCH_TOLERANCE)
        # Rolling the offset to the front makes column k the prediction from k factors.
        terms = np.roll(model.rows(seen)[rows] * model.columns[columns], 1, axis=1)
        errors = [_error(guess, held) for guess in terms.cumsum(1).T[ranks[0] :]]
        rank = ranks[0] + _first_good(errors)

    model = model.truncated(rank).refined(seen, _SEARCH_TOLERANCE)
    tried, errors = _SHRINKAGES if shrinkage is None else (shrinkage,), []
    for each in tried:
        errors.append(_error(products(model.rows(seen, each), model.columns, rows, columns), held))
        if each > 1 and _first_good(errors) < len(errors) - 1:
            break  # More shrinkage did not help, so yet more will not.
    best = _first_good(errors)
    baseline = _error(column_means(seen, seen.data)[columns], held)
    return Choice(model.refined(entries, _FINAL_TOLERANCE), tried[best], errors[best], baseline)


def held_out_count(cells: int) -> int:
    return min(cells // (5 if cells < 5000 else 10), _MOST_HELD_OUT)


def _error(guesses: Matrix, held: Entries) -> float:
    return float(np.sqrt(np.square(guesses - held.data).mean())) if held.nnz else math.nan


def _first_good(errors: list[float]) -> int:
    return int(np.argmax(np.array(errors) <= (1 + _NEGLIGIBLE) * min(errors) + 1e-6))
