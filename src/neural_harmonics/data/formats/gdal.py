"""Asking GDAL about a file, through rasterio: where it lies, what is missing, and its values.

A file can tell GDAL to open other paths and addresses, as a VRT does. So each file is opened by one
stated driver, and GDAL sees the file's neighbours only while no pixel is asked for. A file is
closed after each block of about a megapixel, so GDAL's cache holds no more than that.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from neural_harmonics.data.formats.common import Pixels, UnreadableError, Window
from neural_harmonics.data.formats.image_file import AUXILIARY, ImageFile
from neural_harmonics.data.formats.windows import Blocks

_BLOCK = 1024
# These can be decoded only from their start.
_SEQUENTIAL = ("PNG", "JPEG")
_ERDAS = b"EHFA_HEADER_TAG"
_FILTERING_WARNINGS = threading.Lock()


@dataclass(frozen=True)
class Place:
    """Where a scene's stored pixels lie on the ground.

    Attributes:
        profile: The keywords of `rasterio.open` that give another raster the same place.
        tags: The metadata that does so, by its domain.
        is_located: Whether anything ties the pixels to coordinates.
        has_crs: Whether it is known what those coordinates mean.
    """

    profile: dict[str, object]
    tags: dict[str, dict[str, str]]
    is_located: bool
    has_crs: bool


NOWHERE = Place({}, {}, is_located=False, has_crs=False)


def locate(file: ImageFile, driver: str) -> Place:
    with described(file, driver) as scene:
        (points, points_crs), profile = scene.gcps, {"crs": scene.crs}
        if not scene.transform.is_identity:
            profile["transform"] = scene.transform
        elif points:
            profile = {"gcps": points, "crs": points_crs or rasterio.CRS()}
        models = {name: tags for name in ("RPC", "GEOLOCATION") if (tags := scene.tags(ns=name))}
        sampling = {key: value for key, value in scene.tags().items() if key == "AREA_OR_POINT"}
    is_located = len(profile) > 1 or bool(models)
    return Place(profile, {"": sampling, **models}, is_located, bool(profile["crs"] or models))


def no_data_values(file: ImageFile, driver: str, with_sidecars: bool) -> list[float | None]:
    """Return the value that marks no data in each band, or nothing if no band has one."""
    with (described if with_sidecars else alone)(file, driver) as scene:
        for_all = scene.tags().get("NODATA_VALUES", "").split()
        values = [*map(float, for_all)] if len(for_all) == scene.count else [*scene.nodatavals]
    return [] if {*values} == {None} else values


class Raster:
    """Reads windows (H, W, C) of a file's values, or of its own mask. Threads may share it."""

    def __init__(self, file: ImageFile, driver: str, of_mask: bool = False) -> None:
        self._file, self._driver, self._of_mask = file, driver, of_mask
        with alone(file, driver) as scene:
            if scene.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):  # A read might open that file.
                raise UnreadableError("it refers to another file for overviews; save it without")
            (self.height, self.width), (rows, columns) = scene.shape, scene.block_shapes[0]
            self.bands: int = 1 if of_mask else scene.count
            self.dtype = np.dtype("uint8" if of_mask else scene.dtypes[0])
        columns *= max(1, _BLOCK // columns)
        rows *= max(1, _BLOCK**2 // (rows * columns))
        self._block = (self.height, self.width) if driver in _SEQUENTIAL else (rows, columns)
        self._blocks = Blocks(self._read_block, self._block, self.width)

    def __call__(self, window: Window) -> Pixels:
        result = np.empty((window.height, window.width, self.bands), self.dtype)
        self._blocks.fill(result, window)
        return result

    def _read_block(self, _: int, top: int, left: int) -> Pixels:
        rows = top, min(top + self._block[0], self.height)
        columns = left, min(left + self._block[1], self.width)
        with alone(self._file, self._driver) as scene:
            if self._of_mask:
                return scene.read_masks(1, window=(rows, columns))[..., None]
            return np.moveaxis(scene.read(window=(rows, columns)), 0, 2)


@contextmanager
def described(file: ImageFile, driver: str) -> Iterator[DatasetReader]:
    """Open a file with its sidecars, for its metadata alone."""
    for sidecar in filter(None, map(file.sidecar, AUXILIARY)):
        with sidecar.open() as content:
            start = content.read(len(_ERDAS) + 1).upper()
        # GDAL offers whatever starts so to every driver. The zero keeps it from those for text.
        if start.startswith(_ERDAS) and start != _ERDAS + b"\0":
            raise UnreadableError("the .aux file beside it is damaged; remove that file")
    seen = {"GDAL_DISABLE_READDIR_ON_OPEN": "FALSE", "GDAL_PAM_ENABLED": "YES"}
    with _opened(file, driver, seen) as scene:
        yield scene


@contextmanager
def alone(file: ImageFile, driver: str) -> Iterator[DatasetReader]:
    """Open a file for its pixels. GDAL would open a mask or overview beside it with any driver."""
    hidden = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR", "GDAL_PAM_ENABLED": "NO"}
    # Looking up the coordinate system would take most of the time.
    with _opened(file, driver, {**hidden, "GDAL_GEOREF_SOURCES": "PAM"}) as scene:
        yield scene


@contextmanager
def without_coordinates_allowed() -> Iterator[None]:
    """Silence rasterio's warning. We say what lacks coordinates where it matters."""
    with (
        _FILTERING_WARNINGS,
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
    ):
        yield


@contextmanager
def _opened(file: ImageFile, driver: str, settings: dict[str, Any]) -> Iterator[DatasetReader]:
    # Any other session would look for a cloud's credentials.
    with rasterio.Env(session=DummySession(), **settings):
        try:
            with without_coordinates_allowed():
                scene = DatasetReader(str(file.path), driver=driver)
            with scene:
                yield scene
        except RasterioIOError as error:
            raise UnreadableError("it is damaged, or GDAL cannot read it") from error
