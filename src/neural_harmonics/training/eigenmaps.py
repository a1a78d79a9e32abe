"""Eigenfunctions of vectors, learned by a small network with the loss that trains on images."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from neural_harmonics.array_types import Matrix
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.losses import rqmin
from neural_harmonics.spectral.graphs import PointGraph, require_count
from neural_harmonics.spectral.ritz import Harmonics
from neural_harmonics.training.schedule import LearningRateSchedule

Augment = Callable[[Matrix, np.random.Generator], Matrix]
# It draws the given number of pairs of views, as an array (2, count, d).
Pairs = Callable[[int], Matrix]

# The last outputs settle slowest, so spare ones are trained and then dropped.
_SPARE_OUTPUTS = 4
_RITZ_PAIRS = 20_000
_ROWS_AT_ONCE = 4096


class NeuralEigenmaps(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A network trained with RQMin, whose outputs are a graph's eigenfunctions, smoothest first.

    Args:
        n_components: Coordinates for each point. Each has mean 0 and variance 1 over the views.
        n_neighbors: Pairs are the edges of this neighbour graph, unless `augment` is given.
        augment: A function of rows (n, d) and a NumPy generator that returns a random view of each.
        hidden: Widths of the network's hidden layers.
        n_steps: Steps of Adam.
        batch_size: Pairs in a step.
        learning_rate: Adam's peak rate.
        gamma: Weight of RQMin's quadratic penalty.
        random_state: Fixes the weights and the pairs.

    Attributes:
        eigenvalues_: 1 minus each coordinate's correlation between the two views of fresh pairs.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_neighbors: int = 15,
        augment: Augment | None = None,
        hidden: Sequence[int] = (128, 128),
        n_steps: int = 1500,
        batch_size: int = 512,
        learning_rate: float = 0.01,
        gamma: float = 1.0,
        random_state: Any = 0,
    ) -> None:
        self.n_components, self.n_neighbors, self.augment = n_components, n_neighbors, augment
        self.hidden, self.n_steps, self.batch_size = hidden, n_steps, batch_size
        self.learning_rate, self.gamma, self.random_state = learning_rate, gamma, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train on the rows of `X`, of shape (n, d)."""
        for name in ("n_components", "n_steps", "batch_size"):
            require_count(name, getattr(self, name))
        require(0 < self.learning_rate < math.inf, "learning_rate", self.learning_rate, "above 0")
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2)
        # One scale for all columns, so that the network sees the geometry that the graph does.
        self._centre, self._scale = X.mean(0), float(np.sqrt(X.var(0).mean())) or 1.0
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        if self.augment is None:
            pairs = _edge_pairs(X, self.n_neighbors, rng)
        else:
            pairs = _augmented_pairs(X, self.augment, rng)
        # In float64, a row's coordinates do not depend on the batch that it comes in.
        self._network = self._trained(pairs, X.shape[1], int(rng.integers(2**63))).double()

        def outputs() -> Matrix:
            parts = (pairs(_RITZ_PAIRS // 10) for _ in range(10))
            return np.concatenate([[self._outputs(view) for view in part] for part in parts], 1)

        self._harmonics = Harmonics.fit(outputs(), outputs())
        if (found := len(self._harmonics.eigenvalues)) < self.n_components:
            raise HarmonicsError(
                f"The network found only {found} independent functions of the {self.n_components} "
                "asked for. Ask for fewer, or give more varied rows."
            )
        self.eigenvalues_ = self._harmonics.eigenvalues[: self.n_components]
        self._n_features_out = self.n_components
        return self

    def transform(self, X: Any) -> Matrix:
        """Return the coordinates of each row, of shape (n, n_components)."""
        check_is_fitted(self, "eigenvalues_")
        X = validate_data(self, X, dtype=np.float64, reset=False)
        return self._harmonics(self._outputs(X))[:, : self._n_features_out]

    @torch.enable_grad()
    def _trained(self, pairs: Pairs, width: int, seed: int) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            network = nn.Sequential()
            for before, after in pairwise(
                [width, *self.hidden, self.n_components + _SPARE_OUTPUTS]
            ):
                network.extend([nn.Linear(before, after), nn.GELU()])
        del network[-1]
        optimizer = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
        for step in range(self.n_steps):
            views = network(self._inputs(pairs(self.batch_size)).float())
            loss = rqmin(views, penalty="quadratic", gamma=self.gamma)
            loss.backward()
            share = LearningRateSchedule().rate(1, (step + 0.5) / self.n_steps)
            optimizer.param_groups[0]["lr"] = self.learning_rate * share
            optimizer.step()
            optimizer.zero_grad()
        if not loss.isfinite():
            raise HarmonicsError("Training diverged. Try a lower learning_rate.")
        return network

    def _inputs(self, points: Matrix) -> torch.Tensor:
        return torch.from_numpy((points - self._centre) / self._scale)

    @torch.no_grad()
    def _outputs(self, points: Matrix) -> Matrix:
        parts = self._inputs(points).split(_ROWS_AT_ONCE)
        return torch.cat([self._network(part) for part in parts]).numpy()


def _edge_pairs(points: Matrix, n_neighbors: int, rng: np.random.Generator) -> Pairs:
    """Draw edges of the neighbour graph, in proportion to their weights."""
    points = np.unique(points, axis=0)
    require(len(points) > 1, "The number of distinct rows", len(points), "2 or more")
    edges = PointGraph(points, n_neighbors).weights.tocoo()
    ends, totals = np.stack([edges.row, edges.col]), np.cumsum(edges.data)
    return lambda count: points[ends[:, np.searchsorted(totals, rng.random(count) * totals[-1])]]


def _augmented_pairs(points: Matrix, augment: Augment, rng: np.random.Generator) -> Pairs:
    def draw(count: int) -> Matrix:
        batch = points[rng.integers(len(points), size=count)]
        views = np.array([augment(batch.copy(), rng) for _ in range(2)], dtype=np.float64)
        if views.shape[1:] != batch.shape or not np.isfinite(views).all():
            raise HarmonicsError(f"augment must return finite rows of the shape {batch.shape}.")
        return views

    return draw
