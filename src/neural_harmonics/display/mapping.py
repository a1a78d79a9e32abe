"""From the predictions for a tiled data set to the files of `predict --map`."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.targets import Target
from neural_harmonics.data.formats.common import Pixels, Wanted
from neural_harmonics.data.formats.opening import opened
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.listing import stem_of
from neural_harmonics.data.sources.tiles import Grid, TileSource
from neural_harmonics.display.pictures import as_rgb
from neural_harmonics.display.scene_map import SceneMap
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.features import Features
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.tables.writing import output_path

MAP_SUFFIXES = (".png", ".tif", ".tiff")

_LONGEST_SIDE, _MOST_THUMBNAIL_PIXELS = 1200, 50_000_000


@dataclass(frozen=True)
class _Scene:
    """A scene to map. `first` is the row of its first tile among those of all the splits."""

    source: TileSource
    number: int
    grid: Grid
    first: int
    files: list[Path]


@dataclass(frozen=True)
class MapWriter:
    scenes: list[_Scene]
    extractor: FeatureExtractor

    @classmethod
    def plan(
        cls, out: PathLike, dataset: Contents, extractor: FeatureExtractor, overwrite: bool
    ) -> Self:
        """Name the files, and refuse them before the work. A GeoTIFF gets a picture beside it."""
        path, scenes, first = Path(out).expanduser(), [], 0
        for source in dataset.splits.values():
            if isinstance(source, TileSource):
                scenes += [
                    _Scene(source, number, grid, first + source.starts[number], [])
                    for number, grid in enumerate(source.grids)
                    if grid
                ]
            first += len(source.ids)
        if not scenes:
            raise HarmonicsError("--map needs an image that is cut into tiles. Pass --tile N.")
        if (root := Path(dataset.name)).is_dir() and root.resolve() in path.resolve().parents:
            raise HarmonicsError(f"{path} would be taken for data. Choose a --map outside {root}.")
        names = [re.sub(r"[^\w.-]+", "-", stem_of(s.source.scenes.ids[s.number])) for s in scenes]
        if len({*map(str.casefold, names)}) < len(names):
            names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
        for scene, name in zip(scenes, names, strict=True):
            file = path if len(scenes) == 1 else path.with_name(f"{path.stem}-{name}{path.suffix}")
            is_picture = file.suffix.lower() == ".png"
            for each in [file] if is_picture else [file, file.with_suffix(".png")]:
                dataset.require_apart(each, "--map")
                scene.files.append(output_path(each, MAP_SUFFIXES, overwrite, "--map"))
        return cls(scenes, extractor)

    def thumbnails(self, pixels: Pixels) -> NDArray[Any]:
        """Make thumbnails of tiles while they are embedded, so that no scene is read twice."""
        runtime = self.extractor.runtime
        return as_rgb(runtime.to_unit(pixels, self._side), runtime.preprocessing)

    def write(self, found: Features, target: Target, outputs: Matrix) -> None:
        values, classes = target.decide(outputs), target.names * (target.kind == "classes")
        if target.kind == "tags":  # Each combination is drawn as a class.
            names, values = np.unique(target.spell(values), return_inverse=True)
            classes = names.tolist()
        # Of a file with several frames, the first is drawn.
        rows, images = np.unique(found.index.rows, return_index=True)
        for scene in self.scenes:
            own = slice(*np.searchsorted(rows, [scene.first, scene.first + scene.grid.size]))
            thumbnails: Any = found.thumbnails[images[own]]
            drawn = SceneMap(
                scene.grid, rows[own] - scene.first, values[images[own]], classes, thumbnails
            )
            drawn.write_picture(scene.files[-1])
            if len(scene.files) > 1:
                drawn.write_geotiff(scene.files[0], self._georeference(scene))
            logger.info(f"Wrote the map to {' and '.join(map(str, scene.files))}.")

    @cached_property
    def _side(self) -> int:
        grids = [scene.grid for scene in self.scenes]
        affordable = int((_MOST_THUMBNAIL_PIXELS / sum(grid.size for grid in grids)) ** 0.5)
        useful = _LONGEST_SIDE // max(max(grid.shape) for grid in grids)
        return max(1, min(affordable, useful, self.extractor.spec.size))

    def _georeference(self, scene: _Scene) -> tuple[Any, ...]:
        (stored,) = scene.source.scenes.fetch([scene.number])
        with opened(stored, self.extractor.spec.reading, Wanted(in_windows=True)) as images:
            return images.georeference
