"""Seeded choices of rows, class by class."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.spectral.graphs import joined_sets

Labels = NDArray[np.intp]
Rows = NDArray[np.intp]


def hold_out(
    labels: Labels, share: float, seed: int, groups: Labels | None = None
) -> tuple[Rows, Rows]:
    """Return the rows kept and those held out. Each class keeps a row, and groups stay whole."""
    held = np.zeros(len(labels), dtype=bool)
    if groups is None or len(np.unique(groups)) == len(groups):
        for rows in _shuffled_classes(labels, seed):
            held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    else:
        held = np.isin(groups, _groups_to_hold(labels, groups, share, seed))
    return np.flatnonzero(~held), np.flatnonzero(held)


def strata_of(answers: NDArray[Any]) -> Labels:
    """Classes are their own strata. Tags and numbers have only one."""
    return answers if answers.dtype.kind == "i" else np.zeros(len(answers), np.intp)


def per_class(labels: Labels, count: int, seed: int) -> Rows:
    """Return `count` rows of each class, or all the rows of a smaller one."""
    return np.concatenate([rows[:count] for rows in _shuffled_classes(labels, seed)])


def assign_folds(labels: Labels, groups: Labels, count: int, seed: int) -> Labels:
    """Deal whole groups into `count` folds, class by class, so that each class is spread out."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((np.random.default_rng(seed).random(len(firsts)), labels[firsts]))
    return (np.argsort(order) % count)[members]


def linked(*columns: Sequence[Hashable | None]) -> Labels:
    """Number the groups of rows that are joined, through any chain, by sharing a value."""
    links = []
    for column in columns:
        first: dict[Hashable, int] = {}
        links += [(row, first.setdefault(v, row)) for row, v in enumerate(column) if v is not None]
    return joined_sets(len(columns[0]), np.array(links, np.intp).reshape(-1, 2))


def _shuffled_classes(labels: Labels, seed: int) -> list[Rows]:
    rng = np.random.default_rng(seed)
    return [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]


def _groups_to_hold(labels: Labels, groups: Labels, share: float, seed: int) -> list[int]:
    """Take each group that brings the classes nearer their share, or that tests a new class."""
    order = np.argsort(groups, kind="stable")
    names, starts = np.unique(groups[order], return_index=True)
    ordered, sizes = labels[order], np.diff(starts, append=len(order))
    totals = np.bincount(labels)
    held = np.zeros_like(totals)
    chosen: list[int] = []
    shuffled = np.random.default_rng(seed).permutation(len(names))
    # The second pass takes the smallest groups first, since it overshoots the share.
    for is_second, tried in enumerate([shuffled, shuffled[sizes[shuffled].argsort(kind="stable")]]):
        taken = set(chosen)
        # Once every class has this many, no further group would be taken.
        enough = totals > 0 if is_second else share * totals - 0.49
        for group in (group for group in tried.tolist() if group not in taken):
            if (held >= enough).all():
                break
            members = ordered[starts[group] :][: sizes[group]]
            after = held + np.bincount(members, minlength=len(totals))
            nearer = np.abs(after - share * totals).sum() < np.abs(held - share * totals).sum()
            tests_more = np.count_nonzero(after) > np.count_nonzero(held)
            if (tests_more if is_second else nearer) and (after < totals)[totals > 0].all():
                held = after
                chosen.append(group)
    return names[chosen].tolist()
