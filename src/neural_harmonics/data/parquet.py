"""Parquet files in the Hugging Face layout: a struct column whose `bytes` hold an image."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from neural_harmonics.data.source import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT, Source, label_text
from neural_harmonics.errors import HarmonicsError

_LABEL_COLUMNS = ("label", "labels", "fine_label")
# Shards are named split-00000-of-00002.parquet, or lie in a folder named for the split.
_SHARD = re.compile(r"(\w+)-\d+-of-\d+")


@dataclass
class ParquetSource(Source):
    def images(self) -> Iterator[bytes]:
        for path in self.files:
            with _opened(path) as table:
                column = _image_column(table, path)
                for batch in table.iter_batches(256, columns=[column]):
                    for cell in batch[0].to_pylist():
                        yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""

    def labels(self) -> list[str | None]:
        return [label for path in self.files for label in _read_labels(path)]


def holds_images(path: Path) -> bool:
    with _opened(path) as table:
        return bool(_image_columns(table))


def open_parquet(root: Path, names: Sequence[str]) -> dict[str, Source]:
    """Group the files `names`, which are relative to `root`, by split."""
    ids: dict[str, list[str]] = defaultdict(list)
    files = defaultdict(list)
    for name in names:
        split = _split_of(name)
        with _opened(root / name) as table:
            _image_column(table, root / name)
            ids[split] += [f"{name}:{row}" for row in range(table.metadata.num_rows)]
        files[split].append(root / name)
    place = root / names[0] if len(names) == 1 else root
    return {
        split: ParquetSource(
            f"{place} ({split})" if len(ids) > 1 else str(place), ids[split], paths
        )
        for split, paths in files.items()
        if ids[split]
    }


def _split_of(name: str) -> str:
    if shard := _SHARD.match(Path(name).name):
        return shard[1]
    words = re.split(r"[^a-z]+", name.lower())
    return next((word for word in words if word in TRAIN_NAMES + HELD_OUT_NAMES), UNSPLIT)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as table:
            yield table
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise HarmonicsError(f"Cannot read {path} as Parquet: {reason}") from error


def _image_columns(table: pq.ParquetFile) -> list[str]:
    return [
        field.name
        for field in table.schema_arrow
        if field.type in (pa.binary(), pa.large_binary())
        or (pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0)
    ]


def _image_column(table: pq.ParquetFile, path: Path) -> str:
    columns = _image_columns(table)
    chosen = [name for name in columns if name in ("image", "img")] or columns
    if len(chosen) != 1:
        raise HarmonicsError(
            f"Cannot tell which column of {path} holds the images: it has "
            f"{table.schema_arrow.names}. Store encoded images in a column named image."
        )
    return chosen[0]


def _read_labels(path: Path) -> list[str | None]:
    with _opened(path) as table:
        schema = table.schema_arrow
        metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = metadata.get("info", {}).get("features", {})
        class_names = {name: about["names"] for name, about in features.items() if "names" in about}
        column = next(
            (name for name in (*_LABEL_COLUMNS, *class_names) if name in schema.names), ""
        )
        if not column:
            return [None] * table.metadata.num_rows
        if pa.types.is_nested(schema.field(column).type):
            raise HarmonicsError(f"{path} has several values an image in {column}. Give one class.")
        values = table.read(columns=[column])[0].to_pylist()
    # Hugging Face marks an unlabelled row with −1.
    names = {**dict(enumerate(class_names[column])), -1: None} if column in class_names else {}
    return [label_text(names.get(value, value)) for value in values]
