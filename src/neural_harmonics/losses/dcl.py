"""Decoupled contrastive learning: SimCLR without the partner in its denominator."""

from torch import Tensor

from neural_harmonics.errors import require
from neural_harmonics.losses.contrast import pair_cosines, repulsion
from neural_harmonics.losses.terms import Terms, summed


@summed
def dcl(views: Tensor, *, temperature: float = 0.1) -> Terms:
    """DCL (Yeh et al., ECCV 2022), averaged over every pair of views.

    Args:
        views: Shape (a, B, d).
        temperature: Cosines are divided by this.
    """
    partners, apart = _decoupled(views, temperature)
    return {"attraction": -partners.mean() / temperature, "repulsion": apart}


@summed
def dclw(views: Tensor, *, temperature: float = 0.1, sigma: float = 0.5) -> Terms:
    """DCL with more weight on the partners that lie far apart.

    Args:
        views: Shape (a, B, d).
        temperature: Cosines are divided by this.
        sigma: The temperature of the weights, which average 1 and carry no gradient.
    """
    require(sigma > 0, "sigma", sigma, "above 0")
    partners, apart = _decoupled(views, temperature)
    weights = 2 - views.shape[1] * (partners.detach() / sigma).softmax(-1)
    return {"attraction": -(weights * partners).mean() / temperature, "repulsion": apart}


def _decoupled(views: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Return the cosine of each image's two views, and the repulsion among different images."""
    require(temperature > 0, "temperature", temperature, "above 0")
    batch, cosines = views.shape[1], pair_cosines(views)
    return cosines.diagonal(batch, -2, -1), repulsion(cosines / temperature, 2)
