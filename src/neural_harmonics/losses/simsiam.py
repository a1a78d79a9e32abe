"""SimSiam: each view predicts its partner, which is held still."""

from itertools import permutations

import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.errors import require
from neural_harmonics.losses.terms import Terms, summed


@summed
def simsiam(views: Tensor, *, predictions: Tensor | None = None) -> Terms:
    """SimSiam (Chen and He, CVPR 2021), averaged over every ordered pair of views.

    Args:
        views: Shape (a, B, d).
        predictions: A predictor network's output for `views`, of the same shape. `train` supplies
            it. Without one the views predict each other directly, and training collapses.
    """
    guesses = views if predictions is None else predictions.to(views.dtype)
    require(
        guesses.shape == views.shape, "The shape of predictions", guesses.shape, "that of views"
    )
    guesses, targets = (functional.normalize(z, dim=-1) for z in (guesses, views.detach()))
    cosines = [(guesses[u] * targets[v]).sum(-1) for u, v in permutations(range(len(views)), 2)]
    return {"attraction": -torch.stack(cosines).mean()}
