"""A user's own loss function, as a method."""

import inspect
from typing import Any

from torch import Tensor

from neural_harmonics.errors import require
from neural_harmonics.logs import logger
from neural_harmonics.losses.terms import LOSS_TERM
from neural_harmonics.methods.base import LossFunction, Method
from neural_harmonics.methods.simsiam import SimSiam
from neural_harmonics.models.backbones.base import BackboneTraits
from neural_harmonics.options import CUSTOM, keywords

_PREDICTIONS = "predictions"


def method_from_loss(function: LossFunction) -> type[Method]:
    """A function that takes `predictions` gets SimSiam's predictor."""
    predicts = _PREDICTIONS in inspect.signature(function).parameters
    base: Any = SimSiam if predicts else Method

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
            """It may suit only the shapes of this run, so it waits for `check_outputs`."""

        def check_outputs(self, views: Tensor) -> None:
            terms = self.loss({"views": views} | ({_PREDICTIONS: views} if predicts else {}))
            shape = tuple(terms["loss"].shape)
            require(shape == (), "The shape of the loss", shape, "(), a scalar")
            if LOSS_TERM in terms:
                logger.warning(
                    f'All of a loss\'s terms are summed, and the one named "loss" is logged as '
                    f"{LOSS_TERM}. If that one is their total, leave it out."
                )

    return Custom
