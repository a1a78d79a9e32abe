"""The classifier that is kept in a run: one linear layer, and what tells it of novel images."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.linear import Weights, logits_of
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.targets import TARGETS, Target
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, read_tensors
from neural_harmonics.runs.files import CLASSIFIER_FILE

# Format 3 adds how images are cut and joined, and is written only where they are.
_FORMAT = 3
_ARRAYS = ("mean", "std", "weights")


@dataclass(frozen=True)
class Classifier:
    """One of format 1 has no `novelty`."""

    target: Target
    mean: Floats
    std: Floats
    weights: Weights
    novelty: Novelty | None = None
    remembered: Mapping[str, Any] = field(default_factory=dict)

    def outputs(self, features: Floats) -> Matrix:
        """Probabilities, or for a number its one column."""
        return self.target.activate(logits_of(self.weights, (features - self.mean) / self.std))

    def novelties(self, features: Floats) -> Matrix:
        if self.novelty is None:
            return np.full(len(features), np.nan)
        return self.novelty(features)

    def to_bytes(self, encoder_digest: str) -> bytes:
        about = {"target": self.target.kind, "classes": self.target.names}
        data = {"format": 3, "data": self.remembered} if self.remembered else {}
        header = json.dumps({"format": 2, **about, "encoder": encoder_digest, **data})
        arrays = {key: getattr(self, key) for key in _ARRAYS}
        arrays |= asdict(self.novelty) if self.novelty else {}
        contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        return safetensors.numpy.save(contiguous, {HEADER_KEY: header})

    @classmethod
    def load(cls, run: Path, encoder_digest: str) -> Self:
        path = run / CLASSIFIER_FILE
        if not path.is_file():
            raise HarmonicsError(f"{run} has no classifier yet. Run harmonics probe on it first.")
        header, arrays = read_tensors(path, "numpy", _FORMAT)
        if header["encoder"] != encoder_digest:
            raise HarmonicsError(f"{path} was fitted to other weights. Run harmonics probe again.")
        target = TARGETS[header.get("target", "classes")](header["classes"])
        mean, std, weights = (arrays.pop(key) for key in _ARRAYS)
        return cls(
            target,
            mean,
            std,
            weights,
            Novelty(**arrays) if arrays else None,
            header.get("data", {}),
        )
