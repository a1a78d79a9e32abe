"""Self-supervised image encoders, by Laplacian spectral embedding.

The names in `__all__` are the public surface. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neural_harmonics.errors import HarmonicsError

if TYPE_CHECKING:
    from neural_harmonics import losses
    from neural_harmonics.commands.demo import demo
    from neural_harmonics.commands.embed import embed
    from neural_harmonics.commands.inspect import inspect
    from neural_harmonics.commands.predict import predict
    from neural_harmonics.commands.probe import probe
    from neural_harmonics.commands.train import train
    from neural_harmonics.models.encoder import Encoder
    from neural_harmonics.models.storage import load

__version__ = "0.1.0"
__all__ = [
    "Encoder",
    "HarmonicsError",
    "demo",
    "embed",
    "inspect",
    "load",
    "losses",
    "predict",
    "probe",
    "train",
]

# Imported on first use, because torch takes seconds to load.
_HOMES = {
    "Encoder": "models.encoder",
    "demo": "commands.demo",
    "embed": "commands.embed",
    "inspect": "commands.inspect",
    "load": "models.storage",
    "predict": "commands.predict",
    "probe": "commands.probe",
    "train": "commands.train",
}


def __getattr__(name: str) -> Any:
    if name == "losses":
        return import_module(f"{__name__}.losses")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
