"""From points and polygons to the patches of tiles that they label."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import shapely
from rasterio import Affine
from rasterio.crs import CRS
from rasterio.warp import transform as reprojected

from neural_harmonics.array_types import Matrix
from neural_harmonics.data.formats.common import ReadOptions, UnreadableError, Wanted
from neural_harmonics.data.formats.gdal import NOWHERE, locate
from neural_harmonics.data.formats.opening import opened
from neural_harmonics.data.labels.shapes import Shape, assumed_crs
from neural_harmonics.data.sources.tiles import Grid, TileSource
from neural_harmonics.errors import HarmonicsError, abbreviate

# More patches of one polygon add little, since they are much alike.
_MOST_OF_A_POLYGON, _PLACES_TRIED = 32, 512


class Site(NamedTuple):
    """A labelled patch: its tile's row, its number in that tile, and the id of its centre."""

    row: int
    patch: int
    label: str
    id: str


@dataclass(frozen=True)
class _Scene:
    """`to_pixels` is None if it has no coordinates."""

    id: str
    grid: Grid
    first: int
    crs: CRS | None
    to_pixels: Affine | None

    @classmethod
    def of(cls, tiles: TileSource, number: int, grid: Grid, reading: ReadOptions) -> Self:
        (stored,), name = tiles.scenes.fetch([number]), tiles.scenes.ids[number]
        try:
            with opened(stored, reading, Wanted(in_windows=True)) as images:
                place = locate(*images.raster) if images.raster else NOWHERE
                is_turned = images.orientation() not in (None, 1)
        except UnreadableError as error:
            raise HarmonicsError(f"Cannot read the coordinates of {name}: {error}.") from error
        forward: Any = place.profile.get("transform")
        if place.is_located and (is_turned or forward is None):
            raise HarmonicsError(
                f"Shapes cannot be placed on {name}, which has control points or is stored turned. "
                "Save it with gdalwarp first."
            )
        return cls(name, grid, tiles.starts[number], place.profile.get("crs"), forward and ~forward)

    def pixels_of(self, shape: Shape) -> Any:
        """The part of the shape that is in the scene, with x to the right and y down."""

        def moved(points: Matrix) -> Matrix:
            if self.to_pixels is None:  # QGIS counts the rows of a plain picture down from zero.
                return points * [1, -1 if (points[:, 1] <= 0).all() else 1]
            if self.crs and (crs := assumed_crs(shape)) and crs != self.crs:
                points = np.transpose(reprojected(crs, self.crs, *points.T))
            return (
                np.column_stack([points, np.ones(len(points))])
                @ np.reshape(self.to_pixels, (3, 3))[:2].T
            )

        if shape.scene and not f"/{self.id}".endswith("/" + shape.scene.replace("\\", "/")):
            return shapely.Point()
        if self.to_pixels is None and shape.crs:
            return shapely.Point()
        try:
            whole = shapely.make_valid(shapely.transform(shape.geometry, moved))
            return whole & shapely.box(0, 0, self.grid.width, self.grid.height)
        except Exception:  # PROJ has errors of its own for a place that the scene's system lacks.
            return shapely.Point()

    def site(self, x: float, y: float, side: int, label: str) -> tuple[Site, float, float]:
        """The patch that holds this place, and its centre."""
        grid = self.grid
        y, x = min(y, grid.height - 0.5), min(x, grid.width - 0.5)
        number = int(y // grid.tile) * grid.shape[1] + int(x // grid.tile)
        top, left, height, width = grid.window(number)
        down, across = int((y - top) * side / height), int((x - left) * side / width)
        y, x = top + (down + 0.5) * height / side, left + (across + 0.5) * width / side
        name = f"{self.id}@{int(y)},{int(x)}"
        return Site(self.first + number, down * side + across, label, name), x, y


def sites_of(
    shapes: Sequence[Shape],
    tiles: TileSource,
    reading: ReadOptions,
    side: int,
    most: int,
    seed: int,
) -> list[Site]:
    """A point labels one patch. The polygons share about `most`, unless they are more than that."""
    scenes = [_Scene.of(tiles, i, grid, reading) for i, grid in enumerate(tiles.grids) if grid]
    plain = [scene.id for scene in scenes if scene.to_pixels is None]
    if len(scenes) > 1 and plain and (lost := next((s for s in shapes if not s.scene), None)):
        raise HarmonicsError(
            f"{lost.name} could be on any scene, since {abbreviate(plain, 2)} has no coordinates. "
            "Name each shape's scene, in a property called path."
        )
    placed = [[scene.pixels_of(shape) for shape in shapes] for scene in scenes]
    if len(outside := np.flatnonzero(shapely.is_empty(placed).all(0))):
        hint = "In GeoJSON, the longitude comes first." * (len(outside) == len(shapes))
        hint = f"{plain[0]} has no coordinates, so shapes must be in its pixels." if plain else hint
        x, y, *_ = (first := shapes[outside[0]]).geometry.bounds
        raise HarmonicsError(
            f"{first.name} lies outside {tiles.name}: it is {first.label}, at "
            f"{x:.8g}, {y:.8g}. Of the {len(shapes):,} "
            f"shapes, that is true of {len(outside):,}.\n"
            + f"Remove those, or check their coordinate system. {hint}".strip()
        )
    labels, rng = np.array([shape.label for shape in shapes]), np.random.default_rng(seed)
    polygons = int(np.count_nonzero(shapely.area(placed)))
    each = int(np.clip((most - len(shapes)) // max(polygons, 1) + 1, 1, _MOST_OF_A_POLYGON))
    found = (
        site
        for scene, geometries in zip(scenes, placed, strict=True)
        for geometry, label in _without_islands(np.array(geometries), labels)
        for site in _sites_in(geometry, label, scene, side, each, rng)
    )
    return sorted({*found})


def _without_islands(geometries: Any, labels: Any) -> Iterator[tuple[Any, str]]:
    """Where polygons of two classes overlap, as a lake does a forest, the smaller one holds."""
    tree, areas = shapely.STRtree(geometries), shapely.area(geometries)
    for number in np.flatnonzero(~shapely.is_empty(geometries)):
        geometry, near = geometries[number], tree.query(geometries[number])
        inside = near[(areas[near] < areas[number]) & (labels[near] != labels[number])]
        if not (geometry := geometry - shapely.union_all(geometries[inside])).is_empty:
            yield geometry, str(labels[number])


def _sites_in(
    geometry: Any, label: str, scene: _Scene, side: int, count: int, rng: np.random.Generator
) -> list[Site]:
    """Random patches whose centres it holds or, if there are none, the one at its middle."""
    sites: dict[Site, None] = {}
    shapely.prepare(geometry)
    places = rng.uniform(geometry.bounds[:2], geometry.bounds[2:], (_PLACES_TRIED, 2))
    for x, y in places[shapely.contains_xy(geometry, places)] if geometry.area else ():
        site, *centre = scene.site(x, y, side, label)
        if shapely.contains_xy(geometry, *centre):
            sites[site] = None
        if len(sites) == count:
            break
    middle = geometry.representative_point()
    return [*sites] or [scene.site(middle.x, middle.y, side, label)[0]]
