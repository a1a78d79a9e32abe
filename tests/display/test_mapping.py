"""GDAL must read each map in its scene's place, with the names of its classes."""

import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import ExifTags, Image
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from rasters import UTM, paint, write_raster

import neural_harmonics as nh
from neural_harmonics.data.resizing import EvalTransform
from neural_harmonics.data.sources.tiles import Grid
from neural_harmonics.display.cells import by_tile
from neural_harmonics.display.scene_map import SceneMap

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

NAMES = ["\"лес\" <b>='é'", "trees & shrubs &amp; $x_$"]
# The last row and column of tiles move back, and each lies within one class.
TRUTH = np.kron([[1, 2, 2], [2, 1, 1], [2, 1, 1]], np.ones((16, 16), int))[:40, :44]
POINTS = [GroundControlPoint(y, x, 15 + x / 1e3, 50 - y / 1e3, 7) for y in (0, 40) for x in (0, 44)]
ONE, ROW, COLUMN = np.eye(20)[:3].tolist()
CAMERA = RPC(0, 100, 50, 0.1, ONE, ROW, 20, 20, 15, 0.1, ONE, COLUMN, 22, 22, -1, -1)
# GeoTIFF's own tags cannot describe a rotated pole.
ROTATED_POLE = "+proj=ob_tran +o_proj=longlat +o_lat_p=39 +o_lon_p=0 +lon_0=18 +datum=WGS84"
MARGIN = EvalTransform(0.75, "bilinear", "round")

PLACES = {
    "big-endian.tif": {**UTM, "endianness": "big"},
    "bigtiff.tif": {**UTM, "endianness": "big", "bigtiff": "yes"},
    "rotated.tif": {**UTM, "transform": rasterio.Affine(8, 6, 5e5, 6, -8, 4e6)},
    "point.tif": {**UTM, "tags": {"AREA_OR_POINT": "Point"}},
    "custom.tif": {**UTM, "crs": "+proj=laea +lat_0=12.5 +lon_0=3 +R=3396190"},
    "pole.tif": {**UTM, "crs": ROTATED_POLE},
    "points.tif": {"gcps": POINTS, "crs": "EPSG:4326"},
    "points alone.tif": {"gcps": POINTS, "crs": rasterio.CRS()},
    "camera.tif": {"rpcs": CAMERA},
    "camera beside.tif": {"rpcs": CAMERA, "profile": "baseline"},
    "metadata.tif": {**UTM, "profile": "baseline"},
    "metadata.png": {**UTM, "driver": "PNG"},
    "points.jpg": {"gcps": POINTS, "crs": "EPSG:4326", "driver": "JPEG"},
    "boxes.jp2": {**UTM, "driver": "JP2OpenJPEG", "quality": 100},
}


@pytest.fixture(scope="module")
def classifier(trained):
    kinds = np.arange(12) % 2
    images = paint(np.broadcast_to(kinds[:, None, None] + 1, (12, 16, 16)))
    return nh.Classifier(nh.load(trained)).fit(images, [NAMES[kind] for kind in kinds])


@pytest.fixture
def make_map(classifier, tmp_path, monkeypatch):
    """Drawing the picture would take most of the time."""
    monkeypatch.setattr(SceneMap, "write_picture", lambda _, path: path.write_bytes(b"picture"))
    (tmp_path / "data").mkdir()

    def make(data=tmp_path / "data", **options):
        nh.predict(classifier, data, map=tmp_path / "map.tif", tile=16, **options)
        return read_back(tmp_path / "map.tif")

    return make


def read_back(path):
    with rasterio.open(path) as raster:
        points, points_crs = raster.gcps
        points = [(point.row, point.col, point.x, point.y, point.z) for point in points]
        place = raster.transform, points_crs if points else raster.crs, points, raster.rpcs
        return SimpleNamespace(place=place, values=raster.read(1), tags=raster.tags())


@pytest.mark.parametrize("name", PLACES)
def test_a_map_lies_where_its_scene_does(make_map, tmp_path, capsys, name):
    scene = write_raster(tmp_path / "data" / name, paint(TRUTH), **PLACES[name])
    drawn = make_map()
    assert drawn.place == read_back(scene).place
    assert drawn.place != (rasterio.Affine.identity(), None, [], None)
    np.testing.assert_array_equal(drawn.values, TRUTH)
    assert [drawn.tags["CLASS_1"], drawn.tags["CLASS_2"]] == NAMES
    assert "no coordinates" not in capsys.readouterr().err


@pytest.mark.parametrize("packing", [None, "zip"])
@pytest.mark.parametrize(
    ("name", "world"),
    [("s.tif", "s.tfw"), ("s.png", "s.pgw"), ("s.jpeg", "s.jpegw"), ("S.JPG", "S.WLD")],
)
def test_a_world_file_places_the_map(make_map, tmp_path, capsys, name, world, packing):
    Image.fromarray(paint(TRUTH)).save((data := tmp_path / "data") / name)
    (data / world).write_text("0.25\n0\n0\n-0.25\n250000.125\n5886999.875\n")
    drawn = make_map(shutil.make_archive(data, packing, data) if packing else data)
    assert drawn.place[0] == rasterio.Affine(0.25, 0, 250000, 0, -0.25, 5887000)
    assert "name no coordinate system" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "orientation"), [*(("s.tif", n) for n in range(2, 9)), ("s.jpg", 6), ("s.png", 8)]
)
def test_a_turned_scenes_map_matches_its_stored_pixels(make_map, tmp_path, name, orientation):
    truth = np.kron([[1, 2, 2], [1, 1, 2]], np.ones((16, 16), int))
    truth[:16, 32:] = 1
    (exif := Image.Exif())[ExifTags.Base.Orientation] = orientation
    if name == "s.tif":
        tifffile.imwrite(
            tmp_path / "data" / name, paint(truth), extratags=[(274, "H", 1, orientation)]
        )
    else:
        Image.fromarray(paint(truth)).save(tmp_path / "data" / name, exif=exif)
    np.testing.assert_array_equal(make_map().values, truth)


def test_joined_bands_are_placed_by_the_finest(make_map, tmp_path):
    coarse = {**UTM, "transform": rasterio.Affine(20, 0, 5e5, 0, -20, 4e6)}
    write_raster(tmp_path / "data" / "s_B0.tif", paint(TRUTH)[::2, ::2, :1], **coarse)
    for band in (1, 2):
        write_raster(tmp_path / "data" / f"s_B{band}.tif", paint(TRUTH)[..., [band]], **UTM)
    assert make_map(band_pattern=r"_B\d").place[0] == UTM["transform"]


def test_a_scene_with_no_coordinates_gets_a_notice(make_map, tmp_path, capsys):
    Image.fromarray(paint(TRUTH)).save(tmp_path / "data" / "s.png")
    # tifffile has this codec, and GDAL does not.
    tifffile.imwrite(unusual := tmp_path / "s.tif", paint(TRUTH), compression="jpeg2000")
    for data in (tmp_path / "data", paint(TRUTH)[None], unusual):
        np.testing.assert_array_equal(make_map(data, overwrite=True).values, TRUTH)
        assert "no coordinates" in capsys.readouterr().err


def test_a_scene_that_is_too_small_to_map_is_named(make_map, tmp_path, capsys):
    write_raster(tmp_path / "data" / "small.tif", paint(TRUTH[:12, :12]), **UTM)
    with pytest.raises(nh.HarmonicsError, match="None is larger than 16 px"):
        make_map()
    write_raster(tmp_path / "data" / "s.tif", paint(TRUTH), **UTM)
    np.testing.assert_array_equal(make_map().values, TRUTH)
    assert "get no map: small.tif" in capsys.readouterr().err


def test_an_old_maps_sidecars_do_not_outlive_it(make_map, tmp_path):
    write_raster(scene := tmp_path / "data" / "s.tif", paint(TRUTH), **PLACES["pole.tif"])
    (tmp_path / "map.tif.ovr").write_bytes(b"overviews")
    with pytest.raises(nh.HarmonicsError, match=r"map\.tif\.ovr exists"):
        make_map()
    make_map(overwrite=True)
    write_raster(scene, paint(TRUTH), **UTM)
    assert make_map(overwrite=True).place[1] == UTM["crs"]
    assert sorted(path.name for path in tmp_path.glob("map*")) == ["map.png", "map.tif"]


@pytest.mark.parametrize(
    "step", ["pipeline.predicting.write_predictions", "display.geotiff.product"]
)
def test_a_failure_leaves_the_old_files(make_map, tmp_path, monkeypatch, step):
    write_raster(tmp_path / "data" / "s.tif", paint(TRUTH), **UTM)
    for name in (old := ["map.png", "map.tif", "map.tif.aux.xml", "tiles.csv"]):
        (tmp_path / name).write_text("old")
    monkeypatch.setattr(f"neural_harmonics.{step}", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        make_map(out=tmp_path / "tiles.csv", overwrite=True)
    left = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    assert left == dict.fromkeys(old, "old")


@pytest.mark.parametrize("settings", [{}, {"transform": MARGIN}, {"fit": "crop"}, {"fit": "pad"}])
@pytest.mark.parametrize("height", [8, 40])
def test_the_picture_shows_the_seams_and_the_edges(
    classifier, tmp_path, monkeypatch, settings, height
):
    """It does so even for a stored run whose encoder crops each tile."""
    scene, shown = np.full((height, 44, 3), 200, np.uint8), []
    scene[:, [0, 15, 16, 43]] = 0
    encoder = classifier.encoder_for_use()
    monkeypatch.setattr(encoder, "preprocessing", replace(encoder.preprocessing, **settings))
    monkeypatch.setattr(type(classifier), "encoder_for_use", lambda _: encoder)

    def keep_backdrop(drawn, path):
        shown.append(drawn._backdrop())
        path.touch()

    monkeypatch.setattr(SceneMap, "write_picture", keep_backdrop)
    nh.predict(classifier, scene[None], map=tmp_path / "map.png", tile=16)
    np.testing.assert_array_equal(shown[0][[0, -1]], scene[[0, -1]])


def test_the_legend_gives_shares_of_the_area():
    grid, both = Grid(8, 10, 8), np.arange(2)
    drawn = SceneMap(grid, by_tile(grid, both, both, 2), "ab", both, np.zeros((2, 1, 1, 3), "u1"))
    assert drawn._legend()[1] == ["  80.0%", "  20.0%"]


def test_only_a_picture_can_be_made_without_the_extra(classifier, make_map, tmp_path, monkeypatch):
    write_raster(tmp_path / "data" / "s.tif", paint(TRUTH), **UTM)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(nh.HarmonicsError, match=r"scenes extra\. Run: pip install rasterio"):
        make_map()
    assert (
        len(nh.predict(classifier, tmp_path / "data", map=tmp_path / "m.png", tile=16)["ids"]) == 9
    )
