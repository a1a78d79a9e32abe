"""The cosines between all the outputs of two views, which the contrastive losses share."""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional


def pair_cosines(views: Tensor) -> Tensor:
    """Return cosines (pairs of views, 2B, 2B). The partner of row i is column (i + B) mod 2B."""
    unit = functional.normalize(views, dim=-1)
    pairs = torch.stack([torch.cat(pair) for pair in combinations(unit, 2)])
    return pairs @ pairs.mT
