"""Writing embeddings, in the format that a file's suffix names."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.files import replacing, require_writable

# What a spreadsheet would run as a formula. A plain signed number is not one.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?$)[=+\-@\t\r]")


@dataclass(frozen=True)
class EmbeddedImages:
    embeddings: NDArray[np.float32]
    ids: Sequence[str]
    labels: Sequence[str | None]

    @property
    def columns(self) -> dict[str, Sequence[str | None]]:
        known = any(label is not None for label in self.labels)
        return {"id": self.ids, "label": self.labels} if known else {"id": self.ids}


def require_output(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise unknown("output type", path.suffix, _WRITERS)
    if path.is_dir():
        raise HarmonicsError(f"{path} is a folder. Give --out a file's name.")
    if path.exists() and not overwrite:
        raise HarmonicsError(f"{path} exists. Choose another --out, or pass --overwrite.")
    require_writable(path.parent, "Choose another --out.")


def write_embeddings(path: Path, images: EmbeddedImages) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch:
        _WRITERS[path.suffix.lower()](scratch, images)


def _write_npy(path: Path, images: EmbeddedImages) -> None:
    with path.open("wb") as file:
        np.save(file, images.embeddings)


def _write_npz(path: Path, images: EmbeddedImages) -> None:
    texts: dict[str, Any] = {
        f"{name}s": np.array([text or "" for text in column])
        for name, column in images.columns.items()
    }
    with path.open("wb") as file:
        np.savez(file, embeddings=images.embeddings, **texts)


def _write_parquet(path: Path, images: EmbeddedImages) -> None:
    width = images.embeddings.shape[1]
    vectors = pa.FixedSizeListArray.from_arrays(images.embeddings.ravel(), width)
    pq.write_table(pa.table({**images.columns, "embedding": vectors}), path)


def _write_csv(path: Path, images: EmbeddedImages) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*images.columns, *(f"e{i}" for i in range(images.embeddings.shape[1]))])
        for vector, *texts in zip(images.embeddings, *images.columns.values(), strict=True):
            inert = [f"'{text}" if text and _FORMULA.match(text) else text for text in texts]
            writer.writerow([*inert, *vector.astype(str)])


_WRITERS: dict[str, Callable[[Path, EmbeddedImages], None]] = {
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}
