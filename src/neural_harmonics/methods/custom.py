"""A user's own loss function or method class, as the method "custom"."""

import inspect
from typing import Any

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.losses.terms import Terms, totalled
from neural_harmonics.methods.base import LossFunction, Method, Outputs
from neural_harmonics.methods.simsiam import SimSiam
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.options import CUSTOM, keywords

_PREDICTIONS = "predictions"


def method_from_class(own: type[Method]) -> type[Method]:
    if not issubclass(own, Method):
        raise HarmonicsError(
            f"{own.__name__} is no subclass of neural_harmonics.methods.Method. "
            "Give one that is, or a loss function."
        )
    base: Any = own

    class Custom(base):
        name = CUSTOM
        # What holds for a parent's steps may not hold for these.
        supports_cuda_graph = vars(own).get("supports_cuda_graph", False)

        def loss(self, outputs: Outputs) -> Terms:
            terms = super().loss(outputs)
            return terms if isinstance(terms, dict) and "loss" in terms else totalled(terms)

        @classmethod
        def default_settings(cls, backbone: BackboneTraits) -> dict[str, object]:
            """A config can store only plain values. The others stay the code's own defaults."""
            defaults = super().default_settings(backbone).items()
            return {name: v for name, v in defaults if type(v) in (bool, int, float, str)}

        def _check_settings(self) -> None:
            """A user's loss may suit only this run's shapes, so `rehearse` tries it later."""

    return Custom


def method_from_loss(function: LossFunction) -> type[Method]:
    """A function that takes `predictions` gets SimSiam's predictor."""
    base: Any = SimSiam if _PREDICTIONS in inspect.signature(function).parameters else Method

    class FromLoss(base):
        loss_function = function

        @classmethod
        def default_settings(cls, backbone: BackboneTraits) -> dict[str, object]:
            return {}

        @classmethod
        def _setting_parameters(cls) -> dict[str, inspect.Parameter]:
            return {name: p for name, p in keywords(function).items() if name != _PREDICTIONS}

    return method_from_class(FromLoss)
