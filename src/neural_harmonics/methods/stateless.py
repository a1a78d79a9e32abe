"""The methods that are a loss on the projector's outputs, with no heads or state of their own."""

from neural_harmonics import losses
from neural_harmonics.methods.base import Method
from neural_harmonics.models.backbones.base import BackboneTraits

_WIDEST_WHITENED = 64


class VICReg(Method):
    name = "vicreg"
    loss_function = losses.vicreg
    supports_cuda_graph = True
    # solo-learn sums the hinge over the two views, where ours averages it.
    recipes = {"paper": {"loss": {"variance": 50.0}}}


class BarlowTwins(Method):
    name = "barlow_twins"
    loss_function = losses.barlow_twins
    supports_cuda_graph = True
    # LARS clips its trust ratio and leaves norms to plain SGD, so the size of a loss matters.
    recipes = {"paper": {"loss_scale": 0.1}}


class SimCLR(Method):
    name = "simclr"
    loss_function = losses.simclr
    supports_cuda_graph = True


class DCL(Method):
    name = "dcl"
    loss_function = losses.dcl
    supports_cuda_graph = True


class DCLW(Method):
    name = "dclw"
    loss_function = losses.dclw
    supports_cuda_graph = True


class SpectralContrastive(Method):
    name = "spectral_contrastive"
    loss_function = losses.spectral_contrastive
    supports_cuda_graph = True


class WMSE(Method):
    """Whitening needs more images than outputs, so the projector ends narrow."""

    name = "wmse"
    loss_function = losses.wmse
    supports_cuda_graph = False  # Not every Cholesky factorisation can be recorded.
    recipes = {"paper": {"projector": (2048, 2048, _WIDEST_WHITENED)}, "small": {"projector": None}}

    def default_projector(self, backbone: BackboneTraits, batch_size: int) -> tuple[int, ...]:
        *hidden, _ = super().default_projector(backbone, batch_size)
        return *hidden, min(_WIDEST_WHITENED, batch_size // 2)
