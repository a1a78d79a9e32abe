"""The files of a folder, and which of them are images."""

import os
import posixpath
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from neural_harmonics.data.formats.common import ReadOptions, UnreadableError, Wanted
from neural_harmonics.data.formats.opening import (
    HEAD_BYTES,
    SLIDE_PACKAGES,
    Indirect,
    RawImage,
    is_dicom,
)
from neural_harmonics.data.sources.layout import Folder
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import abbreviate
from neural_harmonics.files import cache_root, escaped_name
from neural_harmonics.logs import logger

# These need an extra's module, from these packages, and give way to a copy in a usual format.
EXTRA_SUFFIXES = {
    **dict.fromkeys((".heic", ".heif", ".hif"), ("pillow_heif", "pillow-heif")),
    **dict.fromkeys((".j2k", ".jp2"), ("rasterio", "rasterio")),
    **dict.fromkeys((".czi", ".vms", ".vmu"), ("openslide", SLIDE_PACKAGES)),
}
IMAGE_SUFFIXES = {
    ".avif", ".avs", ".bif", ".bmp", ".btf", ".dcm", ".dicom", ".gif", ".ima", ".jfif", ".jpeg",
    ".jpg", ".mrxs", ".ndpi", ".pgm", ".png", ".ppm", ".qptiff", ".scn", ".svs", ".svslide", ".tif",
    ".tiff", ".webp", *EXTRA_SUFFIXES,
}  # fmt: skip
# Images of kinds that no reader here knows.
FOREIGN_SUFFIXES = {
    ".arw", ".cr2", ".cr3", ".dng", ".exr", ".fits", ".jxl", ".lif", ".mha", ".nd2", ".nef", ".nii",
    ".nii.gz", ".nrrd", ".orf", ".psd", ".raf", ".rw2", ".tga",
}  # fmt: skip
_MARKS_OF_A_RUN = {"config.yaml", "untrained.safetensors"}


@dataclass(frozen=True, slots=True)
class Absent(Indirect):
    """An image that is listed but is not there, so that whoever reads it names the reason."""

    reason: str

    def opened(self, reading: ReadOptions, wanted: Wanted) -> NoReturn:
        raise UnreadableError(self.reason)


class Listing:
    """The files under `root`. A file's name is its path from there, with forward slashes."""

    def __init__(self, root: Path, names: Sequence[str]) -> None:
        self.root = root
        self._real = {text: name for name in names if (text := escaped_name(name)) != name}
        self.names = sorted(map(escaped_name, names))

    def stored(self, name: str) -> RawImage:
        return self.path(name)

    def path(self, name: str) -> Path:
        return self.root / self._real.get(name, name)

    def files(self, names: Sequence[str]) -> Sequence[Path]:
        """Return the files on disk that hold these names."""
        return LazySequence(len(names), lambda row: self.path(names[row]))

    def start_of(self, name: str, size: int) -> bytes:
        try:
            with self.path(name).open("rb") as file:
                return file.read(size)
        except OSError:
            return b""

    def folder_of(self, name: str) -> Folder:
        return tuple(name.split("/")[:-1])

    def images(self, names: Sequence[str]) -> list[str]:
        """Pick out the images. Files of .npy count only if they outnumber the pictures."""
        pictures, arrays = [], []
        for name in names:
            suffix = suffix_of(name)
            # Scanners write DICOM with no suffix, or with a number in its place.
            may_be_dicom = not suffix or suffix[1:].isdigit()
            if suffix in IMAGE_SUFFIXES or (
                may_be_dicom and is_dicom(self.start_of(name, HEAD_BYTES))
            ):
                pictures.append(name)
            elif suffix == ".npy":
                arrays.append(name)
        return sorted(pictures + arrays) if len(arrays) > len(pictures) else pictures


def suffix_of(name: str) -> str:
    """Return a name's suffix in lower case, with both parts of one such as .nii.gz."""
    stem, suffix = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] + suffix if suffix in (".gz", ".bz2", ".xz") else suffix


def stem_of(name: str) -> str:
    return name[: len(name) - len(suffix_of(name))]


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def is_within(path: Path, folder: Path) -> bool:
    """Whether a listing of `folder` could give `path`, so that a file in it may refer to that."""
    path, folder = path.absolute(), folder.absolute()
    # Two dots are not cancelled in the text, since the folder before them may be a link.
    if ".." in path.parts[len(folder.parts) :] or not path.is_relative_to(folder):
        path, folder = path.resolve(), folder.resolve()
    return path.is_relative_to(folder) and not any(map(is_clutter, path.relative_to(folder).parts))


def list_files(root: Path) -> Listing:
    """List a folder's files. Runs and the cache are passed over, since they are not data."""
    found, odd = [], []
    visited = {cache_root().resolve()} - {root.resolve()}
    pending = deque([(root, "")])
    while pending:
        folder, prefix = pending.popleft()
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise
            odd.append(f"{prefix} ({error.strerror})")
            continue
        if prefix and _MARKS_OF_A_RUN.issubset(entry.name for entry in entries):
            continue
        for entry in (entry for entry in entries if not is_clutter(entry.name)):
            try:
                if entry.is_dir():
                    # Links wait until last, so a folder reached both ways keeps its real name.
                    enqueue = pending.append if entry.is_symlink() else pending.appendleft
                    enqueue((folder / entry.name, f"{prefix}{entry.name}/"))
                elif entry.is_file() or not Path(entry).exists():  # Decoding names a broken link.
                    found.append(prefix + entry.name)
                else:
                    odd.append(f"{prefix}{entry.name} (a pipe, socket or device)")
            except OSError as error:
                odd.append(f"{prefix}{entry.name} ({error.strerror})")
    if odd:
        logger.warning(f"Passed over in {root}: {escaped_name(abbreviate(odd))}.")
    return Listing(root, found)
