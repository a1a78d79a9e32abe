"""A loss together with its settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from neural_harmonics import losses
from neural_harmonics.errors import HarmonicsError, require, unknown
from neural_harmonics.losses.terms import Terms, evaluate
from neural_harmonics.options import CUSTOM, checked, keywords
from neural_harmonics.training.config import method_name

LossFunction = Callable[..., Tensor | Terms]

# A loss with this keyword is given the output of a predictor, which trains with the encoder.
_PREDICTIONS = "predictions"
_BUILT_IN = {name: getattr(losses, name) for name in losses.__all__}


@dataclass(frozen=True)
class Method:
    name: str
    loss: LossFunction
    settings: dict[str, Any]

    @staticmethod
    def name_of(loss: LossFunction) -> str:
        return next((name for name, built_in in _BUILT_IN.items() if built_in is loss), CUSTOM)

    @classmethod
    def choose(cls, method: str | LossFunction, settings: Mapping[str, Any]) -> Self:
        name = cls.name_of(method) if callable(method) else method_name(method)
        if _PREDICTIONS in settings:
            raise HarmonicsError(f"{_PREDICTIONS} is no setting: training supplies it.")
        if name == CUSTOM and callable(method):
            return cls(name, method, checked(method, settings, "loss setting"))
        if name == CUSTOM:
            raise HarmonicsError("A custom loss is given from Python: train(..., method=function).")
        if name not in _BUILT_IN:
            raise unknown("method", method, _BUILT_IN)
        loss = _BUILT_IN[name]
        defaults = {key: parameter.default for key, parameter in keywords(loss).items()}
        defaults.pop(_PREDICTIONS, None)
        settings = {**defaults, **checked(loss, settings, f"{name} setting")}
        chosen = cls(name, loss, settings)
        chosen.try_out(2, 2, 1, torch.device("cpu"))  # A bad value shows before any decoding.
        return chosen

    @property
    def predicts(self) -> bool:
        return _PREDICTIONS in inspect.signature(self.loss).parameters

    def terms(self, views: Tensor, predictions: Tensor) -> Terms:
        supplied = {_PREDICTIONS: predictions} if self.predicts else {}
        return evaluate(self.loss, views, **self.settings, **supplied)

    def try_out(self, views: int, batch_size: int, width: int, device: torch.device) -> None:
        sample = torch.randn(views, batch_size, width, generator=torch.Generator()).to(device)
        shape = self.terms(sample, sample)["loss"].shape
        require(shape == (), "The shape of the loss", tuple(shape), "(), a scalar")
