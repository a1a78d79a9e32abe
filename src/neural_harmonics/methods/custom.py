"""A user's own loss function, as a method."""

import inspect
from typing import Any

from neural_harmonics.methods.base import LossFunction, Method
from neural_harmonics.methods.simsiam import SimSiam
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.options import CUSTOM, keywords

_PREDICTIONS = "predictions"


def method_from_loss(function: LossFunction) -> type[Method]:
    """A function that takes `predictions` gets SimSiam's predictor."""
    base: Any = SimSiam if _PREDICTIONS in inspect.signature(function).parameters else Method

    class Custom(base):
        name = CUSTOM
        loss_function = function
        supports_cuda_graph = False

        @classmethod
        def default_settings(cls, backbone: BackboneTraits) -> dict[str, Any]:
            """The function's own defaults may be any objects, which a config could not store."""
            return {}

        @classmethod
        def _setting_parameters(cls) -> dict[str, inspect.Parameter]:
            return {name: p for name, p in keywords(function).items() if name != _PREDICTIONS}

        def _check_settings(self) -> None:
            """It may suit only the shapes of this run, so it waits for `rehearse`."""

    return Custom
