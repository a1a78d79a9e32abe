"""Decoding each image once, into a memory-mapped file that is rebuilt when its source changes."""

import hashlib
import io
import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from numpy.typing import NDArray

from neural_harmonics.data.decoding import Layout, Pixels, UnreadableError, decode
from neural_harmonics.data.reading import Survey, read_each, report_unreadable, survey
from neural_harmonics.data.source import Source
from neural_harmonics.files import replacing, require_writable

# Raise this whenever decoding changes: entries of other versions are dropped and rebuilt.
_VERSION = 1


def cache_root() -> Path:
    chosen = os.environ.get("HARMONICS_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("neural-harmonics")


@dataclass(frozen=True)
class Decoded:
    """The readable images of a source (N, size, size, C), and their rows in that source."""

    pixels: Pixels
    rows: NDArray[np.intp]


class ImageCache:
    """The survey and pixels of one source. A source that has no files is decoded to memory."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._folder: Path | None = None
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

    @cached_property
    def survey(self) -> Survey:
        if self._folder is None:
            return survey(self.source)
        path = self._folder / f"{self._state}-survey.json"
        if not path.exists():
            _write_json(path, asdict(survey(self.source)))
        return Survey(**json.loads(path.read_bytes()))

    def decoded(self, layout: Layout) -> Decoded:
        dtype = np.uint8 if self.survey.eight_bit else np.float32
        if self._folder is None:
            buffer = io.BytesIO()
            unreadable = self._decode_into(buffer, layout)
            read = partial(np.frombuffer, buffer.getbuffer(), dtype)
        else:
            stem = self._folder / f"{self._state}-{layout.size}x{layout.channels}-{layout.fit}"
            pixels_path, index_path = stem.with_suffix(".pixels"), stem.with_suffix(".json")
            if not (pixels_path.exists() and index_path.exists()):
                with replacing(pixels_path) as scratch, scratch.open("wb") as file:
                    _write_json(index_path, list(self._decode_into(file, layout).items()))
            unreadable = dict(json.loads(index_path.read_bytes()))
            read = partial(np.memmap, pixels_path, dtype, "r")
        report_unreadable(self.source, unreadable)
        rows = np.delete(np.arange(len(self.source.ids)), list(unreadable))
        return Decoded(read().reshape(len(rows), layout.size, layout.size, layout.channels), rows)

    def _decode_into(self, file: BinaryIO, layout: Layout) -> dict[int, str]:
        # Plain writes turn a full disk into an error, where writes through a map would crash.
        unreadable = {}
        results = read_each(self.source, partial(decode, layout=layout), "Decoding")
        for row, result in enumerate(results):
            if isinstance(result, UnreadableError):
                unreadable[row] = str(result)
            else:
                file.write(result.tobytes())
        return unreadable


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()  # A broken link; decoding names it.
    # The change time catches a replacement that kept the size and the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:24]


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(value), encoding="utf-8")
