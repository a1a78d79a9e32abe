"""Large images as grids of tiles, which are read by windows wherever the format allows."""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np

from neural_harmonics.data.decoding import gaps_in
from neural_harmonics.data.formats.common import (
    MOSTLY_MISSING,
    NoImageError,
    OpenedImages,
    Pixels,
    ReadOptions,
    UnreadableError,
    Wanted,
    Window,
)
from neural_harmonics.data.formats.opening import Indirect, RawImage, opened
from neural_harmonics.data.scan import read_each
from neural_harmonics.data.sources.base import Source, Texts
from neural_harmonics.data.sources.lazy import LazySequence
from neural_harmonics.errors import HarmonicsError

MOST_TILES = 20_000_000

_TILE_ID = re.compile(r"(.*)@(\d+), ?(\d+)(#\d+)?", re.DOTALL)


class Grid(NamedTuple):
    """Tiles in rows. Where a side does not divide, the last tile moves back to end at the edge."""

    height: int
    width: int
    tile: int

    @property
    def shape(self) -> tuple[int, int]:
        return -(-self.height // self.tile), -(-self.width // self.tile)

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def window(self, number: int) -> Window:
        row, column = divmod(number, self.shape[1])
        height, width = min(self.tile, self.height), min(self.tile, self.width)
        top = min(row * self.tile, self.height - height)
        left = min(column * self.tile, self.width - width)
        return Window(top, left, height, width)

    def number(self, top: int, left: int) -> int | None:
        """Return the number of the tile that has this corner, if there is one."""
        number = -(-top // self.tile) * self.shape[1] - (-left // self.tile)
        return number if number < self.size and self.window(number)[:2] == (top, left) else None


class Scene:
    """A large image that its tiles share. It is opened for the first and freed with the last."""

    def __init__(self, stored: RawImage) -> None:
        self._stored, self._lock = stored, threading.Lock()
        self._images: OpenedImages | None = None
        self._frames: list[Pixels] | str | None = None

    def opened(self, reading: ReadOptions, channels: int | None) -> OpenedImages:
        with self._lock:
            if self._images is None:
                with opened(self._stored, reading, Wanted(None, channels, True)) as images:
                    self._images = images
            return self._images

    def crop(self, window: Window, reading: ReadOptions, channels: int | None) -> list[Pixels]:
        if crop := self.opened(reading, channels).crop:
            return list(crop(window))
        with self._lock:
            if self._frames is None:
                try:
                    with opened(self._stored, reading, Wanted(None, channels, True)) as images:
                        self._frames = list(images.frames)
                except UnreadableError as error:
                    self._frames = str(error)
        if isinstance(self._frames, str):
            raise UnreadableError(self._frames)
        top, left, height, width = window
        return [frame[top : top + height, left : left + width].copy() for frame in self._frames]


@dataclass(frozen=True, slots=True)
class Tile(Indirect):
    scene: Scene
    window: Window

    def opened(self, reading: ReadOptions, wanted: Wanted) -> AbstractContextManager[OpenedImages]:
        height, width = self.window[2:]

        def frames() -> Iterator[Pixels]:
            tiles = self.scene.crop(self.window, reading, wanted.channels)
            if any(tile.shape[:2] != (height, width) for tile in tiles):
                raise UnreadableError("its frames differ in size, or are not as its header says")
            if all(_is_mostly_missing(tile, reading) for tile in tiles):
                raise NoImageError(MOSTLY_MISSING)
            if all((tile == tile[0, 0]).all() for tile in tiles):
                raise NoImageError("empty tiles")
            yield from tiles

        whole = self.scene.opened(reading, wanted.channels).headers
        headers = [(header._replace(height=height, width=width), count) for header, count in whole]
        return nullcontext(OpenedImages(headers, frames()))


@dataclass
class TileSource(Source):
    """The tiles of a source's images. A small or unreadable image has no grid, and stays whole.

    Attributes:
        starts: The first row of each scene, and then the number of rows.
    """

    scenes: Source
    grids: Sequence[Grid | None]
    starts: Sequence[int]

    @classmethod
    def of(cls, scenes: Source, tile: int, reading: ReadOptions) -> Self:
        found = read_each(scenes, partial(_grid, tile=tile, reading=reading), "Measuring")
        grids = [grid if isinstance(grid, Grid) else None for grid in found]
        starts = [0, *accumulate(grid.size if grid else 1 for grid in grids)]
        if starts[-1] > MOST_TILES:
            raise HarmonicsError(
                f"{scenes.name} would give {starts[-1]:,} tiles, over the limit of "
                f"{MOST_TILES:,}. Raise --tile."
            )

        def id_of(row: int) -> str:
            scene = bisect_right(starts, row) - 1
            if (grid := grids[scene]) is None:
                return scenes.ids[scene]
            return "{}@{},{}".format(scenes.ids[scene], *grid.window(row - starts[scene]))

        ids = LazySequence(starts[-1], id_of)
        return cls(scenes.name, ids, scenes.files, scenes, grids, starts)

    def images(self) -> Iterator[RawImage]:
        for stored, grid in zip(self.scenes.images(), self.grids, strict=True):
            if grid is None:
                yield stored
            else:
                yield from map(partial(Tile, Scene(stored)), map(grid.window, range(grid.size)))

    def fetch(self, rows: Sequence[int]) -> list[RawImage]:
        owners = [bisect_right(self.starts, row) - 1 for row in rows]
        stored = dict(zip(sorted({*owners}), self.scenes.fetch(sorted({*owners})), strict=True))
        scenes = {owner: Scene(image) for owner, image in stored.items()}
        return [
            Tile(scenes[owner], grid.window(row - self.starts[owner]))
            if (grid := self.grids[owner])
            else stored[owner]
            for row, owner in zip(rows, owners, strict=True)
        ]

    def labels(self) -> Texts:
        return self.for_each_tile(self.scenes.labels())

    def groups(self) -> Texts:
        return self.for_each_tile(self.scenes.groups())

    def for_each_tile(self, of_scenes: Sequence[Any]) -> list[Any]:
        counts = np.diff(self.starts).tolist()
        return [value for value, n in zip(of_scenes, counts, strict=True) for _ in range(n)]

    def row_of(self, scene: int, top: int, left: int) -> int | None:
        """Return the row of the scene's tile that has this corner, if there is one."""
        if (grid := self.grids[scene]) is None:
            return None if top or left else self.starts[scene]
        number = grid.number(top, left)
        return None if number is None else self.starts[scene] + number


def parse_tile_id(image_id: str) -> tuple[str, int, int] | None:
    """Return the scene, the top and the left that a tile's id names, or None for another id."""
    match = _TILE_ID.fullmatch(image_id)
    return (match[1], int(match[2]), int(match[3])) if match else None


def _grid(stored: RawImage, tile: int, reading: ReadOptions) -> Grid | None:
    with opened(stored, reading, Wanted(in_windows=True)) as images:
        height, width = images.headers[0][0][:2]
    return Grid(height, width, tile) if max(height, width) > tile else None


def _is_mostly_missing(tile: Pixels, reading: ReadOptions) -> bool:
    if tile.dtype == np.uint8 and reading.no_data is None:
        return False
    with np.errstate(over="ignore"):
        return bool(gaps_in(tile, reading).all(2).mean() > 0.5)
