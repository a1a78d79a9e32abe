"""Completing a matrix of labels from a few of its rows, over the graph of nearest neighbours."""

import copy
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.sparse.csgraph import dijkstra
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import normalize
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from neural_harmonics.array_types import Floats, Indices, Matrix, slices
from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.spectral.graphs import PointGraph, fingerprints
from neural_harmonics.spectral.laplacians import rescaled
from neural_harmonics.spectral.neighbours import NeighbourIndex, search_axes

Metric = Literal["euclidean", "cosine"]

NEIGHBOURS = 10

# Weights are exp(−4 d² / r²), where r is the distance to a point's last neighbour.
_SHARPNESS = 4
# A walk stops at each step with a chance equal to the share of points that have a label.
_STOPPING_CHANCES = 0.005, 0.5
_TOLERANCE, _MOST_ITERATIONS = 1e-5, 500
# The counts of classes say little of their true sizes until they reach about this many labels.
_PRIOR_COUNT = 30
# Up to this many labels, a class is taken to be as large as any other.
_SCARCE_COUNT = 4
# Below this share of the mean, what reaches a point is lost in the solver's error.
_FAINTEST = 1e-3
# This is added to each share of the votes, so that a share of 0 is not certainty.
_SMOOTHING = 0.05
_TINY = np.finfo(np.float32).tiny
_FOLDS, _MOST_NODES, _ROWS_AT_ONCE = 4, 50_000, 20_000


class LabelGraph:
    """The graph of some distinct points, which completes labels by `diffuse` and then `votes`.

    `LabelCompleter` and the commands' classifier both use these two steps.
    """

    def __init__(self, points: NDArray[Any], n_neighbors: int = NEIGHBOURS) -> None:
        self._graph = PointGraph(points, n_neighbors)
        self.weights = self._graph.weights.power(_SHARPNESS)
        self.degrees = self.weights.sum(1)

    def diffuse(self, sources: Any, labelled: int) -> Floats:
        """Solve (D − αW) U = `sources`, which has a row for each point and may be sparse.

        This is the resolvent of the Laplacian. The more points are `labelled`, the lower α is, and
        the less far each label spreads.
        """
        alpha = 1 - np.clip(labelled / len(self.degrees), *_STOPPING_CHANCES)
        scale = self.degrees**-0.5
        walk = (alpha * rescaled(self.weights, scale, scale)).astype(np.float32)
        right = (sparse.diags_array(scale) @ sparse.csr_array(sources)).astype(np.float32)
        solution = _conjugate_gradients(walk, right.toarray())
        solution *= scale[:, None]
        return solution

    def votes(self, heat: Floats, counts: NDArray[Any]) -> Floats:
        """Score each class at each point, from the `heat` that its labels have spread.

        A class whose labels lie in a dense region spreads more heat everywhere, so each class is
        judged against its own mean. As its count of labels grows, that mean starts to reflect the
        true size of the class, and less of it is taken away.
        """
        heat = heat.clip(0) * class_weights(counts).astype(np.float32)
        means = (self.degrees / self.degrees.sum()).astype(np.float32) @ heat
        # Where little heat arrives, the whole means would outweigh it and decide alone.
        strengths = np.minimum(heat @ np.ones_like(means) / (means.sum() + _TINY), 1)
        taken = np.minimum((_PRIOR_COUNT + _SCARCE_COUNT) / (_PRIOR_COUNT + counts), 1)
        heat -= strengths[:, None] * (taken * means).astype(np.float32)
        return heat

    def reordered(self, order: Indices) -> Self:
        """Return the same graph with its points in another order. It can place no queries."""
        other = copy.copy(self)
        other.weights, other.degrees = self.weights[order][:, order], self.degrees[order]
        del other._graph
        return other

    def average(self, values: Floats, queries: NDArray[Any] | None = None) -> Floats:
        """Average `values` over each point's neighbours, or over each query's, by weight."""
        edges = self.weights if queries is None else self._graph.edges_of(queries).power(_SHARPNESS)
        return normalize(edges, "l1").astype(np.float32) @ values


def class_weights(counts: NDArray[Any]) -> Matrix:
    """Weigh one label of each class, so that classes with few labels count about equally."""
    return 1 + _PRIOR_COUNT / np.maximum(counts, 1)


def inverse_temperature(logits: NDArray[Any], labels: Indices) -> float:
    """Find the factor that calibrates out-of-fold `logits`, in which −∞ marks an unseen class.

    As in Platt's scaling, the targets are softened, so that a few right answers are not certainty.
    """
    usable = np.isfinite(logits[np.arange(len(labels)), labels])
    logits, labels, rows = logits[usable], labels[usable], np.arange(usable.sum())
    if not len(rows) or not (spread := np.ptp(logits[np.isfinite(logits)])):
        return 1.0
    known, doubt = np.isfinite(logits), 1 / (len(rows) + 2)

    def cross_entropy(exponent: float) -> float:
        found = log_softmax(logits * (np.exp(exponent) / spread), axis=1)
        return -((1 - doubt) * found[rows, labels].mean() + doubt * found[known].mean())

    return float(np.exp(minimize_scalar(cross_entropy, bounds=(-4, 6)).x) / spread)


class LabelCompleter(ClassifierMixin, BaseEstimator):
    """A semi-supervised classifier, which spreads a few labels over the graph of neighbours.

    In `y`, −1 marks a point with no label. Of more than 50,000 points, the graph holds the labelled
    ones and a random sample of the others, and the rest are classed as new points are. Of more
    than 10,000, neighbours are found among the leading 128 principal components.

    Args:
        n_neighbors: Each point is joined to this many of its nearest.
        metric: euclidean, or cosine, which suits embeddings. Cosines are taken about the mean.
        random_state: Seeds that sample, and the folds that calibrate the probabilities.

    Attributes:
        classes_: The labels in `y` other than −1, sorted.
        transduction_: The class of each row of `X`.
        label_distributions_: The probability of each class, for each row of `X`.

    Example:
        >>> line = np.r_[0:20, 100:120].reshape(-1, 1)
        >>> labels = np.r_[0, [-1] * 38, 1]
        >>> LabelCompleter().fit(line, labels).predict([[25], [90]])
        array([0, 1])
    """

    def __init__(
        self, *, n_neighbors: int = NEIGHBOURS, metric: Metric = "euclidean", random_state: Any = 0
    ) -> None:
        self.n_neighbors, self.metric, self.random_state = n_neighbors, metric, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Complete `y`, which has a class or −1 for each row of `X`."""
        if self.metric not in get_args(Metric):
            raise unknown("metric", self.metric, get_args(Metric))
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], ensure_min_samples=2)
        # In an array of text, NumPy has turned −1 into "-1".
        is_labelled = y != ("-1" if y.dtype.kind == "U" else -1)
        if not is_labelled.any():
            raise HarmonicsError("Every label is -1. Give each class at least one labelled point.")
        if y.dtype.kind in "OU" and any(label in (None, "") for label in y):
            raise HarmonicsError("A label is blank or None. Mark unlabelled points with -1.")
        check_classification_targets(y[is_labelled])
        self.classes_, labels = np.unique(y[is_labelled], return_inverse=True)
        rng, self._mean = check_random_state(self.random_state), X.mean(0)

        others = rng.permutation(np.flatnonzero(~is_labelled))
        room = max(_MOST_NODES - len(labels), 0)
        rows, rest = np.append(np.flatnonzero(is_labelled), others[:room]), others[room:]
        points = self._centred(X[rows])
        self._axes = search_axes(points)
        points = self._projected(points)
        # Copies would fill each other's neighbour lists, so each distinct row is one node.
        _, firsts, nodes = np.unique(fingerprints(points), return_index=True, return_inverse=True)
        if len(firsts) < 2:
            raise HarmonicsError("All the rows are alike, so no graph can tell classes apart.")
        self._graph = LabelGraph(points := points[firsts], self.n_neighbors)
        self._complete(points, nodes[: len(labels)], labels, rng)

        self.label_distributions_ = np.empty((len(X), len(self.classes_)))
        self.label_distributions_[rows] = self._calibrated(self._shares)[nodes]
        for part in slices(len(rest), _ROWS_AT_ONCE):
            self.label_distributions_[rest[part]] = self._extended(X[rest[part]])
        self.transduction_ = self.classes_[self.label_distributions_.argmax(1)]
        return self

    def predict_proba(self, X: Any) -> Matrix:
        """Return the probability of each of `classes_`, from each row's neighbours."""
        check_is_fitted(self, "transduction_")
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return np.vstack([self._extended(X[part]) for part in slices(len(X), _ROWS_AT_ONCE)])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the likeliest class of each row."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def _complete(self, points: Matrix, nodes: Indices, labels: Indices, rng: Any) -> None:
        """Vote on every point, and calibrate the votes on folds of the labels."""
        graph, classes = self._graph, len(self.classes_)
        order = np.lexsort((rng.random(len(points))[nodes], labels))
        node_folds = np.zeros(len(points), int)
        node_folds[nodes[order]] = np.arange(len(nodes)) % _FOLDS
        folds = node_folds[nodes]
        columns, shape = folds * classes + labels, (len(points), _FOLDS * classes)
        sources = sparse.coo_array((np.ones(len(nodes)), (nodes, columns)), shape)
        # Diffusion is linear, so the heat of any folds together is the sum of their own.
        heat = graph.diffuse(sources, len(nodes)).reshape(len(points), _FOLDS, classes)
        counts = np.bincount(columns, minlength=shape[1]).reshape(_FOLDS, classes)

        seen, total = counts.sum(0) - counts, heat.sum(1)
        without = [graph.votes(total - heat[:, fold], seen[fold])[nodes] for fold in range(_FOLDS)]
        unseen = _shares(np.stack(without)[folds, np.arange(len(nodes))])
        self._factor = inverse_temperature(np.where(seen[folds], _logits(unseen), -np.inf), labels)
        shares = _shares(graph.votes(total, counts.sum(0)))
        self._shares = _filled(shares, total.sum(1), graph, points)

    def _centred(self, X: Matrix) -> Matrix:
        return normalize(X - self._mean, copy=False) if self.metric == "cosine" else X - self._mean

    def _projected(self, points: Matrix) -> Matrix:
        return points if self._axes is None else points @ self._axes

    def _extended(self, X: Matrix) -> Matrix:
        return self._calibrated(
            self._graph.average(self._shares, self._projected(self._centred(X)))
        )

    def _calibrated(self, shares: Floats) -> Matrix:
        return softmax(self._factor * _logits(shares), axis=1)


def _logits(shares: NDArray[Any]) -> Matrix:
    return np.log(shares + _SMOOTHING, dtype=np.float64)


def _shares(votes: Floats) -> Floats:
    return normalize(votes.clip(0), "l1")


def _filled(shares: Floats, totals: Floats, graph: LabelGraph, points: Matrix) -> Floats:
    """Give each point that hardly any heat reaches the shares of the nearest one that it does."""
    reached = np.flatnonzero(totals >= _FAINTEST * totals.mean())
    if len(reached) == len(shares):
        return shares
    *_, nearest = dijkstra(
        graph.weights, indices=reached, unweighted=True, min_only=True, return_predecessors=True
    )
    if len(cut_off := np.flatnonzero(nearest < 0)):
        nearest[cut_off] = reached[NeighbourIndex(points[reached]).nearest(points[cut_off], 1)[1].T]
    shares = shares[nearest]
    # A piece of the graph with no label may be a class of its own, so its guess is a weak one.
    shares[cut_off] = 0.1 * shares[cut_off] + 0.9 / shares.shape[1]
    return shares


def _conjugate_gradients(walk: Any, residual: Floats) -> Floats:
    """Solve (I − walk) X = `residual`. SciPy's solver takes one column at a time, far slower."""
    solution, direction = np.zeros_like(residual), residual.copy()
    squares = np.einsum("ij,ij->j", residual, residual)
    enough = _TOLERANCE**2 * squares
    for _ in range(_MOST_ITERATIONS):
        if not (is_open := squares > enough).any():
            break
        image = direction - walk @ direction
        step = is_open * squares / (np.einsum("ij,ij->j", direction, image) + _TINY)
        solution += step * direction
        residual -= step * image
        before, squares = squares, np.einsum("ij,ij->j", residual, residual)
        direction *= is_open * squares / (before + _TINY)
        direction += residual
    return solution
