"""RQMin: Laplacian spectral embedding of the augmentation graph."""

import math
from typing import Literal

from torch import Tensor
from torch.nn import functional

from neural_harmonics.errors import require, unknown
from neural_harmonics.losses.contrast import repulsion
from neural_harmonics.losses.gram import off_diagonal_energy
from neural_harmonics.losses.terms import Terms, summed

DEFAULT_GAMMA = {"logarithmic": 0.3, "quadratic": 0.04, "exponential": 0.3}
_EPSILON, _TEMPERATURE = 1e-5, 0.3


@summed
def rqmin(
    views: Tensor,
    *,
    penalty: Literal["logarithmic", "quadratic", "exponential"] = "logarithmic",
    gamma: float | None = None,
    t: float = math.inf,
    sphere: bool = False,
) -> Terms:
    """Rayleigh quotient minimisation: outputs that agree across views and are orthogonal.

    The trace objective is that of Munkhoeva and Oseledets, "Neural Harmonics" (NeurIPS 2023).
    The form and weight of the penalty are this project's.

    Args:
        views: Shape (a, B, d), for any a ≥ 2.
        penalty: quadratic charges the squared correlations between outputs, and logarithmic
            log(1 + those). exponential charges the cosines between different images instead, the
            nearest most of all.
        gamma: The penalty's weight: by default 0.04 if quadratic, and otherwise 0.3.
        t: The heat kernel's time. It scales the Rayleigh quotient by 1 − exp(−t).
        sphere: First give every view's outputs one length, so that no image outweighs another.
            The exponential penalty always does.

    Example:
        >>> import torch
        >>> signs = torch.tensor([[1.0, 1.0], [1.0, -1.0], [-1.0, 1.0], [-1.0, -1.0]])
        >>> round(rqmin(torch.stack([signs, signs])).item(), 3)
        0.0
    """
    if penalty not in DEFAULT_GAMMA:
        raise unknown("penalty", penalty, DEFAULT_GAMMA)
    gamma = DEFAULT_GAMMA[penalty] if gamma is None else gamma
    require(gamma >= 0, "gamma", gamma, "0 or more")
    require(t > 0, "t", t, "above 0")
    a, batch, d = views.shape

    z = _unit_columns(views.flatten(0, 1))
    if penalty == "exponential":
        # This penalty is blind to a row's length, so a few long rows could carry the whole trace.
        z = math.sqrt(d / len(z)) * functional.normalize(z, dim=1)
    elif sphere:
        z = _unit_columns(math.sqrt(d) * functional.normalize(z, dim=1))

    # As a sum of distances between views, a constant output would get the best score, 0.
    trace = a * z.unflatten(0, (a, batch)).mean(0).square().sum()
    rayleigh = a / (a - 1) * (1 - trace / d)

    overlap = _crowding(z, a) if penalty == "exponential" else off_diagonal_energy(z, z) / d
    return {
        "rayleigh": -math.expm1(-t) * rayleigh,
        "orthogonality": gamma * (overlap.log1p() if penalty == "logarithmic" else overlap),
    }


def _crowding(z: Tensor, views: int) -> Tensor:
    """Average, over the rows, the log of the mean exp(cosine / τ) with other images' rows.

    The rows are centred and ‖ZZᵀ‖ = ‖ZᵀZ‖, so its leading term is the quadratic penalty's.
    """
    unit = functional.normalize(z, dim=1)
    return repulsion(unit @ (unit.T / _TEMPERATURE), views) - math.log(len(z) - views)


def _unit_columns(z: Tensor) -> Tensor:
    z = z - z.mean(0)
    return z * (z.square().sum(0) + _EPSILON * len(z)).rsqrt()
