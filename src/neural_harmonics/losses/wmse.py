"""W-MSE: the outputs are whitened outright, so agreement is all that is left to ask for."""

from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.losses.terms import Terms, summed

_EPSILON = 1e-5


@summed
def wmse(views: Tensor, *, sub_batch: int | None = None) -> Terms:
    """W-MSE (Ermolov et al., ICML 2021), averaged over every pair of views.

    Args:
        views: Shape (a, B, d), with B above d.
        sub_batch: The fewest consecutive images that are whitened together. By default, 2d.
    """
    _, batch, d = views.shape
    size = min(batch, 2 * d if sub_batch is None else sub_batch)
    if size <= d:
        raise HarmonicsError(
            f"W-MSE cannot whiten {d} outputs on {size} images. Narrow the projector's last "
            "layer, or raise the batch and sub_batch."
        )
    white = torch.cat([_whitened(part) for part in views.tensor_split(batch // size, 1)], 1)
    unit = functional.normalize(white, dim=-1)
    cosines = torch.stack([(left * right).sum(-1) for left, right in combinations(unit, 2)])
    return {"invariance": 2 - 2 * cosines.mean()}


def _whitened(views: Tensor) -> Tensor:
    z = views - views.mean(1, keepdim=True)
    ridge = _EPSILON * torch.eye(z.shape[2], dtype=z.dtype, device=z.device)
    # The checked form would wait for the device. A failure here must still show, as NaN.
    root, failure = torch.linalg.cholesky_ex(z.mT @ z / (z.shape[1] - 1) + ridge)
    root = root.masked_fill(failure[:, None, None] > 0, torch.nan)
    return torch.linalg.solve_triangular(root, z.mT, upper=False).mT
