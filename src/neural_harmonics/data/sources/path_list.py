"""DATA as a table of paths."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from os.path import isfile
from pathlib import Path
from typing import Self

from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import Source, Texts
from neural_harmonics.data.sources.contents import EXCLUDED, Contents
from neural_harmonics.data.sources.folders import FileSource, excluded
from neural_harmonics.data.sources.listing import Listing
from neural_harmonics.data.sources.splits import UNSPLIT
from neural_harmonics.data.sources.tiles import parse_tile_id
from neural_harmonics.errors import HarmonicsError

_FOLDERS_CLIMBED = 2


@dataclass
class PathListSource(FileSource):
    table: PathTable = field(kw_only=True)

    def written_labels(self) -> Texts:
        return list(map(self.table.labels(_ids(self.table))[0].get, self.ids))

    def without(self, marks: Marks) -> Self:
        self.table.share(marks)
        return self

    def groups(self) -> Texts:
        return list(map(self.table.groups(_ids(self.table)).get, self.ids))

    def chosen(self) -> list[bool]:
        return list(map(self.table.chosen(_ids(self.table)).__contains__, self.ids))

    def confirmed(self) -> Texts:
        return list(map(self.table.labels(_ids(self.table))[1].get, self.ids))


def open_path_list(path: Path, options: DataOptions) -> Contents:
    """Open the images that a table lists.

    Relative paths start from the table's folder, or from one above it. A blank split means train.
    """
    table = PathTable(path, options)
    splits = {} if options.splits is False else table.by_image("split", _ids(table))
    listed = list(dict.fromkeys(filter(None, _ids(table))))
    roots = [path.parent, *path.absolute().parents[1 : 1 + _FOLDERS_CLIMBED]]
    root = next((r for r in roots if any(isfile(r / image_id) for image_id in listed)), None)  # noqa: PTH113
    if listed and root is None:
        remedy = (
            "To label tiles, give their scenes as DATA, with --tile and --labels."
            if parse_tile_id(listed[0])
            else "Paths start from the table's folder. Or give the images' folder, and --labels."
        )
        raise HarmonicsError(
            f"None of the files in {path} exists, such as {path.parent / listed[0]}.\n{remedy}"
        )
    ids, dropped = defaultdict(list), excluded(listed, options.exclude)
    for image_id in (image_id for image_id in listed if image_id not in dropped):
        ids[splits.get(image_id, "train") if splits else UNSPLIT].append(image_id)
    files = Listing(root or path.parent, [])
    sources: dict[str, Source] = {
        split: PathListSource(
            f"{path} ({split})" if split else str(path),
            names,
            files.files(names),
            files.stored,
            files.path,
            table=table,
        )
        for split, names in ids.items()
    }
    return Contents(str(path), sources, table.origin, {EXCLUDED: sorted(dropped)})


def _ids(table: PathTable) -> list[str | None]:
    return [posixpath.normpath(cell) if cell else None for cell in table.cells("path")]
