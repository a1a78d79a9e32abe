"""An image's file, on disk or out of an archive, and the sidecar files that belong to it."""

import io
import os
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from os.path import isfile, splitext
from pathlib import Path
from typing import BinaryIO

MASK, METADATA = "{name}.msk", "{name}.aux.xml"
AUXILIARY = ("{name}.aux", "{stem}.aux")
# The files from which GDAL takes a scene's coordinates. A .tif file's own is .tfw or .tifw.
COORDINATES = (
    *("{stem}.{short}w", "{name}w", "{stem}.wld", "{stem}.tab", "{stem}.rpb", "{stem}_rpc.txt"),
    METADATA,
    *AUXILIARY,
)
# These slides keep their pixels in other files, whose names start with the slide's stem.
SPREAD_SLIDES = (".mrxs", ".vms", ".vmu")


class ImageFile:
    """A file's path or its bytes.

    Args:
        name: The path of a member within its archive.
        read_member: Gives the bytes of another member of that archive, or None if there is none.
    """

    def __init__(
        self,
        content: Path | bytes,
        name: str = "",
        read_member: Callable[[str], bytes | None] = lambda _: None,
    ) -> None:
        self._content, self._read_member = content, read_member
        self.name = name if isinstance(content, bytes) else str(content)
        self.is_on_disk = not isinstance(content, bytes)
        self._stem, suffix = splitext(self.name)  # noqa: PTH122
        self.suffix = suffix.lower()

    def open(self) -> BinaryIO:
        content = self._content
        return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")

    def sidecar(self, form: str) -> "ImageFile | None":
        """Return the file beside this one whose name has this form, if there is one."""
        for name in self._spellings(form) if self.name else ():
            if self.is_on_disk:
                # Every image is asked, and `access` says no several times as fast.
                if os.access(name, os.F_OK) and isfile(name):  # noqa: PTH113
                    return ImageFile(Path(name))
            elif (content := self._read_member(name)) is not None:
                return ImageFile(content, name)
        return None

    @cached_property
    def path(self) -> Path:
        """An absolute path in UTF-8, for a library that needs one. It lasts as long as this does.

        Bytes are copied to a temporary folder with their sidecars, and odd names are linked there.
        """
        if isinstance(self._content, Path) and _is_utf8(path := self._content.absolute()):
            return path
        folder = tempfile.mkdtemp(prefix="harmonics-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        path = Path(folder, "image" + self.suffix * self.suffix[1:].isalnum())
        for form in ("{name}", *COORDINATES):
            if file := self if form == "{name}" else self.sidecar(form):
                copy, content = Path(ImageFile(path)._spellings(form)[0]), file._content
                if isinstance(content, bytes):
                    copy.write_bytes(content)
                elif not copy.exists():
                    copy.symlink_to(content.absolute())
        return path

    def _spellings(self, form: str) -> list[str]:
        start = self.name if form.startswith("{name}") else self._stem
        return [start + ending for ending in _endings(form, self.suffix)]


def with_sidecars(files: Iterable[Path]) -> Iterator[Path]:
    """Yield each file, and after it any others that may decide its pixels."""
    # One listing of a folder is far quicker than asking for every name that a sidecar may have.
    folders: dict[str, dict[str, list[str]]] = {}
    for file in files:
        yield file
        folder, name = os.path.split(file)
        if folder not in folders:
            folders[folder] = _by_first_part(folder)
        if folders[folder] and (near := folders[folder].get(name.partition(".")[0])):
            yield from (Path(folder, other) for other in near)
        if name.lower().endswith(SPREAD_SLIDES):
            for part in sorted(file.parent.iterdir()):
                if part.name.startswith(file.stem):
                    yield from sorted(part.iterdir()) if part.is_dir() else [part]


def _by_first_part(folder: str) -> dict[str, list[str]]:
    """Return the names in a folder that end as a sidecar's does, by what comes before a dot."""
    try:
        names = os.listdir(folder or ".")  # noqa: PTH208
    except OSError:
        return {}  # Reading the images will name the fault.
    found = defaultdict(list)
    endings = ("w", ".wld", ".tab", ".rpb", "_rpc.txt", ".aux", ".aux.xml", ".msk")
    for name in sorted(name for name in names if name.lower().endswith(endings)):
        stem = name[: -len("_rpc.txt")] if name.lower().endswith("_rpc.txt") else name
        found[stem.partition(".")[0]].append(name)
    return found


@lru_cache
def _endings(form: str, suffix: str) -> tuple[str, ...]:
    """Return what follows the name or the stem, in each case that GDAL looks for."""
    ending = form.partition("}")[2].format(short=suffix[1:2] + suffix[-1:])
    return (ending,) if form == METADATA else (ending, ending.upper())


def _is_utf8(path: Path) -> bool:
    return not any("\ud800" <= letter <= "\udfff" for letter in str(path))
