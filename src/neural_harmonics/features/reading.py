"""Reading rows of numbers: any model's embeddings, or the numeric columns of a table.

Arrays are mapped from disk, so a file may be larger than memory.
"""

import os
import shutil
import tempfile
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors
from numpy.typing import ArrayLike, NDArray

from neural_harmonics.data.sources.base import label_text
from neural_harmonics.errors import HarmonicsError, unknown, unless_damaged
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.tables.numeric import NumericTable, read_numeric
from neural_harmonics.tables.reading import TABLE_SUFFIXES

_USUAL_NAMES = ("embeddings", "embedding", "features", "vectors", "x")
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class Vectors:
    """An array (n, d), in which a missing cell is NaN.

    Attributes:
        texts: Ids, labels and the like, by the name of their column.
        lines: Each row's line, if the file is a table.
        names: The name of each column of `values`, if the file is a table.
    """

    values: NDArray[Any]
    texts: dict[str, Sequence[str]] = field(default_factory=dict)
    lines: Sequence[int] = ()
    names: Sequence[str] = ()

    @classmethod
    def of_table(cls, table: NumericTable) -> Self:
        names = [table.names[place] for place in table.used]
        return cls(table.values, {**table.texts()}, table.rows.lines.tolist(), names)

    def name(self, row: int) -> str:
        return self.texts["id"][row] if "id" in self.texts else self._place(row)

    def rows_like(self, other: "Vectors", file: PathLike) -> NDArray[np.intp]:
        """For each row of `other`, which was read from `file`, find the same item's row here."""
        if len(self.values) != len(other.values):
            raise HarmonicsError(
                f"It has {len(self.values):,} rows, and {file} has {len(other.values):,}. "
                "Embed the same items with both models."
            )
        own, theirs = (list(each.texts.get("id", ())) for each in (self, other))
        if not (own and theirs):
            logger.warning(f"With no ids to match, rows are taken to be in the order of {file}.")
        if not (own and theirs) or own == theirs:
            return np.arange(len(self.values))
        rows = {name: row for row, name in enumerate(own)}
        if len(rows) < len(own):
            raise HarmonicsError(f"Its ids repeat, so its rows must be in the order of {file}.")
        if stray := rows.keys() - set(theirs):
            raise HarmonicsError(
                f"It has the id {min(stray)}, which {file} lacks. Embed the same items with both."
            )
        return np.array([rows[name] for name in theirs])

    def require_finite(self, file: PathLike) -> None:
        if len(gaps := np.argwhere(~np.isfinite(self.values))):
            row, column = gaps[0]
            raise HarmonicsError(
                f"{file} lacks a number in {len(gaps):,} of its cells, first at "
                f"{self._place(row)}, column {self.names[column] if self.names else column}.\n"
                "Remove those rows, pass the column to --ignore, or fill a table's gaps with "
                "harmonics complete."
            )

    def _place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.lines else f"row {row}"


def name_of(source: PathLike | ArrayLike, otherwise: str = "the array") -> str:
    """Return the name by which messages call a file or an array."""
    return os.fspath(source) if isinstance(source, str | os.PathLike) else otherwise


def read_vectors(source: PathLike | ArrayLike, options: Mapping[str, object]) -> Vectors:
    """Read a file or an array. `options` are a table's, but `columns` may also name an array."""
    if not isinstance(source, str | os.PathLike):
        return _checked(Vectors(_as_array(source)), "the input", options)
    path, wanted = Path(source).expanduser(), options.get("columns")
    suffix = path.suffix.lower()
    if not path.is_file():
        raise HarmonicsError(f"No such file: {path}. Give a table, or a file of embeddings.")
    if suffix not in (known := dict.fromkeys([*_READERS, *TABLE_SUFFIXES])):
        raise HarmonicsError(f"Cannot read {path}. Give one of: {', '.join(known)}.")
    with unless_damaged(path, "holds Python objects"):
        vectors = _READERS[suffix](path, wanted) if suffix in _READERS else None
    if vectors is None:
        return Vectors.of_table(read_numeric(path, options))
    return _checked(vectors, path, {**options, "columns": None})


def _as_array(source: ArrayLike) -> NDArray[Any]:
    """Convert to an array, in which None and masked cells become NaN."""
    try:
        if np.ma.isMaskedArray(source):
            return np.ma.filled(np.ma.asarray(source, float), np.nan)
        values = np.asarray(source)
        return values.astype(float) if values.dtype == object else values
    except (TypeError, ValueError, RuntimeError) as error:
        raise HarmonicsError(
            f"Give a file's path, or an array of numbers of shape (rows, columns). {error}"
        ) from error


def _checked(vectors: Vectors, name: PathLike, options: Mapping[str, object]) -> Vectors:
    if stray := [option for option, value in options.items() if value is not None]:
        raise HarmonicsError(f"--{stray[0]} is for tables, and {name} holds an array.")
    values = vectors.values
    if values.ndim != 2 or values.dtype.kind not in "buif" or not values.size:
        raise HarmonicsError(
            f"{name} holds an array of shape {values.shape} and type {values.dtype}. "
            "Give numbers of shape (rows, columns), with neither 0."
        )
    return vectors


def _npy(path: Path, wanted: object) -> Vectors:
    return Vectors(np.lib.format.open_memmap(path, "r"))


def _npz(path: Path, wanted: object) -> Vectors:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        chosen = _choose(path, members.keys() - {"ids", "labels"}, wanted)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            copy = Path(folder) / "array.npy"
            with archive.open(members[chosen]) as source, copy.open("wb") as target:
                shutil.copyfileobj(source, target)
            values = _npy(copy, None).values
        texts = {
            name.removesuffix("s"): _as_texts(np.load(archive.open(members[name])).ravel().tolist())
            for name in ("ids", "labels")
            if name in members
        }
    return Vectors(values, {k: v for k, v in texts.items() if (len(v),) == values.shape[:1]})


def _safetensors(path: Path, wanted: object) -> Vectors:
    import ml_dtypes  # noqa: F401  It teaches NumPy bfloat16.

    with safetensors.safe_open(path, "numpy") as file:
        shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        name = _choose(path, [name for name, shape in shapes.items() if len(shape) == 2], wanted)
        array, count = file.get_slice(name), shapes[name][0]
        starts = range(0, count, _ROWS_AT_ONCE)
        return Vectors(_spooled(array[i : min(i + _ROWS_AT_ONCE, count)] for i in starts))


def _parquet(path: Path, wanted: object) -> Vectors | None:
    """Read a column of lists, or return None if this is a plain table."""
    with pq.ParquetFile(path) as file:
        schema = file.schema_arrow
        if not (lists := [column.name for column in schema if hasattr(column.type, "value_field")]):
            return None
        name = _choose(path, lists, wanted)
        plain = [
            c.name for c in schema if not (pa.types.is_nested(c.type) or c.type == pa.binary())
        ]
        texts = {key: _as_texts(cells) for key, cells in file.read(plain).to_pydict().items()}

        def blocks() -> Iterable[NDArray[Any]]:
            widths = set()
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name]):
                widths.update(batch[0].value_lengths().unique().to_pylist())
                if len(widths) > 1 or None in widths:
                    raise HarmonicsError(f"The lists in column {name} of {path} differ in length.")
                yield batch[0].flatten().to_numpy(zero_copy_only=False).reshape(len(batch), -1)

        return Vectors(_spooled(blocks()), texts)


def _choose(path: Path, names: Collection[str], wanted: object) -> str:
    if wanted is not None:
        if wanted not in list(names):
            raise unknown("array", wanted, sorted(names))
        return str(wanted)
    likely = [name for name in names if name.lower() in _USUAL_NAMES or len(names) == 1]
    if len(likely) != 1:
        found = f"It has {', '.join(sorted(names))}: name one with --columns." if names else ""
        raise HarmonicsError(f"Cannot tell which array of {path} holds the rows. {found}".strip())
    return likely[0]


def _as_texts(values: Iterable[object]) -> Sequence[str]:
    return [label_text(value) or "" for value in values]


def _spooled(blocks: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Stack the blocks in a temporary file, and return a map of it."""
    with tempfile.TemporaryFile() as file:
        for block in blocks:
            block = block if block.dtype == np.float64 else block.astype(np.float32)
            file.write(block.tobytes())
        file.flush()
        if not file.tell():
            return np.empty((0, 0))
        return np.memmap(file, block.dtype, "r").reshape(-1, block.shape[1])


_READERS = {".npy": _npy, ".npz": _npz, ".safetensors": _safetensors, ".parquet": _parquet}
