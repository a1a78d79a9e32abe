"""Labels that are points and polygons on a scene."""

import json

import numpy as np
import pandas
import pyogrio.raw
import pytest
import rasterio
import shapely
from rasterio.warp import transform
from rasters import UTM, paint, write_raster

import neural_harmonics as nh

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores", "no_report")

NAMES = np.array(["field", "forest", "lake"])
# No tile of 64 px is mostly lake, so labels for whole tiles could not teach that class.
TRUTH = np.zeros((256, 320), int)
TRUTH[:, 168:], TRUTH[48:80] = 1, 2


@pytest.fixture
def scene(tmp_path):
    return write_raster(tmp_path / "scene.tif", paint(TRUTH), **UTM)


@pytest.fixture
def fit(scene, resnet_folder):
    def run(labels, out=None, data=scene, **options):
        return nh.fit(data, out, labels=labels, **{"encoder": resnet_folder, "tile": 64, **options})

    return run


def on_the_ground(geometry):
    return shapely.transform(geometry, lambda xy: xy * [10, -10] + [5e5, 4e6])


def in_degrees(geometry):
    def moved(xy):
        return np.transpose(transform(UTM["crs"], "EPSG:4326", *xy.T))

    return shapely.transform(on_the_ground(geometry), moved)


def points():
    """At the centres of patches, which are 8 px wide."""
    rng = np.random.default_rng(0)
    cells = [rng.permutation(np.argwhere(TRUTH[::8, ::8] == kind))[:12] for kind in range(3)]
    rows, columns = (8 * np.concatenate(cells) + 4).T
    return shapely.points(columns, rows), NAMES[TRUTH[rows, columns]]


def geojson(path, geometries, labels, properties=lambda label: {"class": label}, **more):
    features = [
        {"type": "Feature", "geometry": each.__geo_interface__, "properties": properties(label)}
        for each, label in zip(geometries, labels, strict=True)
    ]
    text = json.dumps({"type": "FeatureCollection", "features": features, **more})
    path.write_text(text, encoding="utf-8-sig")
    return path


def geopackage(path, geometries, labels, crs):
    fields = [np.array(labels, object)]
    pyogrio.raw.write(
        path, shapely.to_wkb(geometries), fields, ["cover"], geometry_type="Unknown", crs=crs
    )
    return path


def test_every_way_to_save_points_labels_the_same_patches(fit, tmp_path, save_image):
    places, labels = points()
    stated = {"crs": {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}}
    picture = save_image(tmp_path / "scene.png", paint(TRUTH))
    of_qupath = geojson(
        tmp_path / "e.geojson", places, labels, lambda x: {"classification": {"name": x}}
    )
    ways = [
        {"labels": geojson(tmp_path / "a.geojson", in_degrees(places), labels)},
        {"labels": geojson(tmp_path / "b.GeoJSON", on_the_ground(places), labels, **stated)},
        {"labels": geojson(tmp_path / "g.geojson", on_the_ground(places), labels)},
        {"labels": geopackage(tmp_path / "c.gpkg", on_the_ground(places), labels, UTM["crs"])},
        {"labels": geopackage(tmp_path / "d #1.gpkg", in_degrees(places), labels, "EPSG:4326")},
        {"labels": of_qupath, "data": picture},
    ]
    expected = {(f"{p.y:.0f},{p.x:.0f}", label) for p, label in zip(places, labels, strict=True)}
    for way in ways:
        score = fit(**way, predictions=tmp_path / "p.csv", overwrite=True).evaluation_
        table = pandas.read_csv(tmp_path / "p.csv")
        assert {*zip(table["id"].str.split("@").str[1], table["truth"], strict=True)} == expected
        assert score.accuracy.value > 0.85


@pytest.mark.parametrize("encoder", ["resnet_folder", "vit_folder"])
@pytest.mark.usefixtures("long_jobs", "with_graphs")
def test_polygons_make_a_map_that_is_finer_than_the_tiles(fit, scene, tmp_path, request, encoder):
    """The lake is drawn over the other two, as people do."""
    boxes = shapely.box([-50, 168, 0], [0, 0, 48], [168, 320, 320], [256, 256, 80])
    labels = geopackage(tmp_path / "l.gpkg", on_the_ground(boxes), NAMES, UTM["crs"])
    options = {"encoder": request.getfixturevalue(encoder), "predictions": tmp_path / "p.csv"}
    options |= {"tile": 32} if encoder == "vit_folder" else {}
    score = fit(labels, tmp_path / "run", **options).evaluation_
    assert (score.labels, score.accuracy.value > 0.9) == (96, True)
    scored = pandas.read_csv(tmp_path / "p.csv")
    rows, columns = scored["id"].str.extract(r"@(\d+),(\d+)").astype(int).to_numpy().T
    assert scored["truth"].tolist() == NAMES[TRUTH[rows, columns]].tolist()
    if encoder == "resnet_folder":
        nh.predict(tmp_path / "run", scene, map=tmp_path / "map.tif")
        with rasterio.open(tmp_path / "map.tif") as drawn:
            assert np.mean(drawn.read(1) - 1 == TRUTH) > 0.95


def test_patches_are_held_out_in_blocks(fit, tmp_path):
    places, labels = points()
    score = fit(geojson(tmp_path / "l.geojson", in_degrees(places), labels), tile=32).evaluation_
    assert score.block_size >= 64
    assert score.groups < score.labels
    assert "of labelled patches" in str(score)


def test_bad_shapes_are_refused_and_nothing_is_written(
    fit, scene, resnet_folder, tmp_path, computed
):
    (places, labels), file = points(), tmp_path / "l.geojson"
    good, linked = [*in_degrees(places)], {"type": "link", "properties": {"href": "crs.wkt"}}
    for geometries, more, options, words in [
        ([*good[:-1], in_degrees(shapely.Point(400, 9))], {}, {}, "Feature 36 of .* lies outside"),
        (shapely.transform(good, np.fliplr), {}, {}, "(?s)true of 36.*longitude comes first"),
        ([shapely.LineString([(15, 36), (15, 37)]), *good[1:]], {}, {}, "Feature 1 .* is a line"),
        (good, {"crs": linked}, {}, "names no EPSG code"),
        (good, {"properties": lambda x: {"a": x, "b": 1}}, {}, "Name it with --label-column"),
        (good, {"properties": lambda _: {"class": "lake"}}, {}, "two classes or more"),
        (good, {}, {"tile": 0}, "Pass --tile N"),
        (good, {}, {"test": scene}, "Leave out --test"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=words):
            fit(geojson(file, geometries, labels, **more), tmp_path / "run", **options)
    for name in ("l.geojson", "l.gpkg"):
        (tmp_path / name).write_text("[1, 2]")
        with pytest.raises(nh.HarmonicsError, match="is damaged"):
            fit(tmp_path / name, tmp_path / "run")
    with pytest.raises(nh.HarmonicsError, match="Only fit takes"):
        nh.audit(resnet_folder, scene, labels=file, tile=64)
    assert not computed()
    assert not (tmp_path / "run").exists()


def test_shapes_on_plain_pictures_must_name_their_scene(fit, tmp_path, save_image):
    save_image(tmp_path / "two/a.png", paint(TRUTH)[::-1])
    save_image(tmp_path / "two/b.png", paint(TRUTH))
    (places, labels), file = points(), tmp_path / "l.geojson"
    with pytest.raises(nh.HarmonicsError, match="could be on any scene"):
        fit(geojson(file, places, labels), data=tmp_path / "two")
    geojson(file, places, labels, lambda label: {"class": label, "path": "b.png"})
    score = fit(file, data=tmp_path / "two").evaluation_
    assert (score.labels, score.accuracy.value > 0.85) == (36, True)


def test_more_points_go_into_the_same_run_and_the_old_one_is_kept(fit, scene, tmp_path):
    (places, labels), file, run = points(), tmp_path / "l.geojson", tmp_path / "run"
    fit(geojson(file, in_degrees(places[::2]), labels[::2]), run)
    before = nh.predict(run, scene)["probabilities"]
    assert fit(geojson(file, in_degrees(places), labels), run, encoder=run).evaluation_.labels == 36
    np.testing.assert_allclose(nh.predict(run / "replaced/1", scene)["probabilities"], before)
