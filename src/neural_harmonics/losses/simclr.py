"""SimCLR: each view picks its partner out of the batch."""

import math
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.errors import require
from neural_harmonics.losses.terms import Terms, summed


@summed
def simclr(views: Tensor, *, temperature: float = 0.2) -> Terms:
    """SimCLR's NT-Xent (Chen et al., ICML 2020), averaged over every pair of views.

    Args:
        views: Shape (a, B, d).
        temperature: Cosines are divided by this before the softmax.
    """
    require(temperature > 0, "temperature", temperature, "above 0")
    a, batch, _ = views.shape

    unit = functional.normalize(views, dim=-1)
    pairs = torch.stack([torch.cat([unit[u], unit[v]]) for u, v in combinations(range(a), 2)])
    logits = pairs @ pairs.mT / temperature
    itself = torch.eye(2 * batch, dtype=torch.bool, device=views.device)
    return {
        "attraction": -logits.diagonal(batch, -2, -1).mean(),
        "repulsion": logits.masked_fill(itself, -math.inf).logsumexp(-1).mean(),
    }
