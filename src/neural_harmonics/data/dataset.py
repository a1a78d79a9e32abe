"""From whatever the user gave as DATA to sources of images, one for each split."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from neural_harmonics.console import say
from neural_harmonics.data.arrays import open_array, open_array_file, open_named_arrays
from neural_harmonics.data.folders import IMAGE_SUFFIXES, FileSource, list_files, open_folder
from neural_harmonics.data.named import NAMED, open_named
from neural_harmonics.data.parquet import holds_images, open_parquet
from neural_harmonics.data.source import HELD_OUT_NAMES, TRAIN_NAMES, UNSPLIT, Source
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike

Data = PathLike | Sequence[PathLike] | NDArray[Any] | Mapping[str, ArrayLike]

_KINDS = f"a folder of images, a .npy, .npz or .parquet file, or one of {', '.join(NAMED)}"


@dataclass(frozen=True)
class Dataset:
    splits: Mapping[str, Source]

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
            return next(iter(self.splits.values()))
        chosen = self._find((*names, UNSPLIT))
        found = ", ".join(split or "no split" for split in self.splits)
        if chosen is None:
            raise HarmonicsError(f"The data has no {names[0]} split, only {found}. Point at one.")
        say(f"The data is split ({found}): using {chosen.name} alone as the {names[0]} set.")
        return chosen


def open_dataset(data: Data) -> Dataset:
    if isinstance(data, str | os.PathLike):
        splits = _open_path(os.fspath(data))
    elif isinstance(data, Mapping):
        splits = open_named_arrays(data, "data")
    elif isinstance(data, Sequence) and all(isinstance(item, str | os.PathLike) for item in data):
        paths = [Path(item) for item in data]
        splits = {UNSPLIT: FileSource("the list of files", [p.as_posix() for p in paths], paths)}
    else:
        splits = {UNSPLIT: open_array(data, "The array")}  # type: ignore[arg-type]
    if not any(source.ids for source in splits.values()):
        raise HarmonicsError(f"No images in {data}. Give {_KINDS}.")
    return Dataset(splits)


def _open_path(text: str) -> Mapping[str, Source]:
    path = Path(text).expanduser()
    if text in NAMED and not path.exists():
        return open_named(text)
    if not text or not path.exists():
        raise HarmonicsError(f"No such file or folder: {text}. Give {_KINDS}.")
    if path.is_dir():
        return _open_directory(path)
    suffix = path.suffix.lower()
    if suffix in (".npy", ".npz"):
        return open_array_file(path)
    if suffix == ".parquet":
        return open_parquet(path.parent, [path.name])
    if suffix in IMAGE_SUFFIXES:
        return {UNSPLIT: FileSource(text, [path.name], [path])}
    raise HarmonicsError(f"Cannot read images from {text}. Give {_KINDS}.")


def _open_directory(root: Path) -> Mapping[str, Source]:
    names = list_files(root)
    tables = [n for n in names if n.lower().endswith(".parquet") and holds_images(root / n)]
    used = tables or [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
    suffixes = Counter(Path(name).suffix.lower() for name in sorted(set(names) - set(used)))
    left_out = ", ".join(f"{n:,} {suffix or 'unnamed'}" for suffix, n in suffixes.most_common(8))
    if not used:
        holds = f"it holds only {left_out} files" if left_out else "it is empty"
        raise HarmonicsError(f"No images in {root}: {holds}. Give {_KINDS}.")
    if left_out:
        say(f"Left out of {root}, by file type: {left_out}.")
    return open_parquet(root, used) if tables else open_folder(root, used)
