"""From whatever the user gave as DATA to sources of images, one for each split."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, cast

from numpy.typing import NDArray
from PIL.Image import Image

from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.records import JSON_SUFFIXES
from neural_harmonics.data.options import COLUMN_OPTIONS, NO_OPTIONS, DataOptions
from neural_harmonics.data.sources.archives import ARCHIVE_SUFFIXES, PACKED_SUFFIXES, ArchiveListing
from neural_harmonics.data.sources.arrays import (
    open_array,
    open_array_file,
    open_named_arrays,
)
from neural_harmonics.data.sources.base import Source, StoredSource
from neural_harmonics.data.sources.contents import EXCLUDED, Contents
from neural_harmonics.data.sources.folders import (
    FileSource,
    by_file_type,
    excluded,
    open_listing,
)
from neural_harmonics.data.sources.hdf5 import HDF5_SUFFIXES, open_hdf5
from neural_harmonics.data.sources.listing import FOREIGN_SUFFIXES, Listing, list_files, suffix_of
from neural_harmonics.data.sources.named import NAMED, open_named
from neural_harmonics.data.sources.objects import is_dataset_object, open_object
from neural_harmonics.data.sources.path_list import open_path_list
from neural_harmonics.data.sources.splits import UNSPLIT
from neural_harmonics.data.sources.tiles import TileSource
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import PathLike, escaped_name
from neural_harmonics.tables.reading import TABLE_SUFFIXES


class Indexed(Protocol):
    """A torch or Hugging Face Dataset."""

    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


Images = PathLike | Sequence[PathLike] | NDArray[Any] | Mapping[str, Any] | Indexed

_KINDS = (
    "a folder of images, a table of paths, a .zip, .tar, .npy, .npz, .h5 or .parquet file, "
    f"or one of {', '.join(NAMED)}"
)
_CONTAINERS = (*ARCHIVE_SUFFIXES, *HDF5_SUFFIXES, ".parquet", ".npz")
_USUAL_READING = ReadOptions()
# A folder of shards may also hold a picture or two that describe them.
_MOST_STRAY_PICTURES = 5


def open_contents(
    data: Images,
    options: DataOptions = NO_OPTIONS,
    reading: ReadOptions = _USUAL_READING,
    marks: Marks | None = None,
) -> Contents:
    """Data sets that share their `marks` agree on whether −1 is a class."""
    contents, marks = _open(data, options), marks or Marks(options.no_label)
    splits = {name: cast(StoredSource, s).without(marks) for name, s in contents.splits.items()}
    contents = replace(contents, splits=splits)
    if not any(source.ids for source in contents.splits.values()):
        raise HarmonicsError(f"No images in {contents.name}. Give {_KINDS}.")
    if options.exclude and EXCLUDED not in contents.left_out:
        raise HarmonicsError(f"--exclude is for files, and {contents.name} holds arrays.")
    if tile := options.tile:
        tiled = {split: TileSource.of(s, tile, reading) for split, s in contents.splits.items()}
        if any(any(source.grids) for source in tiled.values()):
            contents = replace(contents, splits=tiled, tile=tile)
    for_pixels = replace(options.for_pixels(), bands=",".join(contents.bands) or None)
    for source in contents.splits.values():
        source.reading = for_pixels
    return replace(contents, reading=for_pixels)


def require_found(data: object) -> None:
    if not isinstance(data, str | os.PathLike) or (text := os.fspath(data)) in NAMED:
        return
    if not text or not Path(text).expanduser().exists():
        raise HarmonicsError(f"No such file or folder: {text}. Give {_KINDS}.")


def _open(data: Any, options: DataOptions) -> Contents:
    if isinstance(data, str | os.PathLike):
        return _open_path(os.fspath(data), options)
    if isinstance(data, Image):
        data = [data]
    elif hasattr(data, "columns") and hasattr(data, "isna"):
        raise HarmonicsError(
            "Give a DataFrame's columns, as in fit(frame['path'], frame['label'])."
        )
    elif getattr(data, "ndim", None) == 1 and hasattr(data, "tolist"):
        data = data.tolist()  # A pandas column, or the paths that scikit-learn's splitters give.
    if isinstance(data, Mapping) and data and all(map(is_dataset_object, data.values())):
        names = {str(key): data[key] for key in data}
        splits: dict[str, Source] = {
            name: open_object(names[name], name, options) for name in names
        }
        return Contents("the data set", splits, "Any labels are its own.")
    if isinstance(data, Mapping):
        return open_named_arrays(data, "data", (), options)
    if is_dataset_object(data):
        source = open_object(data, UNSPLIT, options)
        return Contents(source.name, {UNSPLIT: source}, "Any labels are its own.")
    if isinstance(data, Sequence) and all(isinstance(item, str | os.PathLike) for item in data):
        name, ids = "the list of files", [escaped_name(Path(item).as_posix()) for item in data]
        paths, dropped = (
            dict(zip(ids, map(Path, data), strict=True)),
            excluded(ids, options.exclude),
        )
        files = FileSource.of_paths(name, [i for i in ids if i not in dropped], paths.__getitem__)
        return Contents(name, {UNSPLIT: files}, left_out={EXCLUDED: sorted(dropped)})
    if isinstance(data, Sequence) and _are_pictures(data):
        return Contents("the list", {UNSPLIT: open_object(data, UNSPLIT, options)})
    return Contents("the array", {UNSPLIT: open_array(data, "the array")})


def _are_pictures(items: Sequence[object]) -> bool:
    """Whether these are images that would not stack into one array."""
    if any(isinstance(item, Image | bytes) for item in items):
        return True
    return len({getattr(item, "shape", None) for item in items}) > 1


def _open_path(text: str, options: DataOptions) -> Contents:
    path = Path(text).expanduser()
    if text in NAMED and not path.exists():
        return Contents(text, open_named(text), "The classes are its own.")
    require_found(text)
    if path.is_dir():
        return _open_listing(list_files(path), options)
    suffix = suffix_of(path.name)
    if not path.is_file():
        raise HarmonicsError(f"{text} is a pipe or a device. Give {_KINDS}.")
    if suffix in ARCHIVE_SUFFIXES:
        return _open_listing(ArchiveListing(path, {"": path}), options)
    if suffix in (".npy", ".npz"):
        return open_array_file(path, options)
    if suffix in HDF5_SUFFIXES:
        return open_hdf5(text, path.parent, [path], options)
    listing = Listing(path.parent, [path.name])
    if suffix == ".parquet":
        from neural_harmonics.data.sources.parquet import holds_images, open_parquet

        if holds_images(path):
            return open_parquet(text, listing, [escaped_name(path.name)], options)
    if suffix in TABLE_SUFFIXES + JSON_SUFFIXES:
        return open_path_list(path, options)
    if listing.images(listing.names):
        return Contents(text, {UNSPLIT: FileSource.of_paths(text, listing.names, listing.path)})
    raise HarmonicsError(f"Cannot read images from {text}. {_remedy([path.name])}")


def _open_listing(listing: Listing, options: DataOptions) -> Contents:
    dropped, root = excluded(listing.names, options.exclude), listing.root
    names = [name for name in listing.names if name not in dropped]

    def having(*suffixes: str) -> list[str]:
        found = [name for name in names if name.lower().endswith(suffixes)]
        return [] if isinstance(listing, ArchiveListing) else found

    pictures = len(listing.images(names))
    has_few = pictures <= _MOST_STRAY_PICTURES
    dataset: Contents | None = None
    if used := having(".parquet"):
        from neural_harmonics.data.sources.parquet import holds_images, open_parquet

        used = [name for name in used if holds_images(listing.path(name))]
    if used:
        dataset = open_parquet(str(root), listing, used, options)
    elif has_few and (used := having(*ARCHIVE_SUFFIXES)):
        inside = ArchiveListing(root, {name: listing.path(name) for name in used})
        if len(inside.images(inside.names)) > pictures:
            dataset = _open_listing(inside, options)
    elif not pictures and (used := having(*HDF5_SUFFIXES)):
        dataset = open_hdf5(str(root), root, [*map(listing.path, used)], options)
    if dataset:
        others = sorted(set(names) - set(used) - _referred_to(dataset, listing))
        left_out = {f"other files ({by_file_type(others)})": others, **dataset.left_out}
    elif pictures or any(suffix_of(name) in FOREIGN_SUFFIXES for name in names):
        _refuse_columns(root, options)
        left_out = {**(dataset := open_listing(listing, names, options)).left_out}
    else:
        holds = f"it holds only these files: {by_file_type(names)}" if names else "it is empty"
        holds = "--exclude leaves out all of it" if dropped and not names else holds
        remedy = _remedy(names)
        if isinstance(listing, ArchiveListing) and any(suffix_of(n) in _CONTAINERS for n in names):
            remedy = f"Unpack {root.name} first."
        raise HarmonicsError(f"No images in {root}: {holds}. {remedy}")
    if hidden := listing.hidden:
        left_out["pictures whose names start with a dot ({})"] = hidden
    left_out[EXCLUDED] = sorted({*dropped, *left_out.get(EXCLUDED, ())})
    return replace(dataset, left_out=left_out)


def _referred_to(dataset: Contents, listing: Listing) -> set[str]:
    """Return the names of the files that the sources read, such as those that a table lists."""
    files = (file.absolute() for source in dataset.splits.values() for file in source.files)
    root = listing.root.absolute()
    return {escaped_name(f.relative_to(root).as_posix()) for f in files if f.is_relative_to(root)}


def _refuse_columns(root: Path, options: DataOptions) -> None:
    for name in COLUMN_OPTIONS:
        # `open_listing` looks for that one in the files beside the images.
        if name != "label_column" and getattr(options, name) is not None:
            flag = name.replace("_", "-")
            raise HarmonicsError(f"--{flag} is for a table, and {root} is none. Pass --labels too.")


def _remedy(names: Sequence[str]) -> str:
    endings = (*PACKED_SUFFIXES, *ARCHIVE_SUFFIXES, ".gz")
    if packed := [
        n for n in names if n.lower().endswith(endings) and suffix_of(n) not in FOREIGN_SUFFIXES
    ]:
        return f"Unpack {packed[0]} first. Zip and plain tar files of images are read as they are."
    if any(suffix_of(name) == ".arrow" for name in names):
        return "Open it with datasets.load_from_disk in Python, or save it with to_parquet."
    if any(suffix_of(name) in FOREIGN_SUFFIXES for name in names):
        return "Convert it to TIFF or PNG."
    return f"Give {_KINDS}."
