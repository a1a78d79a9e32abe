"""Finding the image that a path in a table means."""

import math
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote, urlsplit

from neural_harmonics.data.labels.columns import JOIN_THE_LISTS
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.sources.base import Source
from neural_harmonics.data.sources.folders import FileSource
from neural_harmonics.data.sources.splits import split_word
from neural_harmonics.data.sources.tiles import TileSource, parse_tile_id
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.files import escaped_name
from neural_harmonics.logs import logger

# Which source an image is in, and its row there. All the tiles of scene n are the row ~n.
Place = tuple[int, int]
Parts = tuple[str, ...]
Value = TypeVar("Value")

_MOST_SHOWN, _FEWEST_TO_SHOW_A_GRID = 5, 10
# How Label Studio writes a local file, and one that was uploaded.
_LOCAL_FILE = re.compile(r"/data/local-files/\?d=(.+)")
_UPLOAD = re.compile(r"/data/upload/\d+/[0-9a-f]{8}-(.+)")
_split_word = lru_cache(split_word)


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
        self._rooted_ids = {p: path[-len(self._ids[p]) - 1 :] for p, path in self._paths.items()}
        self._rooted = _index(self._rooted_ids)
        self._endings: dict[tuple[str, int], dict[Parts, list[Place]]] = {}
        self._by_ending: dict[Parts, list[Place]] = {}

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
            wanted = _spelled((unquote(upload[1]),), "uploaded")
            return self._ending_index("uploaded", 1).get(wanted, [])
        return self._find_file(file) if (file := _file_in(written)) != written else []

    def follow_endings(self, missed: Iterable[str], matched: Iterable[str]) -> None:
        """Let the `missed` paths, which may begin with other folders, match by their endings.

        Paths that `matched` show how many folders the table has right, and an ending must be as
        long. It must also be an image's whole id, unless no row matches in any other way.
        """
        strict = {_parts(_file_in(path)) for path in matched}
        shortest = max(map(len, strict), default=1)
        endings = {
            parts: found
            for parts in dict.fromkeys(_parts(_file_in(path)) for path in missed)
            if (found := self._longest_ending(parts, shortest))
        }
        longest = max((length for length, _ in endings.values()), default=0)
        whole = {
            parts: kept
            for parts, (length, places) in endings.items()
            if (kept := [place for place in places if len(self._ids[place]) <= length])
        }
        if not (whole or strict):
            whole = {parts: places for parts, (n, places) in endings.items() if n == longest}
        taken = {place for parts in strict for place in self._find_file("/".join(parts))}
        self._by_ending = {parts: at for parts, at in whole.items() if taken.isdisjoint(at)}

    def _longest_ending(self, parts: Parts, shortest: int) -> tuple[int, list[Place]] | None:
        """Return the images that share the longest ending with a path, and its length."""
        longest, split = None, _split_in(parts)
        for length in range(shortest, len(parts)):
            found = [
                place
                for place in self._ending_in(parts[-length:])
                # The images of train and test often have the same names.
                if not split or _split_in(self._rooted_ids[place]) in (split, None)
            ]
            if not found:
                break
            longest = length, found
        return longest

    def name(self, place: Place) -> str:
        source = self._sources[place[0]]
        image_id = "/".join(self._ids[place]) if place in self._ids else source.ids[place[1]]
        return f"{image_id} in {source.name}"

    def _find_file(self, written: str) -> list[Place]:
        parts = _parts(written)
        beside_table = _parts((self._table_folder / written).as_posix())
        if exact := {*self._exact.get(parts, ()), *self._exact.get(beside_table, ())}:
            return sorted(exact)
        if found := self._ending_in(parts):
            return found
        # A full path from another machine still ends with DATA's folder and the id.
        tails = (self._rooted.get(parts[start:]) for start in range(len(parts)))
        return next(filter(None, tails), None) or self._by_ending.get(parts, [])

    def _ending_in(self, parts: Parts) -> list[Place]:
        for spelling in ("exact", "caseless", "no suffix"):
            wanted = parts if spelling == "exact" else _spelled(parts, "caseless")
            if found := self._ending_index(spelling, len(parts)).get(wanted):
                return found
        return []

    def _ending_index(self, spelling: str, length: int) -> dict[Parts, list[Place]]:
        if (spelling, length) not in self._endings:
            endings = {p: _spelled(path[-length:], spelling) for p, path in self._paths.items()}
            self._endings[spelling, length] = _index(endings)
        return self._endings[spelling, length]


def match_rows(
    table: PathTable, sources: Sequence[Source], doubts: Sequence[str] = ()
) -> list[Place | None]:
    finder, paths = PathMatcher(sources, table.path.parent), table.cells("path")
    found = [finder.find(path) if path else [] for path in paths]
    found = _settled(table, sources, found if all(found) else _with_endings(table, finder, found))
    _require_same_tiles(table, sources, finder)
    unmatched = []
    for row, path, places in zip(table.rows, paths, found, strict=True):
        if len(places) > 1:
            raise HarmonicsError(
                f"{path}, on line {row.line} of {table.path}, could be {finder.name(places[0])} or "
                f"{finder.name(places[1])}.\nWrite the path in full, or give as DATA the one "
                "folder that the table describes."
            )
        if not places:
            unmatched.append(f"{path or 'a blank'} (line {row.line})")
    if len(unmatched) == len(found):
        remedy = " ".join(doubts) or (
            "If that is the wrong column, pass --path-column. If the images' paths hold their "
            "labels, --label-pattern needs no table."
        )
        if all(map(str.isdigit, paths)):
            remedy = f"{JOIN_THE_LISTS} {remedy}"
        if parse_tile_id(paths[0]):
            remedy = "Pass the --tile that those tiles were cut with."
        raise HarmonicsError(
            f"No row of {table.path} matches an image: it has paths like {unmatched[0]}, "
            f"and the images have paths like {sources[0].ids[0]}.\n{remedy}"
        )
    if unmatched:
        shown = abbreviate(unmatched, _MOST_SHOWN)
        logger.warning(f"{len(unmatched):,} of the {len(found):,} rows match no image: {shown}")
    return [places[0] if places else None for places in found]


def _with_endings(
    table: PathTable, finder: PathMatcher, strict: list[list[Place]]
) -> list[list[Place]]:
    """Match the remaining rows by the endings of their paths. No two may share an image so."""
    paths = table.cells("path")
    missed = {row: paths[row] for row, places in enumerate(strict) if paths[row] and not places}
    # The rows that `suggest` and the page add say nothing of the user's folders.
    rows = zip(paths, strict, table.cells("chosen"), strict=True)
    finder.follow_endings(missed.values(), (path for path, at, why in rows if at and not why))
    found = {row: places for row, path in missed.items() if (places := finder.find(path))}
    owners: dict[Place, str] = {}
    for row, (place, *others) in found.items():
        if not others and _parts(owners.setdefault(place, paths[row])) != _parts(paths[row]):
            raise HarmonicsError(
                f"{owners[place]} and {paths[row]}, in {table.path}, both end like "
                f"{finder.name(place)}.\nKeep one, or give as DATA the folder that holds both."
            )
    for place, path in islice(owners.items(), 1):
        logger.warning(
            f"The paths in {table.path} begin with other folders, so they are matched by their "
            f"endings: {path} is {finder.name(place)}."
        )
    return [found.get(row, places) for row, places in enumerate(strict)]


def _settled(
    table: PathTable, sources: Sequence[Source], found: list[list[Place]]
) -> list[list[Place]]:
    """Narrow the paths that match in several splits, where the table shows which it means."""
    if all(len(places) < 2 for places in found):
        return found
    # A source's name ends with its split.
    splits = [split_word(Path(source.name).name) for source in sources]
    if any(stated := [split_word(cell) for cell in table.cells("split")]):
        return [
            [place for place in places if splits[place[0]] == split] or places
            for places, split in zip(found, stated, strict=True)
        ]
    whole = set.intersection(*({index for index, _ in places} for places in found if places))
    if named := split_word(table.path.stem):
        whole = {index for index in whole if splits[index] == named}
    if len(whole) != 1 or len(sources) == 1:
        return found
    logger.info(f"The paths in {table.path} are taken to be those of {sources[min(whole)].name}.")
    return [[place for place in places if place[0] in whole] for places in found]


def _require_same_tiles(table: PathTable, sources: Sequence[Source], finder: PathMatcher) -> None:
    """Refuse labels for tiles of another size, which would be put on other pixels."""
    tiles = {path: tile for path in table.cells("path") if (tile := parse_tile_id(path))}
    sides = {grid.tile for s in sources if isinstance(s, TileSource) for grid in s.grids if grid}
    if not (tiles and sides):
        return
    for path, (scene, _, _) in tiles.items():
        if finder.find(scene) and not finder.find(path):
            raise HarmonicsError(
                f"{path}, in {table.path}, is no tile of {min(sides)} px. Pass the --tile that "
                "those tiles were cut with."
            )
    step = math.gcd(*(corner for _, *corners in tiles.values() for corner in corners))
    if len(tiles) >= _FEWEST_TO_SHOW_A_GRID and step > min(sides):
        logger.warning(
            f"Every tile in {table.path} starts at a multiple of {step} px. If they were cut with "
            f"--tile {step}, pass that."
        )


def values_by_row(values: Mapping[Place, Value], index: int, source: Source) -> list[Value | None]:
    """Return, for each row of a source, its own value or else its scene's."""
    own = [values.get((index, row)) for row in range(len(source.ids))]
    if not isinstance(source, TileSource):
        return own
    of_scenes = source.for_each_tile([values.get((index, ~n)) for n in range(len(source.grids))])
    return [mine or scenes for mine, scenes in zip(own, of_scenes, strict=True)]


def _file_in(written: str) -> str:
    """Return the path of the file that a tile's id or an address names."""
    if tile := parse_tile_id(written):
        return tile[0]
    if local := _LOCAL_FILE.search(written):
        return unquote(local[1])
    return unquote(urlsplit(written).path) if re.match(r"\w+://[^[]*$", written) else written


def _split_in(parts: Parts) -> str | None:
    """Return the split of the nearest folder that names one, so spelt that val is valid too."""
    return next((word[:3] for word in map(_split_word, parts[-2::-1]) if word), None)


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
