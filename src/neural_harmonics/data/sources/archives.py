"""Zip files and tar shards, read where they are."""

import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from neural_harmonics.data.formats.common import OpenedImages, ReadOptions, UnreadableError, Wanted
from neural_harmonics.data.formats.image_file import ImageFile
from neural_harmonics.data.formats.opening import Indirect, opened
from neural_harmonics.data.sources.archive_tree import open_zip, tree_of
from neural_harmonics.data.sources.layout import Folder
from neural_harmonics.data.sources.listing import Absent, Listing, stem_of
from neural_harmonics.data.sources.splits import split_word
from neural_harmonics.data.sources.walking import walk
from neural_harmonics.errors import unless_damaged
from neural_harmonics.files import escaped_name

ARCHIVE_SUFFIXES = (".zip", ".tar")
# No member of these can be read without all that come before it.
PACKED_SUFFIXES = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
MOST_MEMBER_BYTES = 1_000_000_000

_SHARD = re.compile(r"(^|[\W_])\d+$")
_ZIPS_KEPT_OPEN = 32


@dataclass(frozen=True, slots=True)
class Member(Indirect):
    """A file inside an archive. `place` is its offset in a tar file, or its entry in a zip.

    `neighbours` holds every member by its `name`, since some are the sidecars of others.
    """

    archive: Path
    place: int | zipfile.ZipInfo
    size: int
    open_zip: Callable[[Path], zipfile.ZipFile]
    name: str
    neighbours: Mapping[str, "Member"] = field(repr=False, compare=False)

    def read(self, size: int) -> bytes:
        if isinstance(self.place, int):
            with self.archive.open("rb") as file:
                file.seek(self.place)
                return file.read(min(size, self.size))
        if self.place.flag_bits & 1:
            raise UnreadableError("it needs a password; unpack the archive")
        with self.open_zip(self.archive).open(self.place) as member:
            return member.read(size)

    def opened(self, reading: ReadOptions, wanted: Wanted) -> AbstractContextManager[OpenedImages]:
        def read_member(name: str) -> bytes | None:
            return self.neighbours[name].whole() if name in self.neighbours else None

        return opened(ImageFile(self.whole(), self.name, read_member), reading, wanted)

    def whole(self) -> bytes:
        if self.size > MOST_MEMBER_BYTES:
            raise UnreadableError(
                f"it is over the limit of {MOST_MEMBER_BYTES:,} bytes in an archive; unpack it"
            )
        return self.read(self.size)


class ArchiveListing(Listing):
    """The files inside some archives. Each is named as if its archive were a folder."""

    def __init__(self, root: Path, archives: dict[str, Path]) -> None:
        """`archives` maps names to paths. The name is empty if `root` is the archive itself."""
        self._members: dict[str, Member] = {}
        self._archives = archives
        self._absent: dict[str, tuple[Path, Absent]] = {}
        opener, hidden = lru_cache(_ZIPS_KEPT_OPEN)(open_zip), list[str]()
        for prefix, path in archives.items():
            with unless_damaged(path, "is not the archive that its name says"):
                files, unlisted = walk(tree_of(path), path)
            start = prefix + "/" * bool(prefix)
            hidden += (start + name for name in unlisted)
            for written, file in files.items():
                name = escaped_name(start + written)
                if isinstance(file, Absent):
                    self._absent[name] = path, file
                else:
                    self._members[name] = Member(path, *file, opener, name, self._members)
        super().__init__(root, [*self._members, *self._absent], hidden)

    def stored(self, name: str) -> Member | Absent:
        return self._members.get(name) or self._absent[name][1]

    def files(self, names: Sequence[str]) -> Sequence[Path]:
        absent, members = self._absent, self._members
        return [*dict.fromkeys(absent[n][0] if n in absent else members[n].archive for n in names)]

    def start_of(self, name: str, size: int) -> bytes:
        with unless_damaged(self.path(name)):
            return self._members[name].read(size) if name in self._members else b""

    def folder_of(self, name: str) -> Folder:
        """Count an archive as a folder. A numbered shard counts only as the split it names."""
        parts = list(super().folder_of(name))
        for depth in range(len(parts)):
            if "/".join(parts[: depth + 1]) in self._archives:
                stem = stem_of(parts[depth])
                kept = split_word(stem) if _SHARD.search(stem) else stem
                return (*parts[:depth], *filter(None, [kept]), *parts[depth + 1 :])
        return tuple(parts)
