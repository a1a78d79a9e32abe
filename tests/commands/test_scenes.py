"""From a large scene to a map of it, by the commands."""

import csv
import re

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("quick_scores", "no_report")

PLACE = [(33550, "d", 3, (10.0, 10.0, 0.0)), (33922, "d", 6, (0, 0, 0, 5e5, 4e6, 0))]
KEYS = [
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
    (34737, "s", 0, "UTM 33N|"),
]
NAMES = ["<field>", "лес"]


@pytest.fixture
def land(tmp_path, rng):
    """A scene of 100 × 128, and the class of each pixel. Its first tile is empty, and has 0."""
    truth = np.kron(rng.integers(1, 3, (7, 8)), np.ones((16, 16), int))[:100]
    truth[96:], truth[:16, :16] = truth[95], 0
    scene = rng.integers(0, 100, (100, 128, 3)) + 150 * np.eye(3, dtype=int)[truth]
    scene[:16, :16] = 0
    tifffile.imwrite(
        tmp_path / "land.tif", scene.astype(np.uint8), tile=(32, 32), extratags=PLACE + KEYS
    )
    return tmp_path / "land.tif", truth


def test_a_run_remembers_its_tiles_and_maps_the_scene(land, tmp_path, capsys, narrow_network):
    (scene, truth), run, sheet = land, tmp_path / "run", tmp_path / "labels.csv"
    nh.train(scene, run, tile=16, steps=2)
    chosen = nh.suggest(run, scene, sheet, count=12)
    corners = [tuple(map(int, tile.partition("@")[2].split(","))) for tile in chosen]
    with sheet.open("w", newline="", encoding="utf-8") as file:
        rows = zip(chosen, (NAMES[truth[corner] - 1] for corner in corners), strict=True)
        csv.writer(file).writerows([("path", "label"), *rows])
    assert not {*chosen} & {*nh.suggest(run, scene, tmp_path / "more.csv", count=40, labels=sheet)}
    assert main(["probe", str(run), str(scene), "--labels", str(sheet)]) == 0
    # Which tiles were suggested decides whether there are enough blocks.
    assert re.search("beside their neighbours|held out in blocks", capsys.readouterr().out)

    assert len(nh.predict(run, scene, map=tmp_path / "map.tif")["ids"]) == 55
    with rasterio.open(tmp_path / "map.tif") as drawn:
        np.testing.assert_array_equal(drawn.read(1), truth)
        assert (drawn.crs, drawn.bounds) == ("EPSG:32633", (5e5, 4e6 - 1000, 5e5 + 1280, 4e6))
        assert [drawn.tags()["CLASS_1"], drawn.tags()["CLASS_2"]] == NAMES
    with Image.open(tmp_path / "map.png") as picture:
        assert picture.width > 1000
    assert nh.predict(run, scene, tile=0)["ids"] == ["land.tif"]
    assert len(nh.train(scene, run, resume=True).embed([scene])) == 1


def test_a_classifier_remembers_tiles_that_its_encoder_lacks(land, run, tmp_path):
    (scene, truth), table = land, tmp_path / "t.tsv"
    rows = (f"land.tif@{y},{x}\t{truth[y, x]}" for y in (16, 32, 48) for x in range(0, 128, 16))
    table.write_text("\n".join(["path\tlabel", *rows]))
    nh.probe(run, scene, labels=table, tile=16, target="number")
    (folder := tmp_path / "scenes").mkdir()
    for name in ("a.tif", "b.tif"):
        (folder / name).write_bytes(scene.read_bytes())
    nh.predict(run, folder, map=tmp_path / "m.tif")
    values = tifffile.imread(tmp_path / "m-b.tif")
    np.testing.assert_allclose(values, np.where(truth, truth, np.nan), atol=0.4)
    for out, cause in [(scene, "replace"), (folder / "m.png", "taken for data")]:
        with pytest.raises(nh.HarmonicsError, match=cause):
            nh.predict(run, scene if out == scene else folder, map=out, overwrite=True)
    with pytest.raises(nh.HarmonicsError, match="Pass --tile"):
        nh.predict(run, scene, map=tmp_path / "n.png", tile=0)
