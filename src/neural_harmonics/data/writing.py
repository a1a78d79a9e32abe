"""Writing embeddings and predictions, in the format that a file's suffix names."""

from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from neural_harmonics.data.source import Texts
from neural_harmonics.files import replacing
from neural_harmonics.tables.writing import write_delimited

EMBEDDING_SUFFIXES = (".npz", ".npy", ".parquet", ".csv")
PREDICTION_SUFFIXES = (".csv", ".parquet")


def write_embeddings(
    path: Path, embeddings: NDArray[np.float32], ids: Sequence[str], labels: Texts
) -> None:
    texts: dict[str, Texts] = {"id": ids, "label": labels} if any(labels) else {"id": ids}
    suffix, width = path.suffix.lower(), embeddings.shape[1]
    if suffix == ".csv":
        write_columns(path, texts, [f"e{i}" for i in range(width)], embeddings)
        return
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npy":
            np.save(file, embeddings)
        elif suffix == ".npz":
            arrays: dict[str, Any] = {
                f"{name}s": np.array([text or "" for text in column])
                for name, column in texts.items()
            }
            np.savez(file, embeddings=embeddings, **arrays)
        else:
            vectors = pa.FixedSizeListArray.from_arrays(embeddings.ravel(), width)
            pq.write_table(pa.table({**texts, "embedding": vectors}), file)


def write_columns(
    path: Path, texts: Mapping[str, Texts], names: Sequence[str], numbers: NDArray[Any]
) -> None:
    """Write columns of text, then the columns of `numbers`, as CSV or Parquet."""
    with replacing(path) as scratch:
        if path.suffix.lower() == ".parquet":
            pq.write_table(pa.table({**texts, **dict(zip(names, numbers.T, strict=True))}), scratch)
            return
        rows = zip(numbers, *texts.values(), strict=True)
        lines = ([*cells, *values.astype(str).tolist()] for values, *cells in rows)
        write_delimited(scratch, chain([[*texts, *names]], lines))
