"""Which images to label: those that stand for the most others, and most of all for doubtful ones.

This is generalised coverage, as in MaxHerding and UHerding (Bae, Noh, Oliveira and Sutherland), on
features that are smoothed over the graph of neighbours.
"""

import heapq

import numpy as np
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Mask, Matrix, slices
from neural_harmonics.classify.learners import Learner, Pool
from neural_harmonics.classify.splits import Rows
from neural_harmonics.classify.targets import Classes
from neural_harmonics.classify.validation import Validated
from neural_harmonics.data.labels.tags import TagList
from neural_harmonics.data.sources.base import Texts
from neural_harmonics.spectral.label_completion import LabelGraph

# An image covers another by exp(κ(cos − 1)).
_CONCENTRATION = 4
# Two images are taken for copies if they are this much nearer than an image's neighbours are.
_COPY_RATIO = 0.25
_MOST_NOVEL = 10
_ROWS_AT_ONCE, _GAINS_AT_ONCE = 1024, 32


def herd(
    features: Floats | Pool,
    known: Rows,
    count: int,
    doubts: Matrix | None = None,
    is_barred: Mask | bool = False,
) -> Rows:
    """Greedily choose up to `count` rows besides the `known`, most useful first.

    Args:
        features: A row for each image.
        known: The rows that have been labelled or offered already.
        count: How many more to choose.
        doubts: How much it is worth to cover each row. By default they are worth the same.
        is_barred: Which rows may be covered, but not chosen.
    """
    pool = features if isinstance(features, Pool) else Pool(features)
    directions, points, graph = normalize(pool.features), pool.smoothed, pool.graph
    worth = np.ones(len(points), np.float32) if doubts is None else doubts.astype(np.float32)

    def kernel(rows: Rows | slice) -> Floats:
        return np.exp(_CONCENTRATION * (points[rows] @ points.T - 1))

    def gains(rows: Rows | slice) -> Floats:
        return (kernel(rows) - covered).clip(0) @ worth

    covered, is_taken = np.zeros(len(points), np.float32), np.zeros(len(points), bool)
    is_taken |= is_barred
    reach = _COPY_RATIO**2 * _typical_gap(directions, graph)

    def take(rows: Rows) -> None:
        np.maximum(covered, kernel(rows).max(0), out=covered)
        is_taken[(1 - directions[rows] @ directions.T <= reach).any(0)] = is_taken[rows] = True

    for part in slices(len(known), _ROWS_AT_ONCE):
        take(known[part])
    first = np.concatenate([gains(part) for part in slices(len(points), _ROWS_AT_ONCE)])
    queue = [(-gain, row, 0) for row, gain in enumerate(first.tolist())]
    heapq.heapify(queue)
    chosen: list[int] = []
    # Gains only fall, so one that is fresh and still leads the stale ones is the greatest.
    while queue and len(chosen) < count:
        if is_taken[queue[0][1]]:
            heapq.heappop(queue)
        elif queue[0][2] == len(chosen):
            chosen.append(heapq.heappop(queue)[1])
            take(np.array(chosen[-1:]))
        else:
            stale = [heapq.heappop(queue)[1] for _ in range(min(_GAINS_AT_ONCE, len(queue)))]
            for row, gain in zip(stale, gains(np.array(stale)).tolist(), strict=True):
                heapq.heappush(queue, (-gain, row, len(chosen)))
    return np.array(chosen, np.intp)


def herd_novel(
    pool: Pool, known: Rows, count: int, is_novel: Mask, is_barred: Mask | bool = False
) -> Rows:
    """Choose among the novel images alone, until enough of them are `known`.

    A new class lies together and chance outliers do not, so the class comes first.
    """
    count = min(count, _MOST_NOVEL - int(is_novel[known].sum()))
    if count <= 0 or not is_novel.any():
        return known[:0]
    return herd(pool, known, count, is_novel.astype(np.float64), is_barred | ~is_novel)


def doubts_of(features: Floats, labels: Texts, seed: int) -> Matrix | None:
    """Fit a classifier and return its doubts, or None unless the labels are classes that recur."""
    given = [label for label in labels if label]
    names, answers = np.unique(given, return_inverse=True)
    if not 2 <= len(names) <= len(given) / 2 or any(isinstance(x, TagList) for x in given):
        return None
    order = np.argsort([not label for label in labels], kind="stable")
    target = Classes(names.tolist())
    learner = Learner(features[order], target, answers, np.arange(len(given)), seed)
    weights = Validated.of(learner, has_test_set=True).weights
    return doubts_in(learner.head(weights).outputs(features))


def doubts_in(probabilities: Matrix) -> Matrix:
    """Return one minus each image's margin between its two likeliest classes."""
    second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
    return 1 - (first - second)


def _typical_gap(directions: Floats, graph: LabelGraph) -> float:
    """Estimate the median of 1 − cosine over the graph's edges, from a sample of them."""
    edges = graph.weights.tocoo()
    step = 1 + edges.nnz // 5000
    ends = directions[edges.row[::step]], directions[edges.col[::step]]
    return max(float(np.median(1 - np.einsum("ij,ij->i", *ends))), 1e-5)
