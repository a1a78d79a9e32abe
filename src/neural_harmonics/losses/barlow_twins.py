"""Barlow Twins: the correlation matrix between two views should be the identity."""

from itertools import combinations

import torch
from torch import Tensor

from neural_harmonics.errors import require
from neural_harmonics.losses.gram import off_diagonal_energy
from neural_harmonics.losses.terms import Terms, summed


@summed
def barlow_twins(views: Tensor, *, redundancy: float = 0.0051) -> Terms:
    """Barlow Twins (Zbontar et al., ICML 2021), averaged over every pair of views.

    Args:
        views: Shape (a, B, d). Each view is standardised alone.
        redundancy: Weight of the off-diagonal correlations, λ in the paper.
    """
    require(redundancy >= 0, "redundancy", redundancy, "0 or more")
    a, batch, _ = views.shape

    z = views - views.mean(1, keepdim=True)
    z = z * (z.square().sum(1, keepdim=True) + 1e-5 * batch).rsqrt()
    pairs = list(combinations(range(a), 2))
    left = torch.stack([z[u] for u, _ in pairs])
    right = torch.stack([z[v] for _, v in pairs])
    return {
        "invariance": ((left * right).sum(1) - 1).square().sum(-1).mean(),
        "redundancy": redundancy * off_diagonal_energy(left, right).mean(),
    }
