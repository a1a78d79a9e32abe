"""The spectral contrastive loss: inner products factorise the normalised adjacency."""

from itertools import combinations

import torch
from torch import Tensor

from neural_harmonics.losses.gram import off_diagonal_energy
from neural_harmonics.losses.terms import Terms, summed


@summed
def spectral_contrastive(views: Tensor) -> Terms:
    """The loss of HaoChen et al. (NeurIPS 2021), averaged over every pair of views.

    Args:
        views: Shape (a, B, d), taken as they are.
    """
    batch = views.shape[1]
    left, right = (torch.stack(side) for side in zip(*combinations(views, 2), strict=True))
    return {
        "attraction": -2 * (left * right).sum(-1).mean(),
        "repulsion": off_diagonal_energy(left.mT, right.mT).mean() / (batch * (batch - 1)),
    }
