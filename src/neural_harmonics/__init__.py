"""Self-supervised image encoders, by Laplacian spectral embedding.

The names in `__all__` are the public surface. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from neural_harmonics.errors import HarmonicsError

if TYPE_CHECKING:
    from neural_harmonics import completion, losses, metrics, spectral
    from neural_harmonics.commands.complete import complete
    from neural_harmonics.commands.demo import demo
    from neural_harmonics.commands.diagnose import diagnose
    from neural_harmonics.commands.eigenmap import eigenmap
    from neural_harmonics.commands.embed import embed
    from neural_harmonics.commands.export import export
    from neural_harmonics.commands.inspect import inspect
    from neural_harmonics.commands.plan import plan
    from neural_harmonics.commands.predict import predict
    from neural_harmonics.commands.probe import probe
    from neural_harmonics.commands.report import report
    from neural_harmonics.commands.reproduce import reproduce
    from neural_harmonics.commands.train import train
    from neural_harmonics.completion.completer import MatrixCompleter
    from neural_harmonics.models.encoder import Encoder
    from neural_harmonics.models.storage import load
    from neural_harmonics.spectral.estimators import DiffusionMap, LaplacianEigenmaps
    from neural_harmonics.training.eigenmaps import NeuralEigenmaps

__version__ = "0.1.0"
__all__ = [
    "DiffusionMap",
    "Encoder",
    "HarmonicsError",
    "LaplacianEigenmaps",
    "MatrixCompleter",
    "NeuralEigenmaps",
    "complete",
    "completion",
    "demo",
    "diagnose",
    "eigenmap",
    "embed",
    "export",
    "inspect",
    "load",
    "losses",
    "metrics",
    "plan",
    "predict",
    "probe",
    "report",
    "reproduce",
    "spectral",
    "train",
]

# Imported on first use, because torch takes seconds to load.
_HOMES = {
    "DiffusionMap": "spectral.estimators",
    "Encoder": "models.encoder",
    "LaplacianEigenmaps": "spectral.estimators",
    "MatrixCompleter": "completion.completer",
    "NeuralEigenmaps": "training.eigenmaps",
    "complete": "commands.complete",
    "demo": "commands.demo",
    "diagnose": "commands.diagnose",
    "eigenmap": "commands.eigenmap",
    "embed": "commands.embed",
    "export": "commands.export",
    "inspect": "commands.inspect",
    "load": "models.storage",
    "plan": "commands.plan",
    "predict": "commands.predict",
    "probe": "commands.probe",
    "report": "commands.report",
    "reproduce": "commands.reproduce",
    "train": "commands.train",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
