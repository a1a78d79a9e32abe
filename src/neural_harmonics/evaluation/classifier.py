"""The linear probe as a classifier that is kept in a run."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from neural_harmonics.array_types import Features
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.evaluation.linear import Weights, fit_linear, predict, scaling
from neural_harmonics.evaluation.splits import Labels
from neural_harmonics.files import HEADER_KEY, atomic_write, read_tensors
from neural_harmonics.runs.files import CLASSIFIER_FILE

_FORMAT = 1
_ARRAYS = ("mean", "std", "weights")


@dataclass(frozen=True)
class Classifier:
    classes: list[str]
    mean: Features
    std: Features
    weights: Weights

    @classmethod
    def fit(
        cls, features: Features, labels: Labels, groups: Labels, classes: list[str], seed: int
    ) -> Self:
        mean, std = scaling(features)
        weights = fit_linear((features - mean) / std, labels, len(classes), seed, groups)
        return cls(classes, mean, std, weights)

    def probabilities(self, features: Features) -> NDArray[np.float64]:
        return np.exp(predict(self.weights, (features - self.mean) / self.std))

    def save(self, run: Path, encoder_digest: str) -> None:
        header = {"format": _FORMAT, "classes": self.classes, "encoder": encoder_digest}
        arrays = {key: np.ascontiguousarray(getattr(self, key)) for key in _ARRAYS}
        with atomic_write(run / CLASSIFIER_FILE) as scratch:
            scratch.write_bytes(safetensors.numpy.save(arrays, {HEADER_KEY: json.dumps(header)}))

    @classmethod
    def load(cls, run: Path, encoder_digest: str) -> Self:
        path = run / CLASSIFIER_FILE
        if not path.is_file():
            raise HarmonicsError(f"{run} has no classifier yet. Run harmonics probe on it first.")
        header, arrays = read_tensors(path, "numpy", _FORMAT)
        if header["encoder"] != encoder_digest:
            raise HarmonicsError(f"{path} was fitted to other weights. Run harmonics probe again.")
        return cls(header["classes"], **arrays)
