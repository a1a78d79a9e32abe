"""Spectral embeddings that can place new points, as scikit-learn estimators."""

import warnings
from abc import ABC, abstractmethod
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from neural_harmonics.array_types import Matrix, slices
from neural_harmonics.errors import HarmonicsError, abbreviate, require
from neural_harmonics.spectral.eigensolver import lowest_eigenpairs, with_fixed_signs
from neural_harmonics.spectral.graphs import (
    Affinity,
    Graph,
    PointGraph,
    checked_graph,
    checked_weights,
    fingerprints,
    require_count,
)
from neural_harmonics.spectral.heat import require_time
from neural_harmonics.spectral.laplacians import rescaled, symmetric_form

# Nyström's formula divides by 1 − λ. Nearer 0 than this, neighbours say nothing of a point.
_LEAST_SMOOTHNESS = 1e-6
_ROWS_AT_ONCE = 20_000


class _GraphEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator, ABC):
    """Eigenvectors of a random walk, which subclasses reweight and scale."""

    n_components: int
    n_neighbors: int
    radius: float | None
    affinity: Affinity | Literal["precomputed"]
    bandwidth: float | None
    t: float
    random_state: Any

    @abstractmethod
    def _density_exponent(self) -> float: ...

    @abstractmethod
    def _column_scales(self, eigenvalues: Matrix) -> Matrix: ...

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the rows of `X`, of shape (n, d), or (n, n) if the affinity is precomputed."""
        require_count("n_components", self.n_components)
        require_time(self.t)
        exponent = self._density_exponent()
        X = self._validated(X, reset=True, ensure_min_samples=2)
        if self.affinity == "precomputed":
            self._require_room(X.shape[0])
            self.affinity_matrix_, nodes = checked_graph(X), np.arange(X.shape[0])
        else:
            # Copies would fill each other's neighbour lists, so each distinct row is one node.
            self._nodes: dict[bytes, int] = {}
            nodes = np.array([self._nodes.setdefault(k, len(self._nodes)) for k in fingerprints(X)])
            self._require_room(len(self._nodes))
            distinct = X[np.unique(nodes, return_index=True)[1]]
            self._graph = PointGraph(
                distinct, self.n_neighbors, self.radius, self.affinity, self.bandwidth
            )
            self.affinity_matrix_ = self._graph.weights

        degrees = self.affinity_matrix_.sum(1)
        self._discounts = np.where(degrees > 0, degrees / (degrees.max() or 1), 1) ** -exponent
        walked = rescaled(self.affinity_matrix_, self._discounts, self._discounts)
        laplacian, masses = symmetric_form(walked, "random_walk")
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        spectrum = lowest_eigenpairs(laplacian, masses, self.n_components, rng)
        functions = with_fixed_signs(spectrum.vectors / np.sqrt(masses / masses.sum())[:, None])

        self.eigenvalues_, self.residuals_ = spectrum.values, spectrum.residuals
        self.component_sizes_ = spectrum.component_sizes
        self._coordinates = functions * self._column_scales(self.eigenvalues_)
        self.embedding_, self._n_features_out = self._coordinates[nodes], self.n_components
        if len(self.component_sizes_) > 1:
            warnings.warn(self._disconnected(), stacklevel=2)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """Fit, and return `embedding_`."""
        return self.fit(X).embedding_.copy()

    def transform(self, X: Any) -> Matrix:
        """Place each row by Nyström's formula. A training row gets its own coordinates.

        If the affinity is precomputed, `X` holds each new point's weights to the training points.
        """
        check_is_fitted(self, "embedding_")
        X = self._validated(X, reset=False)
        if self.affinity == "precomputed":
            return self._extended(checked_weights(X))
        nodes = np.array([self._nodes.get(key, -1) for key in fingerprints(X)])
        coordinates, new = self._coordinates[nodes], np.flatnonzero(nodes < 0)
        for part in slices(len(new), _ROWS_AT_ONCE):
            coordinates[new[part]] = self._extended(self._graph.edges_of(X[new[part]]))
        return coordinates

    def _extended(self, edges: Graph) -> Matrix:
        totals, smoothness = edges @ self._discounts, 1 - self.eigenvalues_
        averages = edges @ (self._discounts[:, None] * self._coordinates)
        averages /= np.where(totals > 0, totals, 1)[:, None]
        return averages / np.where(np.abs(smoothness) > _LEAST_SMOOTHNESS, smoothness, np.inf)

    def _validated(self, X: Any, **settings: Any) -> Any:
        accepted = self.affinity == "precomputed" and "csr"
        return validate_data(self, X, dtype=np.float64, accept_sparse=accepted, **settings)

    def _require_room(self, nodes: int) -> None:
        if nodes <= self.n_components:
            raise HarmonicsError(
                f"{self.n_components} components need more than {self.n_components} distinct "
                f"rows, and there are {nodes}. Ask for fewer."
            )

    def _disconnected(self) -> str:
        sizes = self.component_sizes_.tolist()
        return (
            f"The graph falls into {len(sizes):,} pieces, of {abbreviate(sizes)} distinct "
            f"points. Up to {len(sizes) - 1:,} leading coordinates only tell pieces apart. "
            "More neighbours may join them."
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_graph = self.affinity == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.sparse = tags.input_tags.positive_only = is_graph
        return tags


class LaplacianEigenmaps(_GraphEmbedding):
    """The smoothest non-constant functions on a neighbour graph (Belkin and Niyogi, 2003).

    Each has mean 0 and variance 1, with the points weighted by their degrees.

    Args:
        n_components: The number of coordinates for each point.
        n_neighbors: Two points are joined if either is among this many nearest to the other.
        radius: Join the points within this distance instead.
        affinity: How edges are weighted, as for `neural_harmonics.spectral.neighbour_graph`. Give
            precomputed if `X` is the graph itself.
        bandwidth: The length σ in the weights. By default it follows the data.
        t: Scale column k by exp(−tλₖ/2), so that inner products give the heat kernel.
        random_state: Seeds the solver. It matters only where eigenvalues repeat.

    Attributes:
        embedding_: The coordinates, of shape (n, n_components).
        eigenvalues_: The eigenvalues of I − D⁻¹W in rising order, without the trivial 0.
        residuals_: ‖Lv − λv‖ for each eigenpair. Fitting fails if one is above 1e-6.
        component_sizes_: The distinct points in each connected piece, largest first.
        affinity_matrix_: W, with a row for each distinct point, in order of first appearance.

    Example:
        >>> angles = np.linspace(0, 2 * np.pi, 100, endpoint=False)
        >>> circle = np.column_stack([np.cos(angles), np.sin(angles)])
        >>> model = LaplacianEigenmaps(n_neighbors=2).fit(circle)
        >>> np.allclose(model.eigenvalues_, 1 - np.cos(2 * np.pi / 100))
        True
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 15,
        radius: float | None = None,
        affinity: Affinity | Literal["precomputed"] = "gaussian",
        bandwidth: float | None = None,
        t: float = 0.0,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.n_neighbors, self.radius = n_components, n_neighbors, radius
        self.affinity, self.bandwidth = affinity, bandwidth
        self.t, self.random_state = t, random_state

    def _density_exponent(self) -> float:
        return 0.0

    def _column_scales(self, eigenvalues: Matrix) -> Matrix:
        return np.exp(-self.t * eigenvalues / 2)


class DiffusionMap(_GraphEmbedding):
    """Coordinates whose distances are those between random walks (Coifman and Lafon, 2006).

    Its attributes and other arguments are those of `LaplacianEigenmaps`.

    Args:
        alpha: Replace W by D^(−α) W D^(−α). With a `radius`, 1 removes the effect of how densely
            the points were sampled, and 0 keeps it.
        t: The number of steps of the walk. Column k is scaled by (1 − λₖ)ᵗ.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 15,
        radius: float | None = None,
        affinity: Affinity | Literal["precomputed"] = "gaussian",
        bandwidth: float | None = None,
        alpha: float = 1.0,
        t: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.n_neighbors, self.radius = n_components, n_neighbors, radius
        self.affinity, self.bandwidth = affinity, bandwidth
        self.alpha, self.t, self.random_state = alpha, t, random_state

    def _density_exponent(self) -> float:
        require(0 <= self.alpha <= 1, "alpha", self.alpha, "from 0 to 1")
        return self.alpha

    def _column_scales(self, eigenvalues: Matrix) -> Matrix:
        # The sign of a negative base would only flip the column, and a fractional t has none.
        return np.abs(1 - eigenvalues) ** self.t
