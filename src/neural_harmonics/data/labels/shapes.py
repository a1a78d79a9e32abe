"""Labelled points and polygons, from GeoJSON or GeoPackage.

GDAL would read both, but it follows a file's links to other files and addresses.
"""

import json
import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from neural_harmonics.data.labels.columns import LABEL_NAMES
from neural_harmonics.data.labels.marks import Marks
from neural_harmonics.data.labels.records import SHAPE_SUFFIXES
from neural_harmonics.data.labels.table import require_one_spelling
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import label_text
from neural_harmonics.errors import HarmonicsError, abbreviate, counted, unknown, unless_damaged
from neural_harmonics.logs import logger
from neural_harmonics.tables.reading import decoded, plain_name, require_table

# The size of a GeoPackage geometry's envelope, by the code in its flags.
_ENVELOPE_BYTES = 0, 32, 48, 48, 64
_SCENE, _KEYS = "path", ("id", "fid", "objectid", "objecttype")
_DEGREES = 4326


class Shape(NamedTuple):
    """`crs` is None if the file does not state one, and `name` is for messages."""

    geometry: Any
    crs: CRS | None
    label: str
    scene: str | None
    name: str


class _Feature(NamedTuple):
    geometry: Any
    crs: CRS | None
    properties: Mapping[str, Any]
    name: str


def read_shapes(path: Path, options: DataOptions) -> list[Shape]:
    """Each part of a labelled feature is a shape of its own."""
    if path.suffix.lower() not in SHAPE_SUFFIXES:
        raise HarmonicsError(f"{path} is a table. Give --labels either tables or shapes.")
    require_table(path, SHAPE_SUFFIXES)
    is_json = path.suffix.lower() == ".geojson"
    with unless_damaged(path, "is not GeoJSON" if is_json else "is no GeoPackage of shapes"):
        features = _of_geojson(path) if is_json else _of_geopackage(path, options.sheet)
    if not features:
        raise HarmonicsError(f"{path} holds no points or polygons. Save your edits to it.")
    column = _label_column(path, features, options.label_column)
    texts = [_text(each.properties.get(column)) for each in features]
    labels = Marks(options.no_label).join(lambda: texts, is_by_hand=True)()
    require_one_spelling(path, {*filter(None, labels)})
    shapes = [
        Shape(part, each.crs, label, _text(each.properties.get(_SCENE)), f"{each.name} of {path}")
        for each, label in zip(features, labels, strict=True)
        for part in shapely.get_parts(shapely.get_parts(each.geometry))
        if label and not part.is_empty
    ]
    for shape in shapes:
        if shapely.get_dimensions(shape.geometry) == 1:
            raise HarmonicsError(f"{shape.name} is a line. Buffer it, to make it a polygon.")
        if not np.isfinite(shapely.get_coordinates(shape.geometry)).all():
            raise HarmonicsError(f"{shape.name} has a coordinate that is no number. Remove it.")
    if not shapes:
        raise HarmonicsError(f'No shape of {path} has a label in "{column}". Fill it in.')
    unused = sum(
        not label or each.geometry is None for each, label in zip(features, labels, strict=True)
    )
    logger.info(f'Reading {path}: {counted(len(shapes), "shape")}, with labels from "{column}".')
    if unused:
        logger.warning(f"{path} has {counted(unused, 'feature')} with no label or no shape.")
    return shapes


def assumed_crs(shape: Shape) -> CRS | None:
    """GeoJSON is in degrees unless it says otherwise. None means the scene's own coordinates."""
    fits = (np.abs(shape.geometry.bounds) <= [180, 90, 180, 90]).all()
    return shape.crs or (CRS.from_epsg(_DEGREES) if fits else None)


def _of_geojson(path: Path) -> list[_Feature]:
    content, crs = json.loads(decoded(path.read_bytes(), path)[0]), None
    if isinstance(content, dict):
        if stated := content.get("crs"):
            name = str(stated["properties"].get("name"))
            if not (code := re.fullmatch(r".*(?:EPSG\D.*?(\d+)|CRS:?84)", name)):
                raise HarmonicsError(f"{path} names no EPSG code. Save it as a GeoPackage.")
            crs = CRS.from_epsg(int(code[1] or _DEGREES))
        content = content.get("features", [content])
    return [
        _Feature(
            shapely.geometry.shape(each["geometry"]) if each["geometry"] else None,
            crs,
            dict(each.get("properties") or {}),
            f"Feature {number}",
        )
        for number, each in enumerate(content, 1)
    ]


def _of_geopackage(path: Path, wanted: str | None) -> list[_Feature]:
    features = []
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as file:
        file.row_factory = sqlite3.Row
        layers = file.execute(
            "SELECT table_name, column_name, srs_id, definition FROM gpkg_geometry_columns "
            "JOIN gpkg_spatial_ref_sys USING (srs_id) "
            "JOIN sqlite_master ON name = table_name AND type = 'table'"
        ).fetchall()
        if wanted and wanted not in (names := [layer[0] for layer in layers]):
            raise unknown("layer", wanted, names)
        for layer, column, code, definition in layers:
            # Codes 0 and −1, and GDAL's 99999, stand for no system.
            crs = CRS.from_wkt(definition) if code > 0 and code != 99999 else None
            quoted = layer.replace('"', '""')
            rows = file.execute(f'SELECT * FROM "{quoted}"') if wanted in (None, layer) else ()
            for number, row in enumerate(map(dict, rows), 1):
                blob = row.pop(column)
                geometry = blob and shapely.from_wkb(blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :])
                features.append(_Feature(geometry, crs, row, f"Feature {number} in {layer}"))
    return features


def _label_column(path: Path, features: list[_Feature], stated: str | None) -> str:
    names = [*dict.fromkeys(name for each in features for name in each.properties)]
    if stated:
        if stated not in names:
            raise unknown("property", stated, names)
        return stated
    plain = {plain_name(name): name for name in names}
    usual = [plain[name] for name in (*LABEL_NAMES, "classification") if name in plain]
    others = [plain[name] for name in plain if name not in (*_KEYS, _SCENE)]
    if not usual and len(others) != 1:
        raise HarmonicsError(
            f"Cannot tell which property of {path} holds the classes: it has "
            f"{abbreviate(names) or 'none'}. Name it with --label-column."
        )
    return (usual or others)[0]


def _text(value: object) -> str | None:
    """QuPath gives a class as an object, with its name and its colour."""
    text = label_text(value.get("name") if isinstance(value, dict) else value)
    return (text or "").strip() or None
