"""Features that were computed before, in one SQLite file that all commands and processes share.

An entry's key is a digest of the fingerprint and of the image's pixels as the encoder gets them. So
it can never be stale, and files may be moved, copied or added freely. Each row ends in a checksum,
and one that has been damaged is made again.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
from xxhash import xxh3_64_digest, xxh3_128_digest

from neural_harmonics.array_types import Floats
from neural_harmonics.data.formats.common import Pixels
from neural_harmonics.errors import require
from neural_harmonics.files import cache_root
from neural_harmonics.logs import logger
from neural_harmonics.options import convert

_FILE = "features-1.sqlite"
_LIMIT_VARIABLE, _DEFAULT_GIGABYTES = "HARMONICS_FEATURES_GB", 4.0
# A kill loses at most this much work.
_SECONDS_BETWEEN_WRITES = 2
_SECONDS_TO_WAIT = 60
_SHARE_DROPPED = 0.1
_TABLE = "CREATE TABLE IF NOT EXISTS features (id INTEGER PRIMARY KEY, key BLOB UNIQUE, row BLOB)"
_SELECT = "SELECT key, CAST(row AS BLOB) FROM features WHERE key IN ({})"
_INSERT = "INSERT OR REPLACE INTO features (key, row) VALUES (?, ?)"
# SQLite before 3.32 takes no more in one statement.
_MOST_VARIABLES = 999
_CHECKSUM_BYTES = 8


class FeatureCache:
    """Use it in a `with` block. If the file cannot be used, it warns once and caches nothing."""

    def __init__(self, is_wanted: bool = True) -> None:
        gigabytes = convert(
            _LIMIT_VARIABLE, os.environ.get(_LIMIT_VARIABLE) or _DEFAULT_GIGABYTES, float
        )
        require(gigabytes >= 0, _LIMIT_VARIABLE, gigabytes, "0 or more")
        self._limit, self._path = is_wanted * gigabytes * 1e9, cache_root() / _FILE
        self._database: sqlite3.Connection | None = None
        self._unwritten: dict[bytes, bytes] = {}
        self._written_at = time.monotonic()

    def __enter__(self) -> Self:
        if self._limit:
            with self._unless_unusable():
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._database = sqlite3.connect(self._path, timeout=_SECONDS_TO_WAIT)
                self._database.execute(_TABLE)
        return self

    def __exit__(self, *_: object) -> None:
        self._write()
        if self._database:
            self._database.close()

    def features(
        self, fingerprint: str, pixels: Pixels, compute: Callable[[Pixels], Floats]
    ) -> Floats:
        """Give `compute(pixels)`, calling it only for images that are new to this fingerprint."""
        if self._database is None:
            return compute(pixels)
        rows = self._read(keys := _keys(fingerprint, pixels))
        if missing := [image for image, key in enumerate(keys) if key not in rows]:
            computed = map(np.ndarray.tobytes, compute(pixels[missing]))
            fresh = dict(zip((keys[image] for image in missing), computed, strict=True))
            rows |= fresh
            self._unwritten |= fresh
        if time.monotonic() - self._written_at > _SECONDS_BETWEEN_WRITES:
            self._write()
        content = bytearray().join(map(rows.__getitem__, keys))
        return np.frombuffer(content, np.float32).reshape(len(keys), -1)

    def add(self, fingerprint: str, pixels: Pixels, features: Floats) -> None:
        if self._database:
            rows = map(np.ndarray.tobytes, features)
            self._unwritten.update(zip(_keys(fingerprint, pixels), rows, strict=True))

    def _read(self, keys: list[bytes]) -> dict[bytes, bytes]:
        rows = {key: self._unwritten[key] for key in keys if key in self._unwritten}
        with self._unless_unusable():
            for start in range(0, len(keys), _MOST_VARIABLES):
                part = keys[start : start + _MOST_VARIABLES]
                query = _SELECT.format(", ".join("?" * len(part)))
                for key, stored in self._database.execute(query, part) if self._database else ():
                    if stored and stored == _sealed(key, row := stored[:-_CHECKSUM_BYTES]):
                        rows[key] = row
        return rows

    def _write(self) -> None:
        rows, self._unwritten, self._written_at = self._unwritten, {}, time.monotonic()
        if not (rows and (database := self._database)):
            return
        with self._unless_unusable(), database:
            database.executemany(_INSERT, ((key, _sealed(key, row)) for key, row in rows.items()))
            while _bytes_in_use(database) > self._limit and _drop_oldest(database):
                pass

    @contextmanager
    def _unless_unusable(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            logger.warning(
                f"Features are not being cached, since {self._path} cannot be used: {error}. "
                "Delete it, or set HARMONICS_CACHE to another folder."
            )
            if self._database:
                self._database.close()
            self._database = None


def _keys(fingerprint: str, pixels: Pixels) -> list[bytes]:
    prefix = f"{fingerprint} {pixels.dtype} {pixels.shape[1:]}".encode()
    return [xxh3_128_digest(prefix + image.tobytes()) for image in pixels]


def _sealed(key: bytes, row: bytes) -> bytes:
    return row + xxh3_64_digest(key + row)


def _bytes_in_use(database: sqlite3.Connection) -> int:
    pages, free, size = (
        database.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _drop_oldest(database: sqlite3.Connection) -> int:
    first, last = database.execute("SELECT min(id), max(id) FROM features").fetchone()
    if first is None:
        return 0
    newest_dropped = first + _SHARE_DROPPED * (last - first)
    return database.execute("DELETE FROM features WHERE id <= ?", [newest_dropped]).rowcount
