"""The cosines between views and their repulsion, which the contrastive losses share."""

import math
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional


def pair_cosines(views: Tensor) -> Tensor:
    """Return cosines (pairs of views, 2B, 2B). The partner of row i is column (i + B) mod 2B."""
    unit = functional.normalize(views, dim=-1)
    pairs = torch.stack([torch.cat(pair) for pair in combinations(unit, 2)])
    return pairs @ pairs.mT


def repulsion(logits: Tensor, views: int) -> Tensor:
    """Average, over the rows of (..., aB, aB), the log-sum-exp over other images' views."""
    batch = logits.shape[-1] // views
    same_image = torch.eye(batch, dtype=torch.bool, device=logits.device).repeat(views, views)
    return logits.masked_fill(same_image, -math.inf).logsumexp(-1).mean()
