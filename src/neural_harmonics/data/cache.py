"""Decoding each image once, into a memory-mapped file that is rebuilt when its source changes."""

import json
import mmap
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout
from rich.filesize import decimal
from xxhash import xxh3_64

from neural_harmonics.array_types import Indices
from neural_harmonics.data.decoding import DecodeSpec, are_compatible, decode, read_headers
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import EIGHT_BIT, Header, Pixels, ReadOptions
from neural_harmonics.data.formats.image_file import with_sidecars
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import HeaderStats, scan_headers, scan_pixels, still_fail
from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.streaming import StreamedPixels
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import (
    LOCK_FILE,
    atomic_write,
    cache_root,
    digest_of,
    remove_partial_writes,
    require_writable,
)
from neural_harmonics.logs import logger
from neural_harmonics.runs.locking import acquire, advice_if_stale

# Raise this whenever decoding changes: entries of other versions are dropped and rebuilt.
_VERSION = 7
_SECONDS_BEFORE_NOTICE = 5
# Reading all of a larger entry would cost a short run much of its budget.
_MOST_BYTES_CHECKED = 2**31


@dataclass(frozen=True)
class CachedImages:
    """The usable images of a source (N, size, size, C), and what decoding them found."""

    source: Source
    pixels: Pixels | StreamedPixels
    spec: DecodeSpec
    index: ImageIndex

    @property
    def ids(self) -> Sequence[str]:
        return self.index.ids(self.source)

    def read_once(self, rows: Indices) -> Pixels:
        """Copy some images, and do not keep their part of the file in this process's memory."""
        pixels = self.pixels[rows]
        mapped = getattr(getattr(self.pixels, "base", None), "base", None)
        if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            mapped.madvise(mmap.MADV_DONTNEED)
        return pixels


class ImageCache:
    """The headers and pixels of one source. One that has no files is decoded to a temporary file.

    When streaming, every image is still decoded once, but only the index is kept.
    """

    def __init__(self, source: Source, is_streaming: bool = False) -> None:
        self.source, self._is_streaming = source, is_streaming
        self._folder: Path | None = None
        self._headers: dict[ReadOptions, HeaderStats] = {}
        if source.files and source.reading:
            self._folder = cache_root() / "images" / digest_of([str(Path(source.name).absolute())])
            files = with_sidecars(source.files)
            self._state = digest_of(chain([_VERSION], source.ids, map(_stamp, files)))
            require_writable(self._folder, "Set HARMONICS_CACHE to a folder for decoded images.")
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._locked():
                remove_partial_writes(self._folder)
                for entry in self._folder.glob("[!.]*"):
                    if not entry.name.startswith(self._state):
                        # Windows cannot delete a file that another run still maps.
                        with suppress(OSError):
                            entry.unlink()

    def scan_headers(self, reading: ReadOptions) -> HeaderStats:
        if reading not in self._headers:
            with self._locked():
                scan = self._stored_headers if self._folder else self._headers_by_piece
                self._headers[reading] = scan(reading)
        return self._headers[reading]

    def decode(self, spec: DecodeSpec) -> CachedImages:
        as_bytes = all(
            header.depth == EIGHT_BIT and not header.may_have_gaps
            for header, _ in self.scan_headers(spec.reading).headers
            # An encoder that has a band for a scene's alpha takes it as data.
            if are_compatible(header.channels, spec.channels)
            or header.channels + 1 == spec.channels
        )
        as_bytes = as_bytes and not spec.ranges and spec.reading.no_data is None
        dtype = np.dtype(np.uint8 if as_bytes else np.float32)
        with self._locked():
            pixels, index = (self._streamed if self._is_streaming else self._stored)(spec, dtype)
        return CachedImages(self.source, pixels, spec, index)

    def decode_on_one_scale(self, spec: DecodeSpec) -> CachedImages:
        """Where depths are mixed, the first pass finds the range of each and a second uses it."""
        decoded = self.decode(spec)
        if len(ranges := decoded.index.ranges) < 2:
            return decoded
        known = {depth: (0, 255) if depth == EIGHT_BIT else ranges[depth] for depth in ranges}
        return self.decode(replace(spec, ranges=known))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Of the processes that share a cache, one does the work and the others wait for it."""
        if self._folder is None:
            yield
            return
        lock = FileLock(self._folder / LOCK_FILE)
        try:
            held = acquire(lock, _SECONDS_BEFORE_NOTICE)
        except Timeout:
            advice = advice_if_stale(lock)
            say = logger.warning if advice else logger.info
            say(f"Waiting for another process, which is reading {self.source.name}.{advice}")
            held = acquire(lock, timeout=-1)
        with held:
            yield

    def _entry(self, settings: ReadOptions | DecodeSpec, suffix: str) -> Path | None:
        if not (self._folder and (reading := self.source.reading)):
            return None
        return self._folder / f"{self._state}-{Fingerprint(reading, settings).digest}{suffix}"

    def _headers_by_piece(self, reading: ReadOptions) -> HeaderStats:
        """Splits that are read together, or under new labels, share what each was found to hold."""
        counts: Counter[Header] = Counter()
        unreadable, start = [], 0
        for piece in self.source.pieces():
            if piece.files and piece.reading:
                found = ImageCache(piece).scan_headers(reading)
            else:
                found = _remembered_headers(piece, reading)
            counts.update(dict(found.headers))
            unreadable += [(start + row, reason) for row, reason in found.unreadable]
            start += len(piece.ids)
        return HeaderStats(list(counts.items()), unreadable)

    def _stored_headers(self, reading: ReadOptions) -> HeaderStats:
        path = self._entry(reading, ".json")
        if path and path.exists():
            with suppress(ValueError):  # A damaged entry is rebuilt.
                headers, unreadable = json.loads(path.read_bytes())
                if still_fail(self.source, unreadable, partial(read_headers, reading=reading)):
                    return HeaderStats([(Header(*values), n) for values, n in headers], unreadable)
        found = scan_headers(self.source, reading)
        if path:
            with atomic_write(path) as scratch:
                scratch.write_text(json.dumps([found.headers, found.unreadable]), encoding="utf-8")
        return found

    def _streamed(
        self, spec: DecodeSpec, dtype: np.dtype[Any]
    ) -> tuple[StreamedPixels, ImageIndex]:
        if (index := self._read_index(spec)) is None:
            with Path(os.devnull).open("wb") as nowhere:
                index = self._decode_into(nowhere, spec, dtype)
        return StreamedPixels(self.source, spec, index, dtype), index

    def _stored(self, spec: DecodeSpec, dtype: np.dtype[Any]) -> tuple[Pixels, ImageIndex]:
        if (path := self._entry(spec, ".pixels")) is None:
            self._require_room(Path(tempfile.gettempdir()), "TMPDIR", spec, dtype)
            with tempfile.TemporaryFile() as file:
                fresh = self._decode_into(file, spec, dtype)
                return _mapped(file, len(fresh.rows), spec, dtype), fresh
        index, each = self._read_index(spec), spec.size**2 * spec.channels * dtype.itemsize
        if index is None or not _is_whole(path, len(index.rows) * each, index.checksum):
            logger.debug(f"Decoding {self.source.name} into {path}.")
            self._require_room(path.parent, "HARMONICS_CACHE", spec, dtype)
            with atomic_write(path) as scratch, scratch.open("wb") as file:
                index = self._decode_into(file, spec, dtype)
        return _mapped(path, len(index.rows), spec, dtype), index

    def _require_room(
        self, folder: Path, setting: str, spec: DecodeSpec, dtype: np.dtype[Any]
    ) -> None:
        images = sum(count for _, count in self._headers[spec.reading].headers)
        needed = images * spec.size**2 * spec.channels * dtype.itemsize
        if needed > (free := shutil.disk_usage(folder).free):
            raise HarmonicsError(
                f"The decoded images need {decimal(needed)}, and {folder} has {decimal(free)} "
                f"free. Pass --stream, or set {setting} to a folder on a larger disk."
            )

    def _read_index(self, spec: DecodeSpec) -> ImageIndex | None:
        path = self._entry(spec, ".index")
        if not (path and path.exists()):
            return None
        try:
            with path.open("rb") as file:
                index = ImageIndex.read(file)
        except (ValueError, EOFError):
            return None
        is_current = still_fail(self.source, index.unreadable, partial(decode, spec=spec))
        return index if is_current else None

    def _decode_into(self, file: BinaryIO, spec: DecodeSpec, dtype: np.dtype[Any]) -> ImageIndex:
        # Plain writes turn a full disk into an error, where writes through a map would crash.
        index, checksum = ImageIndex(), xxh3_64()
        for pixels in scan_pixels(self.source, spec, index, "Decoding"):
            file.write(content := pixels.astype(dtype, copy=False).tobytes())
            checksum.update(content)
        file.flush()
        index.checksum = checksum.hexdigest()
        if path := self._entry(spec, ".index"):
            with atomic_write(path) as scratch, scratch.open("wb") as index_file:
                index.write(index_file)
        return index


def _remembered_headers(source: Source, reading: ReadOptions) -> HeaderStats:
    known, read = source.scanned.get(reading), partial(read_headers, reading=reading)
    if not (known and still_fail(source, known.unreadable, read)):
        source.scanned[reading] = scan_headers(source, reading)
    return source.scanned[reading]


def _is_whole(path: Path, size: int, checksum: str) -> bool:
    if not path.exists() or path.stat().st_size != size:
        return False
    if not 0 < size <= _MOST_BYTES_CHECKED:
        return True
    return xxh3_64(np.memmap(path, mode="r").data).hexdigest() == checksum


def _mapped(file: Path | BinaryIO, count: int, spec: DecodeSpec, dtype: np.dtype[Any]) -> Pixels:
    shape = (count, spec.size, spec.size, spec.channels)
    return np.asarray(np.memmap(file, dtype, "r", shape=shape)) if count else np.empty(shape, dtype)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()  # A broken link; decoding names it.
    # The change time catches a replacement that kept the size and the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
