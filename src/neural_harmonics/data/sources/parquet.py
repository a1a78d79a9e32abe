"""Parquet files in the Hugging Face layout: a struct column with each image's `bytes` or `path`."""

import json
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from os.path import isfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from neural_harmonics.data.formats.opening import RawImage
from neural_harmonics.data.labels.values import as_texts, named_flags, with_names
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import LABEL_COLUMNS, StoredSource, Texts, choose_column
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.data.sources.listing import Absent, Listing, is_within, stem_of
from neural_harmonics.data.sources.splits import UNSPLIT, name_splits, split_word
from neural_harmonics.errors import HarmonicsError, unless_damaged

_BYTES_HELD = 2**29
# Shards are named split-00000-of-00002.parquet, or lie in a folder named for the split.
_SHARD = re.compile(r"(\w+)-\d+-of-\d+")


class _RowGroup(NamedTuple):
    path: Path
    number: int
    rows: int
    bytes: int


@dataclass
class ParquetSource(StoredSource):
    """Images in Parquet files. A row group is read whole, so `fetch` keeps a few in memory.

    Attributes:
        tables: The Parquet files. `files` also has any images that they give only as paths.
        folder: Where those images must be.
    """

    tables: Sequence[Path]
    folder: Path
    options: DataOptions

    def images(self) -> Iterator[RawImage]:
        for path in self.tables:
            with _opened(path) as table:
                column = _image_column(table, path, self.options)
                for batch in table.iter_batches(256, columns=[column]):
                    yield from (self._image(cell, path) for cell in batch[0].to_pylist())

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        starts = np.cumsum([0, *(group.rows for group in self._groups)])
        numbers, found = np.searchsorted(starts, rows, "right") - 1, {}
        # Those held come first, so that none is dropped and then read again.
        for number in sorted(set(numbers.tolist()), key=lambda number: number not in self._held):
            cells, path = self._cells(number), self._groups[number].path
            for at in np.flatnonzero(numbers == number).tolist():
                found[at] = self._image(cells[rows[at] - starts[number]].as_py(), path)
        return [found[at] for at in range(len(rows))]

    def block_order(self, rng: np.random.Generator) -> NDArray[np.intp]:
        keys = rng.permutation(len(self._groups)) // self._groups_held
        return keys.repeat([group.rows for group in self._groups])

    def written_labels(self) -> Texts:
        values = [value for path in self.tables for value in _read_labels(path, self.options)]
        return as_texts(named_flags(values))

    def _image(self, cell: dict[str, Any] | bytes | None, table: Path) -> RawImage:
        if not isinstance(cell, dict):
            return cell or b""
        if cell.get("bytes") or not cell.get("path"):
            return cell.get("bytes") or b""
        return _locate(cell["path"], table, self.folder) or Absent(
            f"it is only a path, {cell['path']}, which is no file in {self.folder.absolute()}; "
            "move the images there, or store their bytes"
        )

    def _cells(self, number: int) -> pa.ChunkedArray:
        if number not in self._held:
            if len(self._held) == self._groups_held:
                del self._held[next(iter(self._held))]
            group = self._groups[number]
            with _opened(group.path) as table:
                column = _image_column(table, group.path, self.options)
                self._held[number] = table.read_row_group(group.number, [column])[0]
        return self._held[number]

    @cached_property
    def _held(self) -> dict[int, pa.ChunkedArray]:
        return {}

    @cached_property
    def _groups(self) -> list[_RowGroup]:
        groups = []
        for path in self.tables:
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


def open_parquet(
    name: str, listing: Listing, files: Sequence[str], options: DataOptions
) -> Contents:
    """Group the `files` of a listing by split."""
    parts = {file: UNSPLIT if options.splits is False else _split_of(file) for file in files}
    splits, counts = name_splits({*parts.values()}), defaultdict[str, dict[str, int]](dict)
    beside: dict[str, list[Path]] = {}
    for file in files:
        with _opened(path := listing.path(file)) as table:
            paths = _paths_alone(table, _image_column(table, path, options))
            beside[file] = [*filter(None, (_locate(p, path, listing.root) for p in paths))]
            counts[splits[parts[file]]][file] = table.metadata.num_rows
            column = _label_column(table, path, options)[0]
    place = listing.path(files[0]) if len(files) == 1 else listing.root
    sources = {
        split: ParquetSource(
            f"{place} ({split})" if len(counts) > 1 else str(place),
            _ids(rows),
            [*map(listing.path, rows), *(image for file in rows for image in beside[file])],
            [*map(listing.path, rows)],
            listing.root,
            options,
        )
        for split, rows in counts.items()
        if any(rows.values())
    }
    origin = "No column is known to hold labels, and --label-column names one."
    if column:
        origin = f'The labels come from the column "{column}".'
    return Contents(name, sources, origin)


def _ids(counts: dict[str, int]) -> Sequence[str]:
    names, starts = list(counts), [0, *accumulate(counts.values())]

    def id_of(row: int) -> str:
        file = bisect_right(starts, row) - 1
        return f"{names[file]}:{row - starts[file]}"

    return LazySequence(starts[-1], id_of)


def _paths_alone(table: pq.ParquetFile, column: str) -> Iterator[str]:
    """Yield the paths in the row groups that may lack some bytes, without reading any image."""
    leaves = [table.schema.column(number).path for number in range(len(table.schema))]
    for number in range(table.num_row_groups if f"{column}.path" in leaves else 0):
        if f"{column}.bytes" in leaves:
            about = table.metadata.row_group(number).column(leaves.index(f"{column}.bytes"))
            if about.statistics and about.statistics.null_count == 0:
                continue
        cells = table.read_row_group(number, [f"{column}.path"])[0].to_pylist()
        yield from (cell["path"] for cell in cells if cell and cell["path"])


def _locate(written: str, table: Path, folder: Path) -> Path | None:
    """Find an image by its path from the table's folder or from DATA, but never outside DATA."""
    places = (start / written.replace("\\", "/") for start in (table.parent, folder))
    return next((place for place in places if isfile(place) and is_within(place, folder)), None)  # noqa: PTH113


def _split_of(name: str) -> str:
    """Return the part of a path that names its split, without any numbers."""
    *folders, file = stem_of(name).split("/")
    shard = _SHARD.match(file)
    for part in (shard[1] if shard else file, *folders):
        if split_word(part):
            return re.sub(r"[\W_]*\d+", "", part.lower())
    return shard[1] if shard else UNSPLIT


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    with (
        unless_damaged(path, "is not Parquet"),
        pq.ParquetFile(path, pre_buffer=False, buffer_size=2**20) as table,
    ):
        yield table


def _image_columns(table: pq.ParquetFile) -> list[str]:
    return [field.name for field in table.schema_arrow if _holds_images(field.type)]


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        return "bytes" in names or names == ["path"]
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _image_column(table: pq.ParquetFile, path: Path, options: DataOptions) -> str:
    columns = _image_columns(table)
    usual = ["image", "img", *(columns if len(columns) == 1 else ())]
    if (chosen := choose_column(str(path), columns, options.path_column, usual)) is None:
        raise HarmonicsError(
            f"Cannot tell which column of {path} holds the images: it has "
            f"{table.schema_arrow.names}. Name it with --path-column."
        )
    return chosen


def _label_column(
    table: pq.ParquetFile, path: Path, options: DataOptions
) -> tuple[str | None, Sequence[str]]:
    """Return the column of labels and, if its classes are numbered, their names."""
    schema = table.schema_arrow
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    # A list of classes has its names one level down.
    kinds = {n: f.get("feature", f) for n, f in features.items() if isinstance(f, dict)}
    names = {name: kind["names"] for name, kind in kinds.items() if "names" in kind}
    column = choose_column(str(path), schema.names, options.label_column, (*LABEL_COLUMNS, *names))
    return column, names.get(column, ())


def _read_labels(path: Path, options: DataOptions) -> list[Any]:
    """Return a label, a list of them or None for each row."""
    with _opened(path) as table:
        column, names = _label_column(table, path, options)
        if column is None:
            return [None] * table.metadata.num_rows
        kind = table.schema_arrow.field(column).type
        if pa.types.is_nested(getattr(kind, "value_type", kind)):
            raise HarmonicsError(f"The column {column} of {path} is nested. Pass --label-column.")
        values = table.read(columns=[column])[0].to_pylist()
        if len(values) != table.metadata.num_rows:
            raise ValueError("Rows are missing.")
    return [with_names(value, names) for value in values]
