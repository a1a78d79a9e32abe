"""Finding labelled images that are nearly copies, so that a score never tests one on another."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.preprocessing import normalize

from neural_harmonics.array_types import Floats, Indices, Matrix
from neural_harmonics.spectral.neighbours import NeighbourIndex

_CANDIDATES = 10
# Pixels that correlate this well settle it. Otherwise the pair must also be far nearer, in its
# features or its pixels, than either image is to its other neighbours.
_SURE, _POSSIBLE = 0.98, 0.5
_NEAR_IN_FEATURES, _NEAR_IN_PIXELS = 0.7, 0.5


def near_copy_pairs(features: NDArray[Any], thumbnails: NDArray[np.floating]) -> Indices:
    """Return pairs of rows that are copies, shape (pairs, 2). Thumbnails are (N, C, S, S).

    Not every pair within a set of copies is listed, but `joined_sets` of the pairs gives the sets.
    """
    count, small = len(features), _coarse(thumbnails)
    patterns, mirrored = (normalize(x.reshape(count, -1)) for x in (small, small[..., ::-1]))
    distances, by_features = _nearest(features)
    nearest = np.hstack([by_features, _nearest(patterns + mirrored)[1]])
    correlations = np.column_stack(
        [
            np.maximum(*(np.einsum("ij,ij->i", x, patterns[rows]) for x in (patterns, mirrored)))
            for rows in nearest.T
        ]
    )
    gaps, width = np.sqrt((1 - correlations).clip(0)), by_features.shape[1]
    is_near = _stands_out(gaps, np.median(gaps[:, width:], 1), nearest, _NEAR_IN_PIXELS)
    is_near[:, :width] |= _stands_out(distances, distances[:, -1], by_features, _NEAR_IN_FEATURES)
    rows, places = np.nonzero((correlations > _SURE) | ((correlations > _POSSIBLE) & is_near))
    pairs = np.column_stack([rows, nearest[rows, places]])
    return np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0)


def _nearest(points: NDArray[Any]) -> tuple[Matrix, Indices]:
    return NeighbourIndex(points).nearest(points, min(_CANDIDATES + 1, len(points)))


def _stands_out(distances: Matrix, usual: Matrix, nearest: Indices, ratio: float) -> NDArray[Any]:
    return distances < ratio * np.minimum(usual[:, None], usual[nearest])


def _coarse(thumbnails: NDArray[np.floating]) -> Floats:
    """Halve the side, which forgives a small shift, and take away each band's mean."""
    count, channels, side, _ = thumbnails.shape
    half = side // 2
    blocks = thumbnails[..., : 2 * half, : 2 * half].reshape(count, channels, half, 2, half, 2)
    small = blocks.mean((3, 5), dtype=np.float32)
    return small - small.mean((2, 3), keepdims=True)
