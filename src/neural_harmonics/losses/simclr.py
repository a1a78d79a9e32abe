"""SimCLR: each view picks its partner out of the batch."""

import math

import torch
from torch import Tensor

from neural_harmonics.errors import require
from neural_harmonics.losses.contrast import pair_cosines
from neural_harmonics.losses.terms import Terms, summed


@summed
def simclr(views: Tensor, *, temperature: float = 0.2) -> Terms:
    """SimCLR's NT-Xent (Chen et al., ICML 2020), averaged over every pair of views.

    Args:
        views: Shape (a, B, d).
        temperature: Cosines are divided by this before the softmax.
    """
    require(temperature > 0, "temperature", temperature, "above 0")
    batch, logits = views.shape[1], pair_cosines(views) / temperature
    itself = torch.eye(2 * batch, dtype=torch.bool, device=views.device)
    return {
        "attraction": -logits.diagonal(batch, -2, -1).mean(),
        "repulsion": logits.masked_fill(itself, -math.inf).logsumexp(-1).mean(),
    }
