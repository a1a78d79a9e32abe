"""An encoder on a CPU whose network is loaded only if it must be, since that imports torch.

What a job needs to know of the network is kept in the cache, under a digest of the network's files.
A run with a classifier carries the same facts in its graph's file.
"""

import copy
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from neural_harmonics.array_types import Floats
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import Fit
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.runtime import Layer
from neural_harmonics.files import content_digest, read_tensors, stamp_of
from neural_harmonics.models import shelf
from neural_harmonics.models.base import Arithmetic, BaseEncoder, Identity
from neural_harmonics.models.graphs import library
from neural_harmonics.models.graphs.graph import known_of_encoder
from neural_harmonics.models.published import Published, Unrepeatable
from neural_harmonics.runs.files import ENCODER_FILE, ENCODER_FORMAT, Record

if TYPE_CHECKING:
    from neural_harmonics.models.encoder import Encoder
    from neural_harmonics.models.published_encoder import PublishedEncoder


def _settings(encoder: "Encoder") -> Record:
    """For a published model, what a run has in the header of its encoder's file."""
    return {
        "preprocessing": encoder.preprocessing.to_json(),
        "precision": encoder.arithmetic.precision,
        "widths": encoder.widths,
        "unrepeatable": cast(Published, encoder).unrepeatable,
    }


_FACTS: dict[str, Callable[["Encoder"], object]] = {
    "patch": lambda encoder: encoder.patch,
    "identity": lambda encoder: encoder.identity(),
    "digest": lambda encoder: encoder.weights_digest(),
    "operations": lambda encoder: encoder.operations(),
    "taps": lambda encoder: encoder.taps(),
}
_PUBLISHED_FACTS = _FACTS | {
    "settings": _settings,
    "taps": lambda encoder: cast(Published, encoder).useful_taps(),
}


def facts_for_run(encoder: "Encoder", file: Path) -> Record:
    """All that `predict` asks of an encoder that has been stored in `file`."""
    facts = {name: find(encoder) for name, find in _FACTS.items()}
    return {"file": content_digest(file), "facts": facts}


class _Network(ABC):
    """A network's files. `key` changes whenever they do."""

    _finders = _FACTS | {"unpooled side": lambda encoder: encoder.unpooled_side()}

    def __init__(self, key: object) -> None:
        self._key, self.is_loaded = [key, _code()], False
        self._facts: Record = json.loads(shelf.take(self._key) or "{}")

    @cached_property
    def encoder(self) -> "Encoder":
        encoder, self.is_loaded = self._load(), True
        return encoder

    def fact(self, name: str) -> Any:
        if name not in self._facts:
            self._facts[name] = self._finders[name](self.encoder)
            shelf.put(json.dumps(self._facts).encode(), self._key)
        return self._facts[name]

    @abstractmethod
    def _load(self) -> "Encoder": ...


class _Run(_Network):
    def __init__(self, folder: Path) -> None:
        self.file = folder / ENCODER_FILE
        self._stamp, digest = stamp_of(self.file), content_digest(self.file)
        super().__init__(digest)
        if (known := known_of_encoder(folder)).get("file") == digest:
            self._facts |= known["facts"]

    @cached_property
    def levelling(self) -> Floats:
        name = "backbone.levelling"
        matrix = read_tensors(self.file, "numpy", ENCODER_FORMAT, [name])[1][name]
        self._require_unchanged()
        return matrix

    def _load(self) -> "Encoder":
        from neural_harmonics.models.storage import EncoderState

        state = EncoderState.read(self.file)
        self._require_unchanged()
        encoder = state.build(self.file.parent)
        encoder.tapped = self._facts.get("taps", [])
        return encoder

    def _require_unchanged(self) -> None:
        if stamp_of(self.file) != self._stamp:
            raise HarmonicsError(f"{self.file} was replaced while it was in use. Try again.")


class _Model(_Network):
    _finders = _Network._finders | _PUBLISHED_FACTS

    def __init__(self, name: str, size: int | None, fit: Fit | None) -> None:
        from neural_harmonics.models.hub import Repository  # A run needs no client for the hub.

        super().__init__([name, Repository.named(name).version(), size, fit])
        self._opening = name, size, fit

    def _load(self) -> "Encoder":
        from neural_harmonics.models.published_encoder import open_published

        return open_published(*self._opening)


class LazyEncoder(BaseEncoder):
    def __init__(self, network: _Network, settings: Record) -> None:
        self._network, self._settings = network, settings
        self.preprocessing = Preprocessing.from_json(settings["preprocessing"])
        self.reading, self.run = DataOptions(**settings.get("data", {})), None
        self.arithmetic = Arithmetic.from_header(settings)
        self.is_distilled = settings.get("is_distilled", False)

    @classmethod
    def of_run(cls, folder: Path) -> Self:
        network = _Run(folder)
        encoder = cls(network, read_tensors(network.file, "numpy", ENCODER_FORMAT, ())[0])
        encoder.identity()  # A network that is new here is built now, so that it is refused early.
        encoder.run = folder.absolute()
        return encoder

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        other = copy.copy(self)
        other.preprocessing = preprocessing
        return other

    def loaded(self) -> "Encoder":
        encoder = self._network.encoder.with_preprocessing(self.preprocessing)
        encoder.reading, encoder.arithmetic = self.reading, self.arithmetic
        encoder.output = self.output
        return encoder

    @property
    def is_loaded(self) -> bool:
        return self._network.is_loaded

    @property
    def device_type(self) -> str:
        return "cpu"

    @property
    def has_bfloat16(self) -> bool:
        return library.has_bfloat16()

    @property
    def num_features(self) -> int:
        return self._settings["widths"][0]

    @property
    def patch(self) -> int:
        return self._network.fact("patch")

    def identity(self, layer: Layer = "backbone") -> Identity:
        if layer != "backbone":
            return self.loaded().identity(layer)
        return Identity(*self._network.fact("identity"))

    def weights_digest(self) -> str:
        return self._network.fact("digest")

    def operations(self) -> int:
        return self._network.fact("operations")

    def levelling(self) -> Floats | None:
        is_levelled = self._settings.get("backbone", {}).get("kind") == "levelled"
        return cast(_Run, self._network).levelling if is_levelled else None

    def taps(self) -> list[int]:
        return self._network.fact("taps")

    def unpooled_side(self) -> int:
        return self._network.fact("unpooled side")


class LazyPublished(Published, LazyEncoder):
    def __init__(self, name: str, size: int | None, fit: Fit | None) -> None:
        super().__init__(network := _Model(name, size, fit), network.fact("settings"))
        self.origin, reason = name, self._settings["unrepeatable"]
        self.unrepeatable = reason and Unrepeatable(reason)

    def loaded(self) -> "PublishedEncoder":
        encoder = cast("PublishedEncoder", super().loaded())
        encoder.is_settled, encoder.is_for_new_work = self.is_settled, self.is_for_new_work
        return encoder

    def with_bands(self, preprocessing: Preprocessing) -> Self:
        return cast(Self, self.loaded().with_bands(preprocessing))

    def useful_taps(self) -> list[int]:
        return self._network.fact("taps")


@cache
def _code() -> list[object]:
    """Numbers that change whenever the code that builds networks does."""
    libraries = (find_spec(name) for name in ("timm", "torch", "transformers"))
    files = [Path(spec.origin) for spec in libraries if spec and spec.origin]
    return [stamp_of(file) for file in (*files, *sorted(Path(__file__).parent.rglob("*.py")))]
