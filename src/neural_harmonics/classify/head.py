"""The part of a classifier that is not its encoder, and the file that holds it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.layer import Weights, logits_of
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.preview import Preview
from neural_harmonics.classify.targets import TARGETS, Target
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, read_tensors
from neural_harmonics.runs import migrations
from neural_harmonics.runs.files import CLASSIFIER_FILE

# Only a classifier with a cascade needs the newest format.
_FORMAT, _FORMAT_WITHOUT_CASCADE = 6, 5
_OF_PREVIEW = "preview."
_ARRAYS = ("mean", "std", "weights")


class Cascade(NamedTuple):
    """Each image is seen at a smaller `size` first.

    Attributes:
        graph: The key of the network's graph at that size.
        entry: The digest under which its summaries are cached.
    """

    preview: Preview
    size: int
    graph: str
    entry: str


@dataclass(frozen=True)
class Head:
    """One linear layer on standardised features.

    Attributes:
        novelty: What tells images that are unlike its own. A classifier of format 1 has none.
        values: The number that each class stands for, if the labels were given as numbers.
    """

    target: Target
    mean: Floats
    std: Floats
    weights: Weights
    novelty: Novelty | None = None
    values: list[float] | None = None
    cascade: Cascade | None = None

    @property
    def layer(self) -> Weights:
        """The weights take the standardising, which would otherwise copy all the features."""
        slopes = (self.weights[:-1] / self.std[:, None]).astype(np.float32)
        return np.vstack([slopes, self.weights[-1] - self.mean.astype(np.float64) @ slopes])

    def outputs(self, features: Floats) -> Matrix:
        """Probabilities, or for a number its one column."""
        return self.target.activate(logits_of(self.layer, features))

    def novelties(self, features: Floats) -> Matrix:
        if self.novelty is None:
            return np.full(len(features), np.nan)
        return self.novelty(features)

    def to_bytes(self, encoder_digest: str, fingerprint: Fingerprint) -> bytes:
        header = {
            "format": _FORMAT if self.cascade else _FORMAT_WITHOUT_CASCADE,
            "target": self.target.kind,
            "classes": self.target.names,
            "values": self.values,
            "encoder": encoder_digest,
            "fingerprint": asdict(fingerprint) | {"reading": fingerprint.reading.to_json()},
        }
        arrays = {key: getattr(self, key) for key in _ARRAYS}
        arrays |= asdict(self.novelty) if self.novelty else {}
        if self.cascade:
            preview, size, graph, entry = self.cascade
            margin = preview.least_margin
            header["cascade"] = {"size": size, "graph": graph, "entry": entry, "margin": margin}
            own = {"weights": preview.weights, **asdict(preview.novelty)}
            arrays |= {_OF_PREVIEW + key: array for key, array in own.items()}
        contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        return safetensors.numpy.save(contiguous, {HEADER_KEY: json.dumps(header)})

    @classmethod
    def read(cls, run: Path, encoder_digest: str, usual: Fingerprint) -> tuple[Self, Fingerprint]:
        """Also give the fingerprint of its features. `usual` is that of the run's encoder."""
        if not (path := run / CLASSIFIER_FILE).is_file():
            raise HarmonicsError(
                f"{run} has no classifier yet. Run harmonics fit with it as --encoder and --out."
            )
        header, arrays = read_tensors(path, "numpy", _FORMAT)
        header = migrations.classifier(header, asdict(usual))
        if header["encoder"] != encoder_digest:
            raise HarmonicsError(f"{path} was fitted to other weights. Fit it again.")
        stored = header["fingerprint"]
        parts = {
            "reading": DataOptions(**stored["reading"]),
            "preprocessing": Preprocessing.from_json(stored["preprocessing"]),
        }
        target = TARGETS[header["target"]](header["classes"])
        mean, std, weights = (arrays.pop(key) for key in _ARRAYS)
        cascade = None
        if about := header.get("cascade"):
            keys = [key for key in arrays if key.startswith(_OF_PREVIEW)]
            own = {key.removeprefix(_OF_PREVIEW): arrays.pop(key) for key in keys}
            preview = Preview(own.pop("weights"), Novelty(**own), about.pop("margin"))
            cascade = Cascade(preview, **about)
        novelty = Novelty(**arrays) if arrays else None
        head = cls(target, mean, std, weights, novelty, header["values"], cascade)
        return head, Fingerprint(**stored | parts)
