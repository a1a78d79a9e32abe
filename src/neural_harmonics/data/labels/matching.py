"""Finding the image that a path in a table means."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.folders import FileSource

# Which source an image is in, and its row there.
Place = tuple[int, int]
Parts = tuple[str, ...]


class PathMatcher:
    """Tries the strictest reading of a path first, and stops at the first that finds anything."""

    def __init__(self, sources: Sequence[Source], table_folder: Path) -> None:
        self._table_folder = table_folder.absolute()
        self._ids: dict[Place, Parts] = {}
        self._paths: dict[Place, Parts] = {}
        for index, source in enumerate(sources):
            for row, image_id in enumerate(source.ids):
                self._ids[index, row] = _parts(image_id)
                if isinstance(source, FileSource):
                    self._paths[index, row] = _parts(source.files[row].absolute().as_posix())
        self._exact = _index(self._ids, self._paths)
        self._rooted = _index(
            {p: path[-len(self._ids[p]) - 1 :] for p, path in self._paths.items()}
        )
        self._endings: dict[tuple[str, int], dict[Parts, list[Place]]] = {}

    def find(self, written: str) -> list[Place]:
        parts = _parts(written)
        beside_table = _parts((self._table_folder / written).as_posix())
        if exact := {*self._exact.get(parts, ()), *self._exact.get(beside_table, ())}:
            return sorted(exact)
        for spelling in ("exact", "caseless", "no suffix"):
            wanted = parts if spelling == "exact" else _spelled(parts, "caseless")
            if found := self._ending_index(spelling, len(parts)).get(wanted):
                return found
        # A full path from another machine still ends with DATA's folder and the id.
        tails = (self._rooted.get(parts[start:]) for start in range(len(parts)))
        return next(filter(None, tails), [])

    def _ending_index(self, spelling: str, length: int) -> dict[Parts, list[Place]]:
        if (spelling, length) not in self._endings:
            endings = {p: _spelled(path[-length:], spelling) for p, path in self._paths.items()}
            self._endings[spelling, length] = _index(endings)
        return self._endings[spelling, length]


def _parts(path: str) -> Parts:
    # macOS stores an accent as a character of its own.
    return tuple(posixpath.normpath(unicodedata.normalize("NFC", path)).split("/"))


def _spelled(parts: Parts, spelling: str) -> Parts:
    if spelling == "no suffix":
        parts = (*parts[:-1], os.path.splitext(parts[-1])[0])  # noqa: PTH122
    return parts if spelling == "exact" else tuple(part.casefold() for part in parts)


def _index(*keys: dict[Place, Parts]) -> dict[Parts, list[Place]]:
    places = defaultdict(list)
    for mapping in keys:
        for place, key in mapping.items():
            places[key].append(place)
    return places
