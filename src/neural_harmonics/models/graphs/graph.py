"""A graph, and the file that holds it in a run or in the cache."""

import json
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from xxhash import xxh3_64_hexdigest

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, read_tensors
from neural_harmonics.models.graphs.library import core, openvino
from neural_harmonics.runs.files import GRAPH_FILE, Record

_FORMAT = 1


@dataclass(frozen=True)
class Graph:
    """From a fixed number of standardised images to their summaries, in OpenVINO's IR.

    Attributes:
        key: A digest of the network that it was made from, the images' shape, and any quantising.
        is_faster: It was not clearly slower than torch, where it was made.
    """

    key: str
    layers: bytes
    weights: bytes
    is_int8: bool
    is_faster: bool = True

    @classmethod
    def of(cls, key: str, model: Any, is_int8: bool) -> Self:
        with tempfile.TemporaryDirectory() as folder:
            layers, weights = Path(folder, "graph.xml"), Path(folder, "graph.bin")
            openvino().serialize(model, layers, weights)
            return cls(key, layers.read_bytes(), weights.read_bytes(), is_int8)

    def model(self) -> Any:
        return core().read_model(self.layers, self.weights)

    def to_bytes(self, encoder: Record | None = None) -> bytes:
        """In a run, the file also says what is known of the `encoder`."""
        header = {"format": _FORMAT, "key": self.key, "is_int8": self.is_int8}
        header |= {"is_faster": self.is_faster, "encoder": encoder, "checksum": self.checksum}
        parts = {"layers": self.layers, "weights": self.weights}
        arrays = {name: np.frombuffer(part, np.uint8) for name, part in parts.items()}
        return safetensors.numpy.save(arrays, {HEADER_KEY: json.dumps(header)})

    @classmethod
    def read(cls, path: Path, key: str) -> Self | None:
        """A graph is made from its encoder, so one that is missing or damaged is no loss."""
        if (header := _header(path)).get("key") != key:
            return None
        parts = read_tensors(path, "numpy", _FORMAT)[1]
        layers, weights = (parts[name].tobytes() for name in ("layers", "weights"))
        graph = cls(key, layers, weights, header["is_int8"], header["is_faster"])
        return graph if graph.checksum == header["checksum"] else None

    @cached_property
    def checksum(self) -> str:
        return xxh3_64_hexdigest(self.layers) + xxh3_64_hexdigest(self.weights)


def known_of_encoder(run: Path) -> Record:
    return _header(run / GRAPH_FILE).get("encoder") or {}


def _header(path: Path) -> Record:
    try:
        return read_tensors(path, "numpy", _FORMAT, names=())[0]
    except (HarmonicsError, OSError):
        return {}
