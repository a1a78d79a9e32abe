"""DATA as a table of paths."""

import posixpath
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.sources.base import UNSPLIT, Source, Texts
from neural_harmonics.data.sources.folders import FileSource, paths_of
from neural_harmonics.errors import HarmonicsError


@dataclass
class PathListSource(FileSource):
    table: PathTable = field(kw_only=True)

    def labels(self) -> Texts:
        return list(map(self.table.by_image("label", _ids(self.table)).get, self.ids))

    def groups(self) -> Texts:
        return list(map(self.table.groups(_ids(self.table)).get, self.ids))

    def chosen(self) -> list[bool]:
        return list(map(self.table.chosen(_ids(self.table)).__contains__, self.ids))


def open_path_list(path: Path) -> dict[str, Source]:
    """Paths are absolute, or relative to the table's folder. A blank split means train."""
    table = PathTable(path)
    listed = _ids(table)
    splits = table.by_image("split", listed)
    ids = defaultdict(list)
    for image_id in dict.fromkeys(filter(None, listed)):
        ids[splits.get(image_id, "train") if splits else UNSPLIT].append(image_id)
    if ids and not any((path.parent / image_id).exists() for image_id in filter(None, listed)):
        example = path.parent / next(filter(None, listed))
        raise HarmonicsError(
            f"None of the files in {path} exists, such as {example}.\n"
            "Paths start from the table's folder. Or give the images' folder, and --labels."
        )
    return {
        split: PathListSource(
            f"{path} ({split})" if split else str(path),
            names,
            paths_of(path.parent, names),
            table=table,
        )
        for split, names in ids.items()
    }


def _ids(table: PathTable) -> list[str | None]:
    return [posixpath.normpath(cell) if cell else None for cell in table.cells("path")]
