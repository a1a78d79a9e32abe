"""Writing embeddings and predictions, in the format that a file's suffix names."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.data.sources.base import Texts
from neural_harmonics.files import atomic_write
from neural_harmonics.tables.writing import write_delimited

EMBEDDING_SUFFIXES = (".npz", ".npy", ".parquet", ".csv")
PREDICTION_SUFFIXES = (".csv", ".parquet")


def write_embeddings(
    path: Path, embeddings: NDArray[np.float32], ids: Sequence[str], labels: Texts
) -> None:
    """Write embeddings with their ids. They are read in parts, so they may be mapped from disk."""
    texts: dict[str, Texts] = {"id": ids, "label": labels} if any(labels) else {"id": ids}
    suffix = path.suffix.lower()
    if suffix == ".csv":
        write_columns(path, texts, [f"e{i}" for i in range(embeddings.shape[1])], embeddings)
        return
    with atomic_write(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npy":
            np.save(file, embeddings)
        elif suffix == ".npz":
            arrays = {f"{name}s": _text_array(texts[name]) for name in texts}
            np.savez(file, embeddings=embeddings, **arrays)  # type: ignore[arg-type]
        else:
            from neural_harmonics.tables.parquet import write_vectors

            write_vectors(file, texts, embeddings)


def write_columns(
    path: Path, texts: Mapping[str, Sequence[object]], names: Sequence[str], numbers: NDArray[Any]
) -> None:
    """Write columns of text, counts or flags, then the columns of `numbers`, as CSV or Parquet."""
    with atomic_write(path) as scratch:
        if path.suffix.lower() == ".parquet":
            from neural_harmonics.tables.parquet import write_table

            write_table(scratch, {**texts, **dict(zip(names, numbers.T, strict=True))})
            return
        rows = zip(numbers, *texts.values(), strict=True)
        lines = (
            [*map(_spelled, cells), *np.where(np.isnan(values), "", values.astype(str)).tolist()]
            for values, *cells in rows
        )
        write_delimited(scratch, chain([[*texts, *names]], lines))


def _spelled(cell: object) -> str | None:
    return cell if cell is None or isinstance(cell, str) else str(cell).lower()


def _text_array(texts: Texts) -> NDArray[np.str_]:
    longest = max(len(text or "") for text in texts)
    return np.fromiter((text or "" for text in texts), f"U{longest}", len(texts))
