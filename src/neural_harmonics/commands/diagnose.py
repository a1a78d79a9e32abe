"""`harmonics diagnose`."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

from neural_harmonics.embeddings.reading import read_vectors
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.files import PathLike
from neural_harmonics.metrics.diagnosis import Diagnosis, diagnosis
from neural_harmonics.tables.numeric import TableOptions


def diagnose(
    files: PathLike | Sequence[PathLike], **reading: Annotated[Any, TableOptions]
) -> list[Diagnosis]:
    """Look for faults in any model's embeddings, without labels.

    Args:
        files: One or more .npy, .npz, .safetensors, Parquet or CSV files, with a row an item.
        **reading: `columns`, `ignore`, `header`, `decimal` or `sheet`.

    Returns:
        What `--json` prints: for each file its `verdict`, `effective_rank`, `coherence` and more.
    """
    paths = [files] if isinstance(files, str | os.PathLike) else list(files)
    is_paths = bool(paths) and all(isinstance(path, str | os.PathLike) for path in paths)
    require(is_paths, "files", type(files).__name__, "one or more paths")
    return [_diagnose_file(path, reading) for path in paths]


def _diagnose_file(path: PathLike, reading: dict[str, Any]) -> Diagnosis:
    vectors = read_vectors(path, reading)
    if vectors.lines:
        vectors.require_finite(path)
    try:
        found = diagnosis(vectors.values)
    except HarmonicsError as error:
        raise HarmonicsError(f"{path}: {error}") from error
    for row in found["unusual"]:
        row["id"] = vectors.name(row["row"])
    return {"format": 1, "file": os.fspath(path), **found}
