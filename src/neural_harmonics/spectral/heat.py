"""The heat kernel exp(−tL) of a graph."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator, expm_multiply

from neural_harmonics.array_types import Matrix
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.spectral.eigensolver import lowest_eigenpairs
from neural_harmonics.spectral.graphs import checked_graph, require_count
from neural_harmonics.spectral.laplacians import Kind, laplacian, symmetric_form

_MOST_DENSE_NODES = 10_000


def heat_kernel(
    weights: Any, t: float, *, kind: Kind = "random_walk", rank: int | None = None
) -> Matrix:
    """Return exp(−tL) as a dense matrix, for a graph of at most 10,000 nodes.

    Args:
        weights: The graph, as for `laplacian`.
        t: How long heat flows.
        kind: Which Laplacian L is.
        rank: Keep only this many of L's lowest eigenpairs, the trivial one included.
    """
    if (nodes := checked_graph(weights).shape[0]) > _MOST_DENSE_NODES:
        raise HarmonicsError(
            f"The graph has {nodes:,} nodes, over the limit of {_MOST_DENSE_NODES:,} for a dense "
            "kernel. Use heat_operator."
        )
    left, right = _factors(weights, t, kind, rank)
    return left @ right.T


def heat_operator(
    weights: Any, t: float, *, kind: Kind = "random_walk", rank: int | None = None
) -> LinearOperator:
    """Return `heat_kernel` as an operator, for a graph of any size. Apply it with `@`."""
    if rank is not None:
        left, right = _factors(weights, t, kind, rank)
        return aslinearoperator(left) @ aslinearoperator(right.T)
    require_time(t)
    exponent = -t * laplacian(weights, kind)

    def flow(x: Matrix) -> Matrix:
        return expm_multiply(exponent, x)

    def flow_back(x: Matrix) -> Matrix:
        return expm_multiply(exponent.T, x)

    return LinearOperator(
        exponent.shape, flow, flow_back, matmat=flow, rmatmat=flow_back, dtype=np.float64
    )


def _factors(weights: Any, t: float, kind: Kind, rank: int | None) -> tuple[Matrix, Matrix]:
    """Return A and B such that exp(−tL) = ABᵀ."""
    require_time(t)
    symmetric, masses = symmetric_form(checked_graph(weights), kind)
    if rank is None:
        values, vectors = np.linalg.eigh(symmetric.toarray())
    else:
        require_count("rank", rank)
        require(rank <= len(masses), "rank", rank, f"at most the {len(masses)} nodes")
        spectrum = lowest_eigenpairs(symmetric, masses, rank - 1, np.random.default_rng(0))
        values = np.append(0, spectrum.values)
        vectors = np.column_stack([np.sqrt(masses / masses.sum()), spectrum.vectors])
    roots = np.sqrt(masses)[:, None] if kind == "random_walk" else 1.0
    return vectors / roots * np.exp(-t * values.clip(0)), vectors * roots


def require_time(t: float) -> None:
    require(0 <= t < math.inf, "t", t, "0 or more")
