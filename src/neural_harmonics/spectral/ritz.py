"""The Rayleigh–Ritz step: from a learned subspace to ordered eigenfunctions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Matrix
from neural_harmonics.spectral.eigensolver import with_fixed_signs

# Directions with less variance than this share of the largest hold only float32's rounding.
_NULL_VARIANCE = 1e-9
# With fewer pairs than this for each dimension, the rotation would fit their noise.
_PAIRS_PER_DIMENSION = 4


@dataclass(frozen=True)
class Harmonics:
    """A linear map from a network's outputs to eigenfunctions of unit variance, smoothest first.

    Attributes:
        eigenvalues: λ = 1 − ρ, where ρ is a function's correlation between two views. They are
            measured on pairs that the map was not fitted to, so they need not rise strictly.
    """

    mean: Matrix
    rotation: Matrix
    eigenvalues: Matrix

    @classmethod
    def fit(cls, views: NDArray[Any], fresh_views: NDArray[Any]) -> Self:
        """Solve Av = ρSv on `views` (a, B, d), then measure each ρ on `fresh_views`."""
        mean = views.mean((0, 1), dtype=np.float64)
        spread, shared = _covariances(views - mean)
        variances, directions = np.linalg.eigh(spread)
        live = variances > _NULL_VARIANCE * max(variances[-1], 1e-4 * np.square(mean).sum())
        live[: -max(1, (len(views) - 1) * views.shape[1] // _PAIRS_PER_DIMENSION)] = False
        whitening = directions[:, live] / np.sqrt(variances[live])
        rotation = whitening @ np.linalg.eigh(whitening.T @ shared @ whitening)[1][:, ::-1]
        if live.any():
            rotation = with_fixed_signs(rotation)
        fresh = (fresh_views - mean) @ rotation
        spread, shared = _covariances(fresh - fresh.mean((0, 1)))
        return cls(mean, rotation, 1 - shared.diagonal() / spread.diagonal().clip(1e-30))

    def __call__(self, outputs: NDArray[Any]) -> Matrix:
        return (outputs - self.mean) @ self.rotation


def _covariances(centred: Matrix) -> tuple[Matrix, Matrix]:
    """Return S, the covariance of all views, and A, that between two views of one thing."""
    views, count, width = centred.shape
    stacked, sums = centred.reshape(views * count, width), centred.sum(0)
    own = stacked.T @ stacked
    return own / (views * count), (sums.T @ sums - own) / (views * (views - 1) * count)
