"""Bounds from theory: on a completion's nuclear norm, and on the share of cells that it needs.

The shares are those of Chen, "Incoherence-Optimal Matrix Completion" (2015), for an n × n matrix
sampled uniformly. Its constant c₀ is unspecified, so it has no default here. A share above 1
promises nothing.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from neural_harmonics.errors import HarmonicsError, require


def nuclear_norm_lower_bound(z: Any, kernel: Any, blocks: ArrayLike) -> float:
    """Proposition 4.1: no completion of `kernel` has a nuclear norm below Tr(Zᵀ(W∘H)Z).

    Args:
        z: Shape (n, d), with orthonormal columns.
        kernel: H, of shape (n, n), dense or sparse. Cells outside the blocks are not read.
        blocks: For each row, the image that it is a view of. W joins the rows of one image.
    """
    z, blocks = check_array(z, dtype=np.float64), np.asarray(blocks)
    kernel = check_array(kernel, accept_sparse="csr", ensure_all_finite=False)
    require(kernel.shape == (len(z), len(z)), "The kernel's shape", kernel.shape, "(n, n)")
    require(blocks.shape == (len(z),), "The shape of blocks", blocks.shape, "(n,)")
    if not np.allclose(z.T @ z, np.eye(z.shape[1]), atol=1e-5):
        raise HarmonicsError("The bound needs ZᵀZ = I. Give numpy.linalg.qr(z).Q.")
    order = np.argsort(blocks, kind="stable")
    members = np.split(order, np.unique(blocks[order], return_index=True)[1][1:])
    bound = sum(np.vdot(z[rows], kernel[np.ix_(rows, rows)] @ z[rows]) for rows in members)
    if not math.isfinite(bound):
        raise HarmonicsError("The kernel has a missing cell inside a block. Give all of those.")
    return float(bound)


def plain_share(n: float, *, rank: float, coherence: float, c0: float) -> float:
    """The share that suffices with no side information: c₀ μ r log²(2n) / n."""
    _require_sizes(c0, n=n, rank=rank, coherence=coherence)
    return c0 * coherence * rank * math.log(2 * n) ** 2 / n


def side_information_share(
    n: float, *, rank: float, coherence: float, side_rank: float, side_coherence: float, c0: float
) -> float:
    """The share that suffices with side information: c₀ μ μ̄ r r̄ log(μ̄r̄) log(n) / n²."""
    _require_sizes(
        c0, n=n, rank=rank, coherence=coherence, side_rank=side_rank, side_coherence=side_coherence
    )
    side = side_coherence * side_rank
    return c0 * coherence * rank * side * math.log(side) * math.log(n) / n**2


def cluster_share(
    n: float, *, smallest_cluster: float, side_rank: float, side_coherence: float, c0: float
) -> float:
    """The share that suffices with side information for clusters, where μr = n / n_min."""
    _require_sizes(c0, n=n, smallest_cluster=smallest_cluster)
    require(smallest_cluster <= n, "smallest_cluster", smallest_cluster, "at most n")
    return side_information_share(
        n,
        rank=1,
        coherence=n / smallest_cluster,
        side_rank=side_rank,
        side_coherence=side_coherence,
        c0=c0,
    )


def _require_sizes(c0: float, **sizes: float) -> None:
    require(0 < c0 < math.inf, "c0", c0, "above 0")
    for name, size in sizes.items():
        require(1 <= size < math.inf, name, size, "1 or more")
