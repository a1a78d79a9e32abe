"""Reading and writing tables as Parquet."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from neural_harmonics.array_types import Floats, slices
from neural_harmonics.tables.cells import Row, cell_text

_ROWS_AT_ONCE, _VALUES_PER_ROW_GROUP = 200, 2**20


def count_cells(path: Path) -> int:
    with pq.ParquetFile(path) as table:
        return table.metadata.num_rows * len(table.schema_arrow)


def read_rows(path: Path) -> Iterator[Row]:
    with pq.ParquetFile(path) as table:
        yield Row(1, table.schema_arrow.names)
        batches = ([c.to_pylist() for c in part] for part in table.iter_batches(_ROWS_AT_ONCE))
        rows = (values for columns in batches for values in zip(*columns, strict=True))
        for line, values in enumerate(rows, 2):
            yield Row(line, [cell_text(value) for value in values])


def key_columns(path: Path) -> list[int]:
    """Return the places of the columns that pandas has marked as an index or as categories."""
    schema = pq.read_schema(path)
    pandas = schema.pandas_metadata or {"index_columns": [], "columns": []}
    names = pandas["index_columns"] + [
        column["field_name"]
        for column in pandas["columns"]
        if column["pandas_type"] == "categorical"
    ]
    return [place for place, name in enumerate(schema.names) if name in names]


def write_table(path: Path, columns: Mapping[str, Any]) -> None:
    pq.write_table(pa.table(columns), path)


def write_vectors(
    file: BinaryIO, texts: Mapping[str, Sequence[str | None]], embeddings: Floats
) -> None:
    width = embeddings.shape[1]
    schema = pa.schema(
        {**dict.fromkeys(texts, pa.string()), "embedding": pa.list_(pa.float32(), width)}
    )
    with pq.ParquetWriter(file, schema) as writer:
        for part in slices(len(embeddings), max(1, _VALUES_PER_ROW_GROUP // width)):
            vectors = pa.FixedSizeListArray.from_arrays(embeddings[part].ravel(), width)
            columns = [column[part] for column in texts.values()]
            writer.write(pa.table([*columns, vectors], schema=schema))
