"""The arrays of HDF5 files, through their links. Nothing outside the data's folder is read."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.arrays import open_named_arrays, split_and_role
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.listing import is_within
from neural_harmonics.data.sources.splits import split_word
from neural_harmonics.errors import HarmonicsError, missing_extra, unless_damaged

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")

# HDF5's own limit on a chain of links.
_MOST_LINKS = 16
# Links to groups can give one array millions of names.
_MOST_NAMES_OF_A_GROUP = 16


def open_hdf5(name: str, folder: Path, paths: Sequence[Path], options: DataOptions) -> Contents:
    """Open several HDF5 files as one. An array takes the split that its file's name gives."""
    files, found = _Files(folder), dict[Path, dict[str, Any]]()
    for path in paths:
        with unless_damaged(path, "is not HDF5"):
            found[path] = dict(files.arrays_in(files.open(path)))
    # A file that another one draws on is a part of that one.
    wholes = [path for path in paths if _absolute(path) not in files.parts] or paths
    arrays: dict[str, Any] = {}
    for path in wholes:
        split = split_word(path.stem) if len(wholes) > 1 else None
        for key, array in found[path].items():
            own = f"{split}/{key}" if split and not split_and_role(key)[0] else key
            if own in arrays:
                raise HarmonicsError(
                    f"Several files in {name} hold an array {key}. Give one file as DATA, or "
                    "leave out the others with --exclude."
                )
            arrays[own] = array
    # An array that a link puts in a split belongs to that split alone.
    in_splits = {id(array) for key, array in arrays.items() if split_and_role(key)[0]}
    arrays = {k: a for k, a in arrays.items() if split_and_role(k)[0] or id(a) not in in_splits}
    return open_named_arrays(_Arrays(name, arrays), name, [*wholes, *sorted(files.parts)], options)


class _UnreadableError(Exception):
    """Why an array cannot be read, with the remedy. That matters only if the array is used."""


class _Arrays(Mapping[str, Any]):
    def __init__(self, name: str, arrays: Mapping[str, Any]) -> None:
        self._name, self._arrays = name, arrays

    def __getitem__(self, key: str) -> Any:
        if isinstance(array := self._arrays[key], str):
            raise HarmonicsError(f"Cannot read {self._name}[{key}]: {array}")
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class _Files:
    """Follows links itself, since HDF5 would open any file, and fills a missing one with zeros.

    Attributes:
        parts: The files that other files draw on.
    """

    def __init__(self, folder: Path) -> None:
        try:
            import h5py
        except ImportError as error:
            raise missing_extra("Reading HDF5", "hdf5", "h5py") from error
        self._h5py, self._folder = h5py, folder.resolve() if ".." in folder.parts else folder
        self._opened: dict[Path, Any] = {}
        self._checked: dict[Any, Any] = {}
        self._visits: dict[Any, int] = {}
        self.parts: set[Path] = set()

    def open(self, path: Path) -> Any:
        if (path := _absolute(path)) not in self._opened:
            self._opened[path] = self._h5py.File(path, "r", locking=False)
        return self._opened[path]

    def arrays_in(self, group: Any, above: tuple[Any, ...] = ()) -> Iterator[tuple[str, Any]]:
        """Yield each key below a group, with its array or the reason that it cannot be read."""
        self._visits[group] = self._visits.get(group, 0) + 1
        if group in above or self._visits[group] > _MOST_NAMES_OF_A_GROUP:
            return
        for key in group:
            try:
                item = self._follow(group, key, iter(range(_MOST_LINKS)))
                if isinstance(item, self._h5py.Dataset):
                    yield key, self._readable(item)
                elif isinstance(item, self._h5py.Group):
                    inner = self.arrays_in(item, (*above, group))
                    yield from ((f"{key}/{name}", array) for name, array in inner)
            except _UnreadableError as reason:
                yield key, str(reason)

    def _follow(self, start: Any, path: str, allowance: Iterator[int]) -> Any:
        item = start.file if path.startswith("/") else start
        for part in (part for part in path.split("/") if part not in ("", ".")):
            link = item.get(part, getlink=True) if isinstance(item, self._h5py.Group) else None
            if isinstance(link, self._h5py.HardLink):
                item = item[part]
            elif link is None or next(allowance, None) is None:
                raise _UnreadableError(
                    f"it points to {path} in {start.file.filename}, where there is nothing. "
                    "Mend the link, or store the array itself."
                )
            elif isinstance(link, self._h5py.ExternalLink):
                item = self._follow(self._other_file(item, link.filename), link.path, allowance)
            else:
                item = self._follow(item, link.path, allowance)
        return item

    def _other_file(self, owner: Any, written: str) -> Any:
        own = Path(owner.file.filename)
        path = own if written == "." else own.parent / written
        if Path(written).is_absolute() and not path.exists():  # As HDF5 does, after a move.
            path = own.with_name(path.name)
        if path != own and not is_within(path, self._folder):
            raise _UnreadableError(
                f"its data is in {written}, outside {self._folder.absolute()}. Give a folder that "
                "holds both files as DATA, or store the array itself."
            )
        if not path.is_file():
            raise _UnreadableError(f"its data is in {written}, which is missing. Put it at {path}.")
        self.parts |= {_absolute(path)} - {own}
        with unless_damaged(path, "is not HDF5"):
            return self.open(path)

    def _readable(self, array: Any, depth: int = 0) -> Any:
        """Check an array. All of its names then give one object, so they are not told apart."""
        if array in self._checked:
            return self._checked[array]
        if array.external:
            raise _UnreadableError(
                f"its data is in the raw file {array.external[0][0]}. Store it in the HDF5 file."
            )
        if array.is_virtual:
            self._require_sources(array, depth)
        self._require_filters(array.id.get_create_plist())
        return self._checked.setdefault(array, array)

    def _require_sources(self, array: Any, depth: int) -> None:
        has_source = np.zeros(array.shape[:1], bool)
        for space, file, key, part in array.virtual_sources():
            source = self._follow(self._other_file(array, file), key, iter(range(_MOST_LINKS)))
            if not isinstance(source, self._h5py.Dataset) or depth == _MOST_LINKS:
                raise _UnreadableError(f"its source {key} is no stored array. Make it again.")
            self._readable(source, depth + 1)
            if (bounds := self._bounds(part)) and np.greater_equal(bounds[1], source.shape).any():
                raise _UnreadableError(f"its source {key} in {file} is too short. Copy it again.")
            bounds = self._bounds(space)
            has_source[slice(bounds[0][0], bounds[1][0] + 1) if bounds else ...] = True
        # Labels may have gaps, which their fill value marks.
        if array.ndim > 2 and not has_source.all():
            row = has_source.argmin()
            raise _UnreadableError(f"it is virtual, and row {row} has no source. Give it one.")

    def _bounds(self, space: Any) -> tuple[Sequence[int], Sequence[int]] | None:
        """Return a selection's first and last corners, unless it takes all that there is."""
        spaces = self._h5py.h5s
        if space.get_select_type() != spaces.SEL_HYPERSLABS or (
            space.is_regular_hyperslab()
            and spaces.UNLIMITED in chain(*space.get_regular_hyperslab())
        ):
            return None
        return space.get_select_bounds()

    def _require_filters(self, properties: Any) -> None:
        for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
            if not self._h5py.h5z.filter_avail(code):
                with suppress(ImportError):
                    importlib.import_module("hdf5plugin")  # Importing it registers its filters.
            if not self._h5py.h5z.filter_avail(code):
                named = f" ({name.decode(errors='backslashreplace').split(';')[0]})" * bool(name)
                raise _UnreadableError(
                    f"it needs the compression filter {code}{named}. Run pip install hdf5plugin, "
                    "or save it with gzip."
                )


def _absolute(path: Path) -> Path:
    """One spelling for each file. A link to a file keeps its name, as it does in a listing."""
    path = path.absolute()
    return path.parent.resolve() / path.name if ".." in path.parts else path
