"""Self-supervised methods. Each is a `Method`, and `METHODS` holds those that `--method` takes."""

from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.methods.base import LossFunction, Method
from neural_harmonics.methods.custom import method_from_loss
from neural_harmonics.methods.rqmin import RQMin
from neural_harmonics.methods.simsiam import SimSiam
from neural_harmonics.methods.stateless import (
    DCL,
    DCLW,
    WMSE,
    BarlowTwins,
    SimCLR,
    SpectralContrastive,
    VICReg,
)
from neural_harmonics.options import CUSTOM

__all__ = ["METHODS", "Method", "find_method", "method_name"]

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in [
        BarlowTwins,
        DCL,
        DCLW,
        RQMin,
        SimCLR,
        SimSiam,
        SpectralContrastive,
        VICReg,
        WMSE,
    ]
}


def find_method(method: str | LossFunction) -> type[Method]:
    """By its name in any spelling, or by a loss function, which may be the user's own."""
    if callable(method):
        known = METHODS.get(getattr(method, "__name__", ""))
        return known if known and known.loss_function is method else method_from_loss(method)
    if (name := method_name(method)) == CUSTOM:
        raise HarmonicsError("A custom loss is given from Python: train(..., method=function).")
    if name not in METHODS:
        raise unknown("method", method, METHODS)
    return METHODS[name]


def method_name(typed: str) -> str:
    """Papers write Barlow-Twins and W-MSE."""
    return typed.lower().replace("-", "_").replace("w_mse", "wmse")
