"""`harmonics diagnose`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from neural_harmonics.embeddings.reading import read_vectors
from neural_harmonics.embeddings.writing import PREDICTION_SUFFIXES, write_columns
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.metrics.diagnosis import Diagnosis, diagnosis
from neural_harmonics.tables.numeric import TableOptions
from neural_harmonics.tables.writing import output_path


def diagnose(
    files: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    overwrite: bool = False,
    **reading: Annotated[Any, TableOptions],
) -> list[Diagnosis]:
    """Look for faults in any model's embeddings, without labels.

    Args:
        files: One or more .npy, .npz, .safetensors, Parquet or CSV files, with a row an item.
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
    table = None if out is None else output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=paths)
    return [_diagnose_file(path, reading, table) for path in paths]


def _diagnose_file(path: PathLike, reading: dict[str, Any], out: Path | None) -> Diagnosis:
    vectors = read_vectors(path, reading)
    if vectors.lines:
        vectors.require_finite(path)
    try:
        found, scores = diagnosis(vectors.values)
    except HarmonicsError as error:
        raise HarmonicsError(f"{path}: {error}") from error
    for row in found["unusual"]:
        row["id"] = vectors.name(row["row"])
    if out:
        if found["rows"] < 2 * found["columns"]:
            logger.warning(f"With so few rows for its columns, the leverages of {path} say little.")
        ids = [vectors.name(row) for row in range(len(scores))]
        write_columns(out, {"id": ids}, ["leverage"], scores[:, None])
    return {"format": 1, "file": os.fspath(path), **found}
