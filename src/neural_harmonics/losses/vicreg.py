"""VICReg: variance, invariance and covariance."""

from torch import Tensor

from neural_harmonics.errors import require
from neural_harmonics.losses.gram import off_diagonal_energy
from neural_harmonics.losses.terms import Terms, summed


@summed
def vicreg(
    views: Tensor, *, invariance: float = 25.0, variance: float = 25.0, covariance: float = 1.0
) -> Terms:
    """VICReg (Bardes, Ponce and LeCun, ICLR 2022), averaged over every pair of views.

    Args:
        views: Shape (a, B, d).
        invariance: Weight of the mean squared difference between two views.
        variance: Weight of the hinge on each output's standard deviation. The hinge is averaged
            over the two views; solo-learn sums it, so its 25 is 50 here.
        covariance: Weight of the squared covariances between outputs.
    """
    weights = (invariance, variance, covariance)
    require(min(weights) >= 0, "VICReg's weights", weights, "0 or more")
    a, batch, d = views.shape

    pair_distance = 2 * a / (a - 1) * (views - views.mean(0)).square().mean()
    z = (views - views.mean(1, keepdim=True)) * (batch - 1) ** -0.5
    deviation = (z.square().sum(1) + 1e-4).sqrt()
    return {
        "invariance": invariance * pair_distance,
        "variance": variance * (1 - deviation).relu().mean(),
        "covariance": covariance * 2 * off_diagonal_energy(z, z).mean() / d,
    }
