"""The files of a folder, and which of them are images."""

import os
import posixpath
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
from neural_harmonics.data.sources.walking import Odd, Subfolder, is_clutter, walk
from neural_harmonics.files import cache_root, escaped_name

# These need an extra's module, from these packages, and give way to a copy in a usual format.
EXTRA_SUFFIXES = {
    **dict.fromkeys((".heic", ".heif", ".hif"), ("pillow_heif", "pillow-heif")),
    **dict.fromkeys((".j2k", ".jp2"), ("rasterio", "rasterio")),
    **dict.fromkeys((".czi", ".vms", ".vmu"), ("openslide", SLIDE_PACKAGES)),
}
IMAGE_SUFFIXES = {
    ".avif", ".avs", ".bif", ".bmp", ".btf", ".dcm", ".dicom", ".gif", ".ima", ".jfif", ".jpe",
    ".jpeg", ".jpg", ".mrxs", ".ndpi", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".qptiff", ".scn",
    ".svs", ".svslide", ".tif", ".tiff", ".webp", *EXTRA_SUFFIXES,
}  # fmt: skip
# Images of kinds that no reader here knows.
FOREIGN_SUFFIXES = {
    ".arw", ".cr2", ".cr3", ".dng", ".exr", ".fits", ".jxl", ".lif", ".mha", ".nd2", ".nef", ".nii",
    ".nii.gz", ".nrrd", ".orf", ".psd", ".raf", ".rw2", ".tga",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Absent(Indirect):
    """An image that is listed but is not there, so that whoever reads it names the reason."""

    reason: str

    def opened(self, reading: ReadOptions, wanted: Wanted) -> NoReturn:
        raise UnreadableError(self.reason)


class Listing:
    """The files under `root`. A file's name is its path from there, with forward slashes.

    Attributes:
        hidden: The pictures that are not listed, because their names start with a dot.
    """

    def __init__(self, root: Path, names: Sequence[str], hidden: Sequence[str] = ()) -> None:
        self.root, self.hidden = root, sorted(filter(is_picture, map(escaped_name, hidden)))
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


def is_picture(name: str) -> bool:
    """Whether a name is that of an image, even of one that cannot be read."""
    return (suffix := suffix_of(name)) in IMAGE_SUFFIXES or suffix in FOREIGN_SUFFIXES


def stem_of(name: str) -> str:
    return name[: len(name) - len(suffix_of(name))]


def is_within(path: Path, folder: Path) -> bool:
    """Whether a listing of `folder` could give `path`, so that a file in it may refer to that."""
    path, folder = path.absolute(), folder.absolute()
    # Two dots are not cancelled in the text, since the folder before them may be a link.
    if ".." in path.parts[len(folder.parts) :] or not path.is_relative_to(folder):
        path, folder = path.resolve(), folder.resolve()
    return path.is_relative_to(folder) and not any(map(is_clutter, path.relative_to(folder).parts))


def list_files(root: Path) -> Listing:
    """List a folder's files. The cache is passed over, since it is not data."""
    files, hidden = walk(_subfolder(root), root, {cache_root().resolve()} - {root.resolve()})
    return Listing(root, [*files], hidden)


def _subfolder(path: Path, is_link: bool = False) -> Subfolder[None]:
    return Subfolder(path.resolve(), lambda: {e.name: _entry(e) for e in os.scandir(path)}, is_link)


def _entry(entry: os.DirEntry[str]) -> Subfolder[None] | Odd | None:
    try:
        if entry.is_dir():
            return _subfolder(Path(entry), entry.is_symlink())
        is_file = entry.is_file() or not Path(entry).exists()  # Decoding names a broken link.
    except OSError as error:
        return Odd(str(error.strerror))
    return None if is_file else Odd("a pipe, socket or device")
