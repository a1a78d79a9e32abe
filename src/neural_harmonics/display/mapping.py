"""From the predictions for a tiled data set to the files of `predict --map`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from neural_harmonics.array_types import Floats, Matrix
from neural_harmonics.classify.targets import Target
from neural_harmonics.data.formats.common import Pixels, ReadOptions, UnreadableError, Wanted
from neural_harmonics.data.formats.no_data import require_rasterio
from neural_harmonics.data.formats.opening import opened
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.contents import Contents
from neural_harmonics.data.sources.listing import stem_of
from neural_harmonics.data.sources.tiles import Grid, TileSource
from neural_harmonics.display.cells import by_patch, by_tile
from neural_harmonics.display.pictures import as_rgb
from neural_harmonics.display.scene_map import SceneMap
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.features import Features
from neural_harmonics.files import PathLike, atomic_write
from neural_harmonics.logs import logger
from neural_harmonics.tables.writing import output_path

if TYPE_CHECKING:
    from neural_harmonics.data.formats.gdal import Place

MAP_SUFFIXES = (".png", ".tif", ".tiff")

_LONGEST_SIDE, _MOST_THUMBNAIL_PIXELS = 1200, 50_000_000
# GDAL and QGIS keep these beside a raster, and would show those of an old map with the new one.
_METADATA, _OTHER_SIDECARS = ".aux.xml", (".ovr", ".msk")


@dataclass(frozen=True)
class _GeoTiff:
    """A raster to write, with the place and the orientation tag of its scene."""

    path: Path
    place: "Place"
    orientation: object

    @property
    def sidecars(self) -> list[Path]:
        return [Path(f"{self.path}{ending}") for ending in (_METADATA, *_OTHER_SIDECARS)]


@dataclass(frozen=True)
class _Scene:
    """A scene to map. `first` is the row of its first tile among those of all the splits."""

    source: TileSource
    number: int
    grid: Grid
    first: int

    @property
    def id(self) -> str:
        return self.source.scenes.ids[self.number]


@dataclass(frozen=True)
class _Map:
    scene: _Scene
    picture: Path
    geotiff: _GeoTiff | None


@dataclass(frozen=True)
class MapWriter:
    maps: list[_Map]
    extractor: FeatureExtractor

    @classmethod
    def plan(
        cls, out: PathLike, dataset: Contents, extractor: FeatureExtractor, overwrite: bool
    ) -> Self:
        """Name the files, and refuse them before the work. A GeoTIFF gets a picture beside it."""
        path, scenes, first = Path(out).expanduser(), [], 0
        tile, small = dataset.reading.tile, list[str]()
        for source in dataset.splits.values():
            if isinstance(source, TileSource):
                small += compress(source.scenes.ids, (not grid for grid in source.grids))
                scenes += [
                    _Scene(source, number, grid, first + source.starts[number])
                    for number, grid in enumerate(source.grids)
                    if grid
                ]
            first += len(source.ids)
        if not scenes:
            remedy = f"None is larger than {tile} px, so lower --tile" if tile else "Pass --tile N"
            raise HarmonicsError(f"--map needs an image that is cut into tiles. {remedy}.")
        if small:
            logger.warning(
                f"These are not cut into tiles, so they get no map: {abbreviate(small)}."
            )
        if (root := Path(dataset.name)).is_dir() and root.resolve() in path.resolve().parents:
            raise HarmonicsError(f"{path} would be taken for data. Choose a --map outside {root}.")
        names = [re.sub(r"[^\w.-]+", "-", stem_of(scene.id)) for scene in scenes]
        if len({*map(str.casefold, names)}) < len(names):
            names = [f"{number}-{name}" for number, name in enumerate(names, 1)]

        def checked(file: Path) -> Path:
            dataset.require_apart(file, "--map")
            return output_path(file, MAP_SUFFIXES, overwrite, "--map")

        maps = []
        for scene, name in zip(scenes, names, strict=True):
            file = path if len(scenes) == 1 else path.with_name(f"{path.stem}-{name}{path.suffix}")
            if checked(file).suffix.lower() == ".png":
                maps.append(_Map(scene, file, None))
                continue
            geotiff = _GeoTiff(file, *_locate(scene, extractor.spec.reading))
            if not overwrite and (old := next(filter(Path.exists, geotiff.sidecars), None)):
                raise HarmonicsError(f"{old} exists. Choose another --map, or pass --overwrite.")
            maps.append(_Map(scene, checked(file.with_suffix(".png")), geotiff))
        _warn_of_unknown_places(maps)
        return cls(maps, extractor)

    def thumbnails(self, pixels: Pixels) -> NDArray[Any]:
        """Make thumbnails of tiles while they are embedded, so that no scene is read twice."""
        runtime = self.extractor.runtime
        return as_rgb(runtime.to_unit(pixels, self._side), runtime.preprocessing)

    @contextmanager
    def writing(
        self, found: Features, target: Target, outputs: Matrix, patches: Floats | None = None
    ) -> Iterator[None]:
        """Write every file beside its place. They all take their places if the block succeeds.

        With the logits of each tile's `patches`, the maps are as fine as those.
        """
        outdated: list[Path] = []
        with ExitStack() as files:
            for each, drawn in zip(
                self.maps, self._drawn(found, target, outputs, patches), strict=True
            ):
                drawn.write_picture(files.enter_context(atomic_write(each.picture)))
                if geotiff := each.geotiff:
                    from neural_harmonics.display.geotiff import encode_geotiff

                    raster, metadata = encode_geotiff(drawn, geotiff.place, geotiff.orientation)
                    files.enter_context(atomic_write(geotiff.path)).write_bytes(raster)
                    if metadata:
                        files.enter_context(atomic_write(geotiff.sidecars[0])).write_bytes(metadata)
                    outdated += geotiff.sidecars[bool(metadata) :]
            yield
        for sidecar in outdated:
            sidecar.unlink(missing_ok=True)
        for each in self.maps:
            raster_and = f"{each.geotiff.path} and " if each.geotiff else ""
            logger.info(f"Wrote the map to {raster_and}{each.picture}.")

    def _drawn(
        self, found: Features, target: Target, outputs: Matrix, patches: Floats | None
    ) -> Iterator[SceneMap]:
        values, classes = target.decide(outputs), target.names * (target.kind == "classes")
        if target.kind == "tags":  # Each combination is drawn as a class.
            names, values = np.unique(target.spell(values), return_inverse=True)
            classes = names.tolist()
        # Of a file with several frames, the first is drawn.
        rows, images = np.unique(found.index.rows, return_index=True)
        if patches is not None and len(images) < len(patches):  # A copy would be large.
            patches = patches[images]
        small: Any = found.thumbnails if self.sees_tiles_as_they_are else self._read_again(found)
        for scene in (each.scene for each in self.maps):
            own = slice(*np.searchsorted(rows, [scene.first, scene.first + scene.grid.size]))
            numbers, chosen = rows[own] - scene.first, images[own]
            if patches is None:
                cells = by_tile(scene.grid, numbers, values[chosen], len(classes))
            else:
                cells = by_patch(scene.grid, numbers, patches[own])
            yield SceneMap(scene.grid, cells, classes, numbers, small[chosen])

    @property
    def sees_tiles_as_they_are(self) -> bool:
        """Whether the encoder gets all of each tile. If not, its pixels would misdraw the scene."""
        spec, grids = self.extractor.spec, [each.scene.grid for each in self.maps]
        are_square = all(min(grid.height, grid.width) >= grid.tile for grid in grids)
        has_no_margin = spec.transform is None or spec.transform.crop_pct == 1
        return has_no_margin and (are_square or spec.fit == "stretch")

    def _read_again(self, found: Features) -> NDArray[Any]:
        spec = replace(self.extractor.spec, fit="stretch", transform=None)
        tiles = scan_pixels(found.source, spec, ImageIndex(), "Drawing")
        batches = iter(lambda: list(islice(tiles, self.extractor.runtime.batch_size)), [])
        return np.concatenate([self.thumbnails(np.stack(batch)) for batch in batches])

    @cached_property
    def _side(self) -> int:
        grids = [each.scene.grid for each in self.maps]
        affordable = int((_MOST_THUMBNAIL_PIXELS / sum(grid.size for grid in grids)) ** 0.5)
        useful = _LONGEST_SIDE // max(max(grid.shape) for grid in grids)
        return max(1, min(affordable, useful, self.extractor.spec.size))


def _locate(scene: _Scene, reading: ReadOptions) -> tuple["Place", object]:
    """Return the scene's place, and the tag by which its pixels were turned upright."""
    require_rasterio("A .tif map, unlike a .png one,")
    from neural_harmonics.data.formats.gdal import NOWHERE, locate

    (stored,), orientation = scene.source.scenes.fetch([scene.number]), None
    try:
        with opened(stored, reading, Wanted(in_windows=True)) as images:
            orientation = images.orientation()
            return locate(*images.raster) if images.raster else NOWHERE, orientation
    except UnreadableError as error:
        logger.warning(f"Cannot read the coordinates of {scene.id}: {error}.")
        return NOWHERE, orientation


def _warn_of_unknown_places(maps: list[_Map]) -> None:
    places = {each.scene.id: each.geotiff.place for each in maps if each.geotiff}
    if lost := [name for name, place in places.items() if not place.is_located]:
        logger.warning(f"These scenes have no coordinates for their maps: {abbreviate(lost)}.")
    if vague := [name for name, place in places.items() if place.is_located and not place.has_crs]:
        logger.warning(
            f"These scenes have coordinates but name no coordinate system: {abbreviate(vague)}. "
            "Assign one to their maps in your GIS."
        )
