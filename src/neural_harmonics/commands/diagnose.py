"""`harmonics diagnose`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.reading import Vectors, read_vectors
from neural_harmonics.features.writing import PREDICTION_SUFFIXES, write_columns
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.metrics.cloud import largest_value
from neural_harmonics.metrics.diagnosis import Diagnosis, diagnosis
from neural_harmonics.metrics.graphs import Reference, sample_for_agreement
from neural_harmonics.tables.numeric import TableOptions
from neural_harmonics.tables.writing import output_path


def diagnose(
    files: PathLike | Sequence[PathLike],
    *,
    against: PathLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Annotated[Any, TableOptions],
) -> list[Diagnosis]:
    """Look for faults in any model's embeddings, without labels.

    Args:
        files: One or more .npy, .npz, .safetensors, Parquet or CSV files, with a row an item.
        against: A file of a published model's embeddings of the same items. Each file's agreement
            with it ranks the files without labels.
        out: For one file, a .csv or .parquet file with every row's leverage over the mean.
        overwrite: Replace `out` if it exists.
        **reading: `columns`, `ignore`, `header`, `decimal` or `sheet`.

    Returns:
        What `--json` prints: for each file its `verdict`, `effective_rank`, `coherence` and more.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    is_paths = bool(paths) and all(isinstance(path, str | os.PathLike) for path in paths)
    require(is_paths, "files", type(files).__name__, "one or more paths")
    require(out is None or len(paths) == 1, "The number of files", len(paths), "1 with --out")
    inputs = [*paths, *filter(None, [against])]
    table = None if out is None else output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=inputs)
    reference = None if against is None else _Against(against, reading)
    return [_diagnose_file(path, reading, reference, table) for path in paths]


class _Against:
    def __init__(self, path: PathLike, reading: dict[str, Any]) -> None:
        self._path, self._vectors = path, _read(path, reading)
        # Only a sample is held, since a file may be larger than memory.
        self._rows = np.sort(sample_for_agreement(len(self._vectors.values)))
        with _about(path):
            largest_value(self._vectors.values)  # It names a row that is not finite.
            self._reference = Reference(self._vectors.values[self._rows])

    def agreement(self, vectors: Vectors) -> float | None:
        """The reference itself has none, since it would always come first."""
        values = vectors.values[vectors.rows_like(self._vectors, self._path)[self._rows]]
        if np.array_equal(values, self._vectors.values[self._rows]):
            return None
        return float(self._reference.scores(values).mean())


def _read(path: PathLike, reading: dict[str, Any]) -> Vectors:
    vectors = read_vectors(path, reading)
    if vectors.lines:
        vectors.require_finite(path)
    return vectors


@contextmanager
def _about(path: PathLike) -> Iterator[None]:
    try:
        yield
    except HarmonicsError as error:
        raise HarmonicsError(f"{path}: {error}") from error


def _diagnose_file(
    path: PathLike, reading: dict[str, Any], against: _Against | None, out: Path | None
) -> Diagnosis:
    vectors = _read(path, reading)
    with _about(path):
        found, scores = diagnosis(vectors.values)
        agreement = {"agreement": against.agreement(vectors)} if against else {}
    for row in found["unusual"]:
        row["id"] = vectors.name(row["row"])
    if out:
        if found["rows"] < 2 * found["columns"]:
            logger.warning(f"With so few rows for its columns, the leverages of {path} say little.")
        ids = [vectors.name(row) for row in range(len(scores))]
        write_columns(out, {"id": ids}, ["leverage"], scores[:, None])
    return {"format": 1, "file": os.fspath(path), **found, **agreement}
