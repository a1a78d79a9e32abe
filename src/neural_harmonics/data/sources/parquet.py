"""Parquet files in the Hugging Face layout: a struct column whose `bytes` hold an image."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.sources.base import (
    HELD_OUT_NAMES,
    TRAIN_NAMES,
    UNSPLIT,
    Source,
    label_text,
)
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import HarmonicsError

_BYTES_HELD = 2**29
_LABEL_COLUMNS = ("label", "labels", "fine_label")
# Shards are named split-00000-of-00002.parquet, or lie in a folder named for the split.
_SHARD = re.compile(r"(\w+)-\d+-of-\d+")


class _RowGroup(NamedTuple):
    path: Path
    number: int
    rows: int
    bytes: int


@dataclass
class ParquetSource(Source):
    """A row group is the least that can be read, so random access keeps some in memory."""

    def images(self) -> Iterator[bytes]:
        for path in self.files:
            with _opened(path) as table:
                for batch in table.iter_batches(256, columns=[_image_column(table, path)]):
                    yield from map(_encoded, batch[0].to_pylist())

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        starts = np.cumsum([0, *(group.rows for group in self._groups)])
        numbers, found = np.searchsorted(starts, rows, "right") - 1, {}
        # Those held come first, so that none is dropped and then read again.
        for number in sorted(set(numbers.tolist()), key=lambda number: number not in self._held):
            cells = self._cells(number)
            for at in np.flatnonzero(numbers == number).tolist():
                found[at] = _encoded(cells[rows[at] - starts[number]].as_py())
        return [found[at] for at in range(len(rows))]

    def block_order(self, rng: np.random.Generator) -> NDArray[np.intp]:
        keys = rng.permutation(len(self._groups)) // self._groups_held
        return keys.repeat([group.rows for group in self._groups])

    def labels(self) -> list[str | None]:
        return [label for path in self.files for label in _read_labels(path)]

    def _cells(self, number: int) -> pa.ChunkedArray:
        if number not in self._held:
            if len(self._held) == self._groups_held:
                del self._held[next(iter(self._held))]
            group = self._groups[number]
            with _opened(group.path) as table:
                column = _image_column(table, group.path)
                self._held[number] = table.read_row_group(group.number, [column])[0]
        return self._held[number]

    @cached_property
    def _held(self) -> dict[int, pa.ChunkedArray]:
        return {}

    @cached_property
    def _groups(self) -> list[_RowGroup]:
        groups = []
        for path in self.files:
            with _opened(path) as table:
                for number in range(table.num_row_groups):
                    about = table.metadata.row_group(number)
                    groups.append(_RowGroup(path, number, about.num_rows, about.total_byte_size))
        return groups

    @cached_property
    def _groups_held(self) -> int:
        return max(1, _BYTES_HELD // max(group.bytes for group in self._groups))


def holds_images(path: Path) -> bool:
    with _opened(path) as table:
        return bool(_image_columns(table))


def open_parquet(root: Path, names: Sequence[str]) -> dict[str, Source]:
    """Group the files `names`, which are relative to `root`, by split."""
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    for name in names:
        with _opened(root / name) as table:
            _image_column(table, root / name)
            counts[_split_of(name)][name] = table.metadata.num_rows
    place = root / names[0] if len(names) == 1 else root
    return {
        split: ParquetSource(
            f"{place} ({split})" if len(counts) > 1 else str(place),
            _ids(rows),
            [root / name for name in rows],
        )
        for split, rows in counts.items()
        if any(rows.values())
    }


def _ids(counts: dict[str, int]) -> Sequence[str]:
    names, starts = list(counts), [0, *accumulate(counts.values())]

    def id_of(row: int) -> str:
        file = bisect_right(starts, row) - 1
        return f"{names[file]}:{row - starts[file]}"

    return LazySequence(starts[-1], id_of)


def _encoded(cell: dict[str, bytes] | bytes | None) -> bytes:
    return (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def _split_of(name: str) -> str:
    if shard := _SHARD.match(Path(name).name):
        return shard[1]
    words = re.split(r"[^a-z]+", name.lower())
    return next((word for word in words if word in TRAIN_NAMES + HELD_OUT_NAMES), UNSPLIT)


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as table:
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
