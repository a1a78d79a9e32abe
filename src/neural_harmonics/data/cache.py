"""Decoding each image once, into a memory-mapped file that is rebuilt when its source changes."""

import hashlib
import json
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from neural_harmonics.data.decoding import Layout, are_compatible
from neural_harmonics.data.formats.common import EIGHT_BIT, Header, Pixels, Reading
from neural_harmonics.data.passes import Survey, Tally, decode_all, survey
from neural_harmonics.data.source import Source
from neural_harmonics.files import cache_root, replacing, require_writable

# Raise this whenever decoding changes: entries of other versions are dropped and rebuilt.
_VERSION = 2


@dataclass(frozen=True)
class Decoded:
    """The usable images of a source (N, size, size, C), and what decoding them found."""

    pixels: Pixels
    layout: Layout
    tally: Tally


class ImageCache:
    """The survey and pixels of one source. One that has no files is decoded to a temporary file."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._folder: Path | None = None
        self._surveys: dict[Reading, Survey] = {}
        if source.files:
            self._folder = cache_root() / "images" / _digest(str(Path(source.name).absolute()))
            self._state = _digest([_VERSION, source.ids, [_stamp(path) for path in source.files]])
            require_writable(self._folder, "Set HARMONICS_CACHE to a folder for decoded images.")
            self._folder.mkdir(parents=True, exist_ok=True)
            for entry in self._folder.glob("[!.]*"):
                if not entry.name.startswith(self._state):
                    # Windows cannot delete a file that another run still maps.
                    with suppress(OSError):
                        entry.unlink()

    def survey(self, reading: Reading) -> Survey:
        if reading not in self._surveys:
            path = self._entry(reading, ".json")
            if path and path.exists():
                headers, unreadable = json.loads(path.read_bytes())
                found = Survey([(Header(*values), count) for values, count in headers], unreadable)
            else:
                found = survey(self.source, reading)
                _write_json(path, [found.headers, found.unreadable])
            self._surveys[reading] = found
        return self._surveys[reading]

    def decoded(self, layout: Layout) -> Decoded:
        depths = {
            header.depth
            for header, _ in self.survey(layout.reading).headers
            if are_compatible(header.channels, layout.channels)
        }
        as_bytes = depths <= {EIGHT_BIT} and not layout.ranges and layout.reading.no_data is None
        dtype = np.dtype(np.uint8 if as_bytes else np.float32)
        path, index = self._entry(layout, ".pixels"), self._entry(layout, ".json")
        if path is None or index is None:
            with tempfile.TemporaryFile() as file:
                tally = self._decode_into(file, layout, dtype)
                return Decoded(_mapped(file, len(tally.rows), layout, dtype), layout, tally)
        if not (path.exists() and index.exists()):
            with replacing(path) as scratch, scratch.open("wb") as file:
                _write_json(index, vars(self._decode_into(file, layout, dtype)))
        tally = Tally(**json.loads(index.read_bytes()))
        return Decoded(_mapped(path, len(tally.rows), layout, dtype), layout, tally)

    def decoded_on_one_scale(self, layout: Layout) -> Decoded:
        """Where depths are mixed, the first pass finds the range of each and a second uses it."""
        decoded = self.decoded(layout)
        if len(ranges := decoded.tally.ranges) < 2:
            return decoded
        known = {depth: (0, 255) if depth == EIGHT_BIT else ranges[depth] for depth in ranges}
        return self.decoded(replace(layout, ranges=known))

    def _entry(self, settings: Reading | Layout, suffix: str) -> Path | None:
        return self._folder and self._folder / f"{self._state}-{_digest(asdict(settings))}{suffix}"

    def _decode_into(self, file: BinaryIO, layout: Layout, dtype: np.dtype[Any]) -> Tally:
        # Plain writes turn a full disk into an error, where writes through a map would crash.
        tally = Tally()
        for pixels in decode_all(self.source, layout, tally, "Decoding"):
            file.write(pixels.astype(dtype, copy=False).tobytes())
        file.flush()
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


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _write_json(path: Path | None, value: Any) -> None:
    if path:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(value), encoding="utf-8")
