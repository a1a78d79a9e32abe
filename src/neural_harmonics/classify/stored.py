"""The file that holds whatever was fitted on an encoder: a classifier's layer, or a detector."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, read_tensors
from neural_harmonics.runs import migrations
from neural_harmonics.runs.files import CLASSIFIER_FILE, Record

FORMAT = 8
NORMAL, ANOMALOUS = "normal", "anomalous"


class Stored(NamedTuple):
    """`fingerprint` is that of the features which it was fitted to."""

    header: Record
    arrays: dict[str, NDArray[Any]]
    fingerprint: Fingerprint

    def to_bytes(self, encoder_digest: str) -> bytes:
        made = asdict(self.fingerprint) | {"reading": self.fingerprint.reading.to_json()}
        header = self.header | {"format": FORMAT, "encoder": encoder_digest, "fingerprint": made}
        contiguous = {key: np.ascontiguousarray(array) for key, array in self.arrays.items()}
        return safetensors.numpy.save(contiguous, {HEADER_KEY: json.dumps(header)})

    @classmethod
    def read(cls, run: Path, encoder_digest: str, usual: Fingerprint) -> Self:
        """`usual` is the fingerprint of the run's encoder."""
        if not (path := run / CLASSIFIER_FILE).is_file():
            raise HarmonicsError(
                f"{run} has no classifier yet. Run harmonics fit with it as --encoder and --out."
            )
        header, arrays = read_tensors(path, "numpy", FORMAT)
        header = migrations.classifier(header, asdict(usual))
        if header["encoder"] != encoder_digest:
            raise HarmonicsError(f"{path} was fitted to other weights. Fit it again.")
        made = header["fingerprint"]
        parts = {
            "reading": DataOptions(**made["reading"]),
            "preprocessing": Preprocessing.from_json(made["preprocessing"]),
        }
        return cls(header, arrays, Fingerprint(**made | parts))


def header_in(run: Path | None) -> Record:
    if run is None or not (path := run / CLASSIFIER_FILE).is_file():
        return {}
    return read_tensors(path, "numpy", FORMAT, names=())[0]


def holds_a_detector(run: Path | None) -> bool:
    return header_in(run).get("target") == NORMAL
