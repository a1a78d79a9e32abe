"""Decoding each image once, into a memory-mapped file that is rebuilt when its source changes."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock, Timeout
from rich.filesize import decimal

from neural_harmonics.console import say
from neural_harmonics.data.decoding import Layout, are_compatible
from neural_harmonics.data.formats.common import EIGHT_BIT, Header, Pixels, Reading
from neural_harmonics.data.passes import Survey, decode_all, survey
from neural_harmonics.data.source import Source
from neural_harmonics.data.streaming import StreamedPixels
from neural_harmonics.data.tally import Tally
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import (
    LOCK_FILE,
    cache_root,
    fingerprint,
    remove_scratch,
    replacing,
    require_writable,
)

# Raise this whenever decoding changes: entries of other versions are dropped and rebuilt.
_VERSION = 3
_SECONDS_BEFORE_NOTICE = 5


@dataclass(frozen=True)
class Decoded:
    """The usable images of a source (N, size, size, C), and what decoding them found."""

    pixels: Pixels | StreamedPixels
    layout: Layout
    tally: Tally


class ImageCache:
    """The survey and pixels of one source. One that has no files is decoded to a temporary file.

    When streaming, every image is still decoded once, but only the tally is kept.
    """

    def __init__(self, source: Source, is_streaming: bool = False) -> None:
        self.source, self._is_streaming = source, is_streaming
        self._folder: Path | None = None
        self._surveys: dict[Reading, Survey] = {}
        if source.files:
            self._folder = (
                cache_root() / "images" / fingerprint([str(Path(source.name).absolute())])
            )
            self._state = fingerprint(chain([_VERSION], source.ids, map(_stamp, source.files)))
            require_writable(self._folder, "Set HARMONICS_CACHE to a folder for decoded images.")
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._locked():
                remove_scratch(self._folder)
                for entry in self._folder.glob("[!.]*"):
                    if not entry.name.startswith(self._state):
                        # Windows cannot delete a file that another run still maps.
                        with suppress(OSError):
                            entry.unlink()

    def survey(self, reading: Reading) -> Survey:
        if reading not in self._surveys:
            with self._locked():
                self._surveys[reading] = self._surveyed(reading)
        return self._surveys[reading]

    def decoded(self, layout: Layout) -> Decoded:
        depths = {
            header.depth
            for header, _ in self.survey(layout.reading).headers
            if are_compatible(header.channels, layout.channels)
        }
        as_bytes = depths <= {EIGHT_BIT} and not layout.ranges and layout.reading.no_data is None
        dtype = np.dtype(np.uint8 if as_bytes else np.float32)
        with self._locked():
            pixels, tally = (self._streamed if self._is_streaming else self._stored)(layout, dtype)
        return Decoded(pixels, layout, tally)

    def decoded_on_one_scale(self, layout: Layout) -> Decoded:
        """Where depths are mixed, the first pass finds the range of each and a second uses it."""
        decoded = self.decoded(layout)
        if len(ranges := decoded.tally.ranges) < 2:
            return decoded
        known = {depth: (0, 255) if depth == EIGHT_BIT else ranges[depth] for depth in ranges}
        return self.decoded(replace(layout, ranges=known))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Of the processes that share a cache, one does the work and the others wait for it."""
        if self._folder is None:
            yield
            return
        lock = FileLock(self._folder / LOCK_FILE)
        try:
            held = lock.acquire(timeout=_SECONDS_BEFORE_NOTICE)
        except Timeout:
            say(f"Waiting for another process, which is reading {self.source.name}.")
            held = lock.acquire()
        with held:
            yield

    def _entry(self, settings: Reading | Layout, suffix: str) -> Path | None:
        name = f"{fingerprint([asdict(settings)])}{suffix}"
        return self._folder and self._folder / f"{self._state}-{name}"

    def _surveyed(self, reading: Reading) -> Survey:
        path = self._entry(reading, ".json")
        if path and path.exists():
            headers, unreadable = json.loads(path.read_bytes())
            return Survey([(Header(*values), count) for values, count in headers], unreadable)
        found = survey(self.source, reading)
        if path:
            with replacing(path) as scratch:
                scratch.write_text(json.dumps([found.headers, found.unreadable]), encoding="utf-8")
        return found

    def _streamed(self, layout: Layout, dtype: np.dtype[Any]) -> tuple[StreamedPixels, Tally]:
        if (tally := self._read_tally(layout)) is None:
            with Path(os.devnull).open("wb") as nowhere:
                tally = self._decode_into(nowhere, layout, dtype)
        return StreamedPixels(self.source, layout, tally, dtype), tally

    def _stored(self, layout: Layout, dtype: np.dtype[Any]) -> tuple[Pixels, Tally]:
        if (path := self._entry(layout, ".pixels")) is None:
            self._require_room(Path(tempfile.gettempdir()), "TMPDIR", layout, dtype)
            with tempfile.TemporaryFile() as file:
                fresh = self._decode_into(file, layout, dtype)
                return _mapped(file, len(fresh.rows), layout, dtype), fresh
        if not path.exists() or (tally := self._read_tally(layout)) is None:
            self._require_room(path.parent, "HARMONICS_CACHE", layout, dtype)
            with replacing(path) as scratch, scratch.open("wb") as file:
                tally = self._decode_into(file, layout, dtype)
        return _mapped(path, len(tally.rows), layout, dtype), tally

    def _require_room(
        self, folder: Path, setting: str, layout: Layout, dtype: np.dtype[Any]
    ) -> None:
        images = sum(count for _, count in self._surveys[layout.reading].headers)
        needed = images * layout.size**2 * layout.channels * dtype.itemsize
        if needed > (free := shutil.disk_usage(folder).free):
            raise HarmonicsError(
                f"The decoded images need {decimal(needed)}, and {folder} has {decimal(free)} "
                f"free. Pass --stream, or set {setting} to a folder on a larger disk."
            )

    def _read_tally(self, layout: Layout) -> Tally | None:
        path = self._entry(layout, ".tally")
        if not (path and path.exists()):
            return None
        with path.open("rb") as file:
            return Tally.read(file)

    def _decode_into(self, file: BinaryIO, layout: Layout, dtype: np.dtype[Any]) -> Tally:
        # Plain writes turn a full disk into an error, where writes through a map would crash.
        tally = Tally()
        for pixels in decode_all(self.source, layout, tally, "Decoding"):
            file.write(pixels.astype(dtype, copy=False).tobytes())
        file.flush()
        if path := self._entry(layout, ".tally"):
            with replacing(path) as scratch, scratch.open("wb") as index:
                tally.write(index)
        return tally


def _mapped(file: Path | BinaryIO, count: int, layout: Layout, dtype: np.dtype[Any]) -> Pixels:
    shape = (count, layout.size, layout.size, layout.channels)
    return np.asarray(np.memmap(file, dtype, "r", shape=shape)) if count else np.empty(shape, dtype)


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()  # A broken link; decoding names it.
    # The change time catches a replacement that kept the size and the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
