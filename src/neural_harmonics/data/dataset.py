"""From whatever the user gave as DATA to sources of images, one for each split."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from neural_harmonics.data.sources.arrays import open_array, open_array_file, open_named_arrays
from neural_harmonics.data.sources.base import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT, Source, Subset
from neural_harmonics.data.sources.folders import FileSource, image_files, list_files, open_folder
from neural_harmonics.data.sources.named import NAMED, open_named
from neural_harmonics.data.sources.parquet import holds_images, open_parquet
from neural_harmonics.data.sources.path_list import open_path_list
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.tables.reading import TABLE_SUFFIXES

Data = PathLike | Sequence[PathLike] | NDArray[Any] | Mapping[str, ArrayLike]

_KINDS = (
    "a folder of images, a table of paths, a .npy, .npz or .parquet file, "
    f"or one of {', '.join(NAMED)}"
)


@dataclass(frozen=True)
class Dataset:
    """Sources by the name of their split.

    Attributes:
        left_out: Files in the folder that are not images.
        unmatched: Paths in a table of labels that name no image.
    """

    name: str
    splits: Mapping[str, Source]
    left_out: Sequence[str] = ()
    unmatched: Sequence[str] = ()

    def whole(self) -> Source:
        if len(self.splits) == 1:
            return next(iter(self.splits.values()))
        return Subset.of(self.name, [(s, [True] * len(s.ids)) for s in self.splits.values()])

    def for_training(self) -> Source:
        return self._choose(TRAIN_NAMES)

    def for_testing(self) -> Source:
        return self._choose(HELD_OUT_NAMES)

    def held_out(self) -> Source | None:
        """The test split that goes with `for_training`, if there is one."""
        return self._find(HELD_OUT_NAMES) if len(self.splits) > 1 else None

    def _find(self, names: Sequence[str]) -> Source | None:
        by_name = {split.lower(): source for split, source in self.splits.items()}
        return next((by_name[name] for name in names if name in by_name), None)

    def _choose(self, names: Sequence[str]) -> Source:
        if len(self.splits) == 1:
            return self.whole()
        chosen = self._find((*names, UNSPLIT))
        found = ", ".join(split or "no split" for split in self.splits)
        if chosen is None:
            raise HarmonicsError(f"The data has no {names[0]} split, only {found}. Point at one.")
        logger.info(
            f"The data is split ({found}): using {chosen.name} alone as the {names[0]} set."
        )
        return chosen


def open_dataset(data: Data) -> Dataset:
    if isinstance(data, str | os.PathLike):
        dataset = _open_path(os.fspath(data))
    elif isinstance(data, Mapping):
        dataset = Dataset("data", open_named_arrays(data, "data"))
    elif isinstance(data, Sequence) and all(isinstance(item, str | os.PathLike) for item in data):
        name, paths = "the list of files", [Path(item) for item in data]
        dataset = Dataset(name, {UNSPLIT: FileSource(name, [p.as_posix() for p in paths], paths)})
    else:
        name = "the array"
        dataset = Dataset(name, {UNSPLIT: open_array(data, name)})  # type: ignore[arg-type]
    if not any(source.ids for source in dataset.splits.values()):
        raise HarmonicsError(f"No images in {dataset.name}. Give {_KINDS}.")
    return dataset


def by_file_type(names: Sequence[str]) -> str:
    suffixes = Counter(Path(name).suffix.lower() for name in names)
    return ", ".join(f"{n:,} {suffix or 'with no suffix'}" for suffix, n in suffixes.most_common(8))


def _open_path(text: str) -> Dataset:
    path = Path(text).expanduser()
    if text in NAMED and not path.exists():
        return Dataset(text, open_named(text))
    if not text or not path.exists():
        raise HarmonicsError(f"No such file or folder: {text}. Give {_KINDS}.")
    if path.is_dir():
        return _open_directory(path)
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return Dataset(text, open_array_file(path))
    if suffix == ".parquet" and holds_images(path):
        return Dataset(text, open_parquet(path.parent, [path.name]))
    if suffix in TABLE_SUFFIXES:
        return Dataset(text, open_path_list(path))
    if image_files(path.parent, [path.name]):
        return Dataset(text, {UNSPLIT: FileSource(text, [path.name], [path])})
    raise HarmonicsError(f"Cannot read images from {text}. Give {_KINDS}.")


def _open_directory(root: Path) -> Dataset:
    names = list_files(root)
    tables = [n for n in names if n.lower().endswith(".parquet") and holds_images(root / n)]
    used = tables or image_files(root, names)
    left_out = sorted(set(names) - set(used))
    if not used:
        holds = f"it holds only these files: {by_file_type(left_out)}" if names else "it is empty"
        raise HarmonicsError(f"No images in {root}: {holds}. Give {_KINDS}.")
    if left_out:
        logger.info(f"Left out of {root}, by file type: {by_file_type(left_out)}.")
    splits = open_parquet(root, used) if tables else open_folder(root, used)
    return Dataset(str(root), splits, left_out)
