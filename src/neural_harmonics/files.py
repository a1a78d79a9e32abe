"""Where our files live, reading them back, and writing them without losing what was there."""

import copy
import hashlib
import json
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs
import safetensors
from xxhash import xxh3_128

from neural_harmonics.errors import HarmonicsError

PathLike = str | os.PathLike[str]

HEADER_KEY = "neural_harmonics"
LOCK_FILE = ".lock"

_STARTED = time.time()


def cache_root() -> Path:
    chosen = os.environ.get("HARMONICS_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("neural-harmonics")


def digest_of(values: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for value in values:
        digest.update(json.dumps(value).encode())
    return digest.hexdigest()[:24]


def content_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxh3_128).hexdigest()


def read_tensors(
    path: Path, framework: str, newest: int, names: Iterable[str] | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the JSON header and the tensors of a safetensors file of format `newest` or older."""
    try:
        with safetensors.safe_open(path, framework) as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            version, keys = header["format"], file.keys() if names is None else names
            # A tensor is a map of the file, and would change with it.
            tensors = {key: copy.deepcopy(file.get_tensor(key)) for key in keys}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise HarmonicsError(f"{path} is damaged or is not a run's file. Copy it again.") from error
    require_format(path, version, newest)
    return header, tensors


def require_format(path: PathLike, version: object, newest: int) -> None:
    if version not in range(1, newest + 1):
        raise HarmonicsError(
            f"{path} has format {version}, and this release reads up to {newest}. "
            "Upgrade neural-harmonics."
        )


@contextmanager
def atomic_write(path: Path, is_durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mark = digest_of([path.name])[:16]
    for earlier in path.parent.glob(f".{mark}*.partial"):
        with suppress(OSError):
            if earlier.stat().st_mtime < _STARTED:  # A killed command left it.
                earlier.unlink()
    scratch = path.with_name(f".{mark}{uuid.uuid4().hex[:16]}.partial")
    try:
        yield scratch
        # Without this, a power cut could leave the new name on a file that was never written.
        if is_durable:
            with scratch.open("r+b") as file:
                os.fsync(file)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)


def replace_bytes(path: Path, content: bytes) -> tuple[int, ...]:
    """Write a user's file at once, keeping its mode and any link to it. Return its stamp."""
    with atomic_write(target := path.resolve()) as scratch:
        scratch.write_bytes(content)
        if target.exists():
            shutil.copymode(target, scratch)
        return stamp_of(scratch)


def stamp_of(path: Path) -> tuple[int, ...]:
    """Return numbers that change whenever a file is saved, or nothing if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_size, status.st_mtime_ns, status.st_ino


def remove_partial_writes(folder: Path) -> None:
    """Remove what `atomic_write` left in a process that was killed. Hold the folder's lock."""
    for scratch in folder.glob(f".{'[0-9a-f]' * 32}.partial"):
        scratch.unlink(missing_ok=True)


def nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def require_writable(folder: Path, remedy: str) -> None:
    """Fail now, and not after the work, if `folder` cannot be made or written. Creates nothing."""
    try:
        tempfile.TemporaryFile(dir=nearest_existing(folder)).close()
    except OSError as error:
        raise HarmonicsError(f"Cannot write to {folder}: {error.strerror}. {remedy}") from error


def require_not_replaced(out: Path, inputs: Iterable[object], flag: str = "--out") -> None:
    """Refuse an output that is one of the command's inputs, under any name."""
    if not out.exists():
        return
    for given in inputs:
        if isinstance(given, str | os.PathLike):
            path = Path(given).expanduser()
            if path.exists() and out.samefile(path):
                raise HarmonicsError(f"That would replace {path} itself. Choose another {flag}.")


def escaped_name(name: str) -> str:
    """Return a file's name as text that can be stored, even if its bytes are not UTF-8."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")
