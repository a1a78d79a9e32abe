"""Image files, found by walking a folder."""

import os
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from neural_harmonics.data.formats.opening import RawImage, is_dicom
from neural_harmonics.data.sources.base import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT, Source, Texts
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.files import cache_root

IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".dcm", ".dicom", ".gif", ".ima", ".jfif", ".jpeg", ".jpg", ".pgm", ".png",
    ".ppm", ".tif", ".tiff", ".webp",
}  # fmt: skip
_NO_CLASS = {"", "unlabeled", "unlabelled"}
_MARKS_OF_A_RUN = {"config.yaml", "untrained.safetensors"}


@dataclass
class FileSource(Source):
    """Image files. The folder at `class_depth` in an id names the image's class."""

    class_depth: int | None = None

    def images(self) -> Iterator[Path]:
        return iter(self.files)

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        return [self.files[row] for row in rows]

    def labels(self) -> Texts:
        depth = self.class_depth
        folders = (image_id.split("/")[:-1] for image_id in self.ids)
        names = (path[depth] if depth is not None and len(path) > depth else "" for path in folders)
        return [None if name.lower() in _NO_CLASS else sys.intern(name) for name in names]


def paths_of(root: Path, ids: Sequence[str]) -> Sequence[Path]:
    return LazySequence(len(ids), lambda row: root / ids[row])


def list_files(root: Path) -> list[str]:
    """Every visible file below `root`, as sorted relative paths with forward slashes.

    Runs and the cache are passed over, so that our own pictures are never taken for data.
    """
    found = []
    visited = {cache_root().resolve()} - {root.resolve()}
    pending = deque([(root, "")])
    while pending:
        folder, prefix = pending.popleft()
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        if prefix and _MARKS_OF_A_RUN.issubset(entry.name for entry in entries):
            continue
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                # Links wait until last, so a folder reached both ways keeps its real name.
                enqueue = pending.append if entry.is_symlink() else pending.appendleft
                enqueue((folder / entry.name, f"{prefix}{entry.name}/"))
            else:
                found.append(prefix + entry.name)
    return sorted(found)


def image_files(root: Path, names: Sequence[str]) -> list[str]:
    """Those of `names` that are images. A few .npy files among pictures are something else."""
    pictures, arrays = [], []
    for name in names:
        suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122
        # Scanners write DICOM with no suffix, or with a number in its place.
        if suffix in IMAGE_SUFFIXES or (
            (not suffix or suffix[1:].isdigit()) and is_dicom(root / name)
        ):
            pictures.append(name)
        elif suffix == ".npy":
            arrays.append(name)
    return sorted(pictures + arrays) if len(arrays) > len(pictures) else pictures


def open_folder(root: Path, ids: Sequence[str]) -> dict[str, Source]:
    """Group the images of a folder by split."""
    by_top_folder = defaultdict(list)
    for image_id in ids:
        by_top_folder[image_id.split("/")[0] if "/" in image_id else "."].append(image_id)
    tops = {name.lower() for name in by_top_folder} - {"."}
    # Without a test folder beside it, "train" is more likely a class, like "bus" or "tram".
    if tops.intersection(TRAIN_NAMES) and (tops.intersection(HELD_OUT_NAMES) or len(tops) == 1):
        return {
            name: FileSource(str(root / name), group, paths_of(root, group), class_depth=1)
            for name, group in by_top_folder.items()
        }
    return {UNSPLIT: FileSource(str(root), ids, paths_of(root, ids), class_depth=0)}
