"""Finding the image that a path in a table means."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.folders import FileSource
from neural_harmonics.data.sources.tiles import TileSource, parse_tile_id
from neural_harmonics.files import escaped_name

# Which source an image is in, and its row there. All the tiles of scene n are the row ~n.
Place = tuple[int, int]
Parts = tuple[str, ...]
Value = TypeVar("Value")

# How Label Studio writes a local file, and one that was uploaded.
_LOCAL_FILE = re.compile(r"/data/local-files/\?d=(.+)")
_UPLOAD = re.compile(r"/data/upload/\d+/[0-9a-f]{8}-(.+)")


class PathMatcher:
    """Tries the strictest reading of a path first, and stops at the first that finds anything."""

    def __init__(self, sources: Sequence[Source], table_folder: Path) -> None:
        self._sources, self._table_folder = sources, table_folder.absolute()
        self._ids: dict[Place, Parts] = {}
        self._paths: dict[Place, Parts] = {}
        for index, source in enumerate(sources):
            is_tiled = isinstance(source, TileSource)
            whole = source.scenes if isinstance(source, TileSource) else source
            for row, image_id in enumerate(whole.ids):
                self._ids[place := (index, ~row if is_tiled else row)] = _parts(image_id)
                if isinstance(whole, FileSource):
                    self._paths[place] = _parts(whole.path(image_id).absolute().as_posix())
        self._exact = _index(self._ids, self._paths)
        self._rooted = _index(
            {p: path[-len(self._ids[p]) - 1 :] for p, path in self._paths.items()}
        )
        self._endings: dict[tuple[str, int], dict[Parts, list[Place]]] = {}

    def find(self, written: str) -> list[Place]:
        if found := self._find_file(written):
            return found
        if tile := parse_tile_id(written):
            return [
                (index, row)
                for index, scene in self._find_file(tile[0])
                if isinstance(source := self._sources[index], TileSource)
                and (row := source.row_of(~scene, *tile[1:])) is not None
            ]
        if upload := _UPLOAD.search(written):
            return self._ending_index("uploaded", 1).get(
                _spelled((unquote(upload[1]),), "uploaded"), []
            )
        if local := _LOCAL_FILE.search(written):
            return self._find_file(unquote(local[1]))
        return (
            self._find_file(unquote(urlsplit(written).path))
            if re.match(r"\w+://[^[]*$", written)
            else []
        )

    def name(self, place: Place) -> str:
        source = self._sources[place[0]]
        image_id = "/".join(self._ids[place]) if place in self._ids else source.ids[place[1]]
        return f"{image_id} in {source.name}"

    def _find_file(self, written: str) -> list[Place]:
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


def values_by_row(values: Mapping[Place, Value], index: int, source: Source) -> list[Value | None]:
    """For each row of a source, its own value or else its scene's."""
    own = [values.get((index, row)) for row in range(len(source.ids))]
    if not isinstance(source, TileSource):
        return own
    of_scenes = source.for_each_tile([values.get((index, ~n)) for n in range(len(source.grids))])
    return [mine or scenes for mine, scenes in zip(own, of_scenes, strict=True)]


def _parts(path: str) -> Parts:
    # macOS stores an accent as a character of its own, and a table's backslashes become slashes.
    text = unicodedata.normalize("NFC", escaped_name(path)).replace("\\", "/")
    return tuple(posixpath.normpath(text).split("/"))


def _spelled(parts: Parts, spelling: str) -> Parts:
    if spelling == "no suffix":
        parts = (*parts[:-1], os.path.splitext(parts[-1])[0])  # noqa: PTH122
    if spelling == "uploaded":
        parts = tuple(re.sub(r"[^-\w.]", "", part.replace(" ", "_")) for part in parts)
    return parts if spelling == "exact" else tuple(part.casefold() for part in parts)


def _index(*keys: dict[Place, Parts]) -> dict[Parts, list[Place]]:
    places = defaultdict(list)
    for mapping in keys:
        for place, key in mapping.items():
            places[key].append(place)
    return places
