"""`harmonics diagnose`."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.reading import Vectors, name_of, read_vectors
from neural_harmonics.features.writing import PREDICTION_SUFFIXES, write_columns
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.metrics.cloud import largest_value
from neural_harmonics.metrics.diagnosis import Diagnosis, diagnosis
from neural_harmonics.metrics.graphs import Reference, sample_for_agreement
from neural_harmonics.tables.numeric import TableOptions
from neural_harmonics.tables.writing import output_path


def diagnose(
    files: PathLike | ArrayLike | Sequence[PathLike | ArrayLike],
    *,
    against: PathLike | ArrayLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Annotated[Any, TableOptions],
) -> list[Diagnosis]:
    """Look for faults in any model's embeddings, without labels.

    Args:
        files: One or more .npy, .npz, .safetensors, Parquet or CSV files, with a row an item.
            From Python, also one or more arrays.
        against: A file of a published model's embeddings of the same items. Each file's agreement
            with it ranks the files without labels.
        out: For one file, a .csv or .parquet file with every row's leverage over the mean.
        overwrite: Replace `out` if it exists.
        **reading: `columns`, `ignore`, `header`, `decimal` or `sheet`.

    Returns:
        What `--json` prints: for each file its `verdict`, `effective_rank`, `coherence` and more.
    """
    sources = _several(files)
    require(out is None or len(sources) == 1, "The number of files", len(sources), "1 with --out")
    inputs = [*sources, against]
    table = None if out is None else output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=inputs)
    reference = None if against is None else _Against(against, reading)
    return [
        _diagnose_one(source, name_of(source, f"array {number}"), reading, reference, table)
        for number, source in enumerate(sources, 1)
    ]


def _several(files: Any) -> list[PathLike | ArrayLike]:
    """List the sources in `files`. A list of rows of numbers is one array, and not several."""
    is_array = getattr(files, "ndim", 0) > 1 or not isinstance(files, Iterable)
    if is_array or isinstance(files, str | os.PathLike):
        return [files]
    items = list(files)
    require(bool(items), "files", items, "one or more paths or arrays")
    is_row = not isinstance(items[0], str | os.PathLike) and np.ndim(items[0]) < 2
    return [items] if is_row else items


class _Against:
    def __init__(self, source: PathLike | ArrayLike, reading: Mapping[str, object]) -> None:
        self._name, self._vectors = name_of(source, "the reference"), _read(source, reading)
        # Only a sample is held, since a file may be larger than memory.
        self._rows = np.sort(sample_for_agreement(len(self._vectors.values)))
        with _about(self._name):
            largest_value(self._vectors.values)  # It names a row that is not finite.
            self._reference = Reference(self._vectors.values[self._rows])

    def agreement(self, vectors: Vectors) -> float | None:
        """Measure agreement. The reference itself gets None, since it would always come first."""
        values = vectors.values[vectors.rows_like(self._vectors, self._name)[self._rows]]
        if np.array_equal(values, self._vectors.values[self._rows]):
            return None
        return float(self._reference.scores(values).mean())


def _read(source: PathLike | ArrayLike, reading: Mapping[str, object]) -> Vectors:
    vectors = read_vectors(source, reading)
    if vectors.lines:
        vectors.require_finite(name_of(source))
    return vectors


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except HarmonicsError as error:
        raise HarmonicsError(f"{name}: {error}") from error


def _diagnose_one(
    source: PathLike | ArrayLike,
    name: str,
    reading: Mapping[str, object],
    against: _Against | None,
    out: Path | None,
) -> Diagnosis:
    vectors = _read(source, reading)
    with _about(name):
        found, scores = diagnosis(vectors.values, vectors.name)
        if against:
            found["agreement"] = against.agreement(vectors)
    if out:
        if found["rows"] < 2 * found["columns"]:
            logger.warning(f"With so few rows for its columns, the leverages of {name} say little.")
        ids = [vectors.name(row) for row in range(len(scores))]
        write_columns(out, {"id": ids}, ["leverage"], scores[:, None])
    return {"format": 1, "file": name, **found}
