"""The cache of what is slow to make from a network: facts about it, graphs and compiled models.

Each entry is a file with a checksum. One that is missing or damaged is made again.
"""

import os
from contextlib import suppress
from pathlib import Path

from xxhash import xxh3_64_digest

from neural_harmonics.files import atomic_write, cache_root, digest_of

_MOST_BYTES = 2e9
_CHECKSUM_BYTES = 8


def place(*key: object) -> Path:
    """Where an entry lies. Asking counts as a use of it."""
    path = _folder() / digest_of(key)
    with suppress(OSError):
        os.utime(path)
    return path


def take(*key: object) -> bytes | None:
    path = place(*key)
    with suppress(OSError), path.open("rb") as file:
        content = file.read(max(path.stat().st_size - _CHECKSUM_BYTES, 0))
        if file.read() == xxh3_64_digest(content):
            return content
    return None


def put(content: bytes, *key: object, is_sealed: bool = False) -> None:
    """Drop the entries that were used longest ago. Sealed content has a checksum of its own."""
    with suppress(OSError):  # The feature cache warns of a folder that cannot be used.
        with atomic_write(place(*key), is_durable=False) as scratch, scratch.open("wb") as file:
            file.writelines([content, b"" if is_sealed else xxh3_64_digest(content)])
        entries, total = {path: path.stat() for path in _folder().iterdir()}, 0
        for path in sorted(entries, key=lambda path: -entries[path].st_mtime_ns):
            if (total := total + entries[path].st_size) > _MOST_BYTES:
                path.unlink()


def _folder() -> Path:
    return cache_root() / "models"
