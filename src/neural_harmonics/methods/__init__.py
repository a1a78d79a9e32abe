"""Self-supervised methods. Subclass `Method` to write your own, and give the class to `train`."""

from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.methods.base import Method, OwnMethod, project
from neural_harmonics.methods.byol import BYOL
from neural_harmonics.methods.custom import method_from_class, method_from_loss
from neural_harmonics.methods.dino import DINO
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

__all__ = ["Method", "project"]

_BUILT_IN: list[type[Method]] = [
    BarlowTwins,
    BYOL,
    DCL,
    DCLW,
    DINO,
    RQMin,
    SimCLR,
    SimSiam,
    SpectralContrastive,
    VICReg,
    WMSE,
]
METHODS = {method.name: method for method in _BUILT_IN}


def find_method(method: str | OwnMethod) -> type[Method]:
    """Find a method by its name in any spelling, by its loss function or by its class."""
    if isinstance(method, Method):
        raise HarmonicsError(
            f"Give the class {type(method).__name__} itself as method, and its settings as loss."
        )
    if isinstance(method, type):
        return method if method in _BUILT_IN else method_from_class(method)
    if callable(method):
        known = METHODS.get(getattr(method, "__name__", ""))
        return known if known and known.loss_function is method else method_from_loss(method)
    if (name := method_name(method)) == CUSTOM:
        raise HarmonicsError("A custom loss is given from Python: train(..., method=function).")
    if name not in METHODS:
        raise unknown("method", method, METHODS)
    return METHODS[name]


def method_or_base(name: str) -> type[Method]:
    """Find a built-in method, for its defaults. Any other name gets `Method`, which has none."""
    return METHODS.get(method_name(name), Method)


def method_name(typed: str) -> str:
    """Bring a name to our spelling, since papers write Barlow-Twins and W-MSE."""
    return typed.lower().replace("-", "_").replace("w_mse", "wmse")
