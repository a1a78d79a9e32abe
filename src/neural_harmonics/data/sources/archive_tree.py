"""The tree of folders that a zip or tar file holds. No link in it leads out of it."""

import os
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from neural_harmonics.data.sources.listing import IMAGE_SUFFIXES, Absent, suffix_of
from neural_harmonics.data.sources.walking import Odd, Subfolder
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger

# Linux has these limits too.
_MOST_LINKS, _LONGEST_LINK = 40, 4096


class Stored(NamedTuple):
    """A file's bytes. `place` is their offset in a tar file, or their entry in a zip."""

    place: int | zipfile.ZipInfo
    size: int


class _Link(NamedTuple):
    """A symbolic link starts from its own folder, and a hard one from the top of the archive."""

    target: str
    is_hard: bool = False


_Entry = Stored | Absent | Odd | _Link


class _Folder:
    def __init__(self, parent: "_Folder | None" = None) -> None:
        self.parent = parent
        self.children: dict[str, _Entry | _Folder] = {}


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip file. Many writers use UTF-8 for its names without the flag that says so."""
    try:
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError as error:
        name = error.object.decode(errors="backslashreplace")
        raise HarmonicsError(
            f"The names in {path} are not UTF-8, as with {name}.\n"
            "Unpack it on the system that made it, and give the folder or zip that again as UTF-8."
        ) from error


def tree_of(path: Path) -> Subfolder[Stored | Absent]:
    top, climbing = _Folder(), []
    for written, entry in (
        _zip_entries(path) if path.suffix.lower() == ".zip" else _tar_entries(path)
    ):
        *folders, name = [part for part in written.split("/") if part not in ("", ".")] or [""]
        if ".." in folders:
            climbing.append(written)
            continue
        folder = top
        for part in folders:
            if not isinstance(child := folder.children.get(part), _Folder):
                child = folder.children[part] = _Folder(folder)
            folder = child
        if isinstance(entry, _Link) and entry.is_hard:  # A later member may replace its target.
            target = _resolve(top, entry.target.lstrip("/"), _allowance())
            entry = target if isinstance(target, Stored | Absent) else _broken(name, entry)
        folder.children[name] = entry
    if climbing:
        logger.warning(f"Passed over in {path}: names that climb, such as {climbing[0]!r}.")
    return Subfolder(top, partial(_entries, top))


def _entries(folder: _Folder) -> dict[str, Stored | Absent | Odd | Subfolder[Stored | Absent]]:
    entries: dict[str, Stored | Absent | Odd | Subfolder[Stored | Absent]] = {}
    for name, child in folder.children.items():
        if isinstance(child, _Link):
            found = _resolve(folder, child.target, _allowance()) or _broken(name, child)
        else:
            found = child
        if isinstance(found, _Folder):
            entries[name] = Subfolder(found, partial(_entries, found), found is not child)
        else:
            entries[name] = found
    return entries


def _resolve(
    start: _Folder, path: str, allowance: Iterator[int]
) -> Stored | Absent | Odd | _Folder | None:
    """Follow a path as a file system would. Return None if it leads to nothing in the archive."""
    found: _Entry | _Folder | None = None if path.startswith("/") else start
    for part in (part for part in path.split("/") if part not in ("", ".")):
        if not isinstance(folder := found, _Folder):
            return None
        found = folder.parent if part == ".." else folder.children.get(part)
        if isinstance(found, _Link):
            is_loop = next(allowance, None) is None
            found = None if is_loop else _resolve(folder, found.target, allowance)
    assert not isinstance(found, _Link)
    return found


def _allowance() -> Iterator[int]:
    return iter(range(_MOST_LINKS))


def _broken(name: str, link: _Link) -> Absent | Odd:
    """An image stays in the list, as it does in a folder. Anything else may have been a class."""
    reason = f"a link to {link.target!r}, which the archive does not hold"
    return Absent(f"it is {reason}") if suffix_of(name) in IMAGE_SUFFIXES else Odd(reason)


def _zip_entries(path: Path) -> Iterator[tuple[str, _Entry]]:
    with open_zip(path) as archive:
        for entry in archive.infolist():
            # Some writers on Windows use backslashes, against the format's rule.
            if (name := entry.filename.replace("\\", "/")).endswith("/"):
                continue
            if stat.S_ISLNK(entry.external_attr >> 16) and not entry.flag_bits & 1:
                with archive.open(entry) as link:
                    yield name, _Link(os.fsdecode(link.read(_LONGEST_LINK)))
            else:
                yield name, Stored(entry, entry.file_size)


def _tar_entries(path: Path) -> Iterator[tuple[str, _Entry]]:
    with tarfile.open(path, "r:") as shard, path.open("rb") as file:
        for entry in shard:
            if entry.issparse():
                yield entry.name, Absent("it is stored as a sparse file; unpack the archive")
            elif entry.isfile():
                yield entry.name, Stored(entry.offset_data, entry.size)
            elif entry.issym() or entry.islnk():
                yield entry.name, _Link(entry.linkname, entry.islnk())
            elif not entry.isdir():
                yield entry.name, Odd("a pipe, socket or device")
        # tarfile takes a damaged header for the end, where a whole file has zeros.
        file.seek(shard.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise HarmonicsError(f"{path} is damaged or cut short. Copy it again.")
