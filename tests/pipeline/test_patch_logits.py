"""Maps at the grain of a patch."""

import subprocess
import sys

import numpy as np
import pytest
import rasterio
import torch
import transformers
from PIL import Image
from rasters import UTM, paint, write_raster

import neural_harmonics as nh
from neural_harmonics.pipeline.patch_logits import classify_patches

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores", "no_report")

CPU = {"device": "cpu"}
RED, BLUE = 0, 2


def plain_tiles(count=16):
    kinds = np.arange(count) % 2 * BLUE
    return paint(np.broadcast_to(kinds[:, None, None], (count, 32, 32))), kinds


@pytest.fixture(scope="module")
def classifier(resnet_folder):
    images, kinds = plain_tiles()
    return nh.Classifier(nh.load(resnet_folder, precision="float32", **CPU)).fit(
        images, np.where(kinds, "blue", "red")
    )


@pytest.fixture
def scene(tmp_path):
    """Its border runs through the middle of the tiles, and its last tiles move back."""
    truth = np.where(np.add(*np.ogrid[:100, :140]) < 120, RED, BLUE)
    (pixels := paint(truth))[:32, :32] = 0
    expected = np.where(truth == BLUE, 1, 2)
    expected[:32, :32] = 0
    return write_raster(tmp_path / "scene.tif", pixels, **UTM), expected


def test_a_patchs_logits_are_the_layer_on_its_token(vit_folder):
    images, kinds = plain_tiles()
    predictor = nh.Classifier(nh.load(vit_folder, **CPU)).fit(images, kinds).predictor()
    source = nh.Dataset(images).open().contents.whole()
    _, found = classify_patches(predictor, predictor.encoder_for_use(), source, None)
    process = transformers.AutoImageProcessor.from_pretrained(vit_folder)
    with torch.no_grad():
        network = transformers.AutoModel.from_pretrained(vit_folder)
        tokens = network(**process([*images], return_tensors="pt")).last_hidden_state.numpy()
    shifted = tokens[:, 1:] - tokens[:, 1:].mean(1, keepdims=True) + tokens[:, :1]
    expected = shifted @ predictor.head.layer[:-1] + predictor.head.layer[-1]
    np.testing.assert_allclose(found.reshape(expected.shape), expected, atol=0.01)


@pytest.mark.parametrize("adapt", [False, True])
def test_a_fine_map_changes_no_answer(vit_folder, stripes, tmp_path, adapt):
    images, labels = stripes["images"], stripes["labels"]
    fitted = nh.fit(images, labels=labels, encoder=vit_folder, adapt=adapt, **CPU)
    scene = np.hstack(images[:5])[None]
    plain = nh.predict(fitted, scene, tile=32)
    found = nh.predict(fitted, scene, map=tmp_path / "m.png", grain="patch", tile=32)
    for name in ("probabilities", "novelty"):
        np.testing.assert_allclose(found[name], plain[name], atol=1e-3)


def test_patches_follow_a_border_that_tiles_cannot(classifier, scene, tmp_path):
    (path, expected), errors, tables = scene, {}, []
    for grain in ("tile", "auto"):
        out = tmp_path / f"{grain}.tif"
        tables.append(nh.predict(classifier, path, map=out, grain=grain, tile=32)["probabilities"])
        with rasterio.open(out) as drawn:
            bands, errors[grain] = drawn.read(), np.mean(drawn.read(1) != expected)
            assert (len(bands), drawn.transform) == (1 + (grain == "auto"), UTM["transform"])
        np.testing.assert_array_equal(bands[0] == 0, expected == 0)
    np.testing.assert_allclose(*tables, atol=1e-4)
    assert errors["auto"] < 0.03 < 0.06 < errors["tile"]
    confidences = bands[1]
    np.testing.assert_array_equal(confidences == 0, expected == 0)
    assert 50 <= confidences[expected != bands[0]].mean() < confidences[80:, 100:].min() <= 100


def test_a_border_at_one_height_in_every_tile_is_kept(classifier, tmp_path):
    (truth := np.full((32, 3200), RED))[:16] = BLUE
    scene = write_raster(tmp_path / "coast.tif", paint(truth), **UTM)
    nh.predict(classifier, scene, map=tmp_path / "m.tif", tile=32)
    with rasterio.open(tmp_path / "m.tif") as drawn:
        assert (drawn.read(1)[:14] == 1).all()
        assert (drawn.read(1)[22:] == 2).all()


def test_a_turned_scenes_patches_match_its_stored_pixels(classifier, tmp_path):
    (truth := np.full((64, 96), RED))[:20, 50:] = BLUE
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(paint(truth)).save(tmp_path / "s.png", exif=exif)
    nh.predict(classifier, tmp_path / "s.png", map=tmp_path / "m.tif", tile=32)
    with pytest.warns(rasterio.errors.NotGeoreferencedWarning):
        drawn = rasterio.open(tmp_path / "m.tif")
    with drawn:
        assert np.mean(drawn.read(1) == np.where(truth == BLUE, 1, 2)) > 0.97


def test_many_tiles_get_a_coarser_map(classifier, scene, tmp_path, monkeypatch):
    monkeypatch.setattr("neural_harmonics.pipeline.patch_logits._MOST_LOGITS", 20 * 2 * 4**2)
    monkeypatch.setattr("neural_harmonics.pipeline.patch_logits._MOST_SUMMARY_VALUES", 3 * 64 * 32)
    monkeypatch.setattr("neural_harmonics.display.cells._MOST_CELLS", 1)
    nh.predict(classifier, scene[0], map=tmp_path / "m.tif", heatmaps=tmp_path / "heat", tile=32)
    with rasterio.open(tmp_path / "m.tif") as drawn:
        values = drawn.read(1)
    np.testing.assert_array_equal(values, values[::8, ::8].repeat(8, 0).repeat(8, 1)[:100, :140])
    assert np.mean(values == scene[1]) > 0.94
    assert len([*(tmp_path / "heat").glob("*.npy")]) == 19


def test_what_has_no_patches_is_refused(classifier, resnet_folder, trained, scene, tmp_path):
    images, kinds = plain_tiles()
    own = nh.Classifier(nh.load(trained)).fit(images, kinds)
    number = nh.fit(images, labels=kinds, encoder=classifier.encoder_, target="number")
    cropping = nh.fit(images, labels=kinds, encoder=resnet_folder, fit="crop", **CPU)
    fine = {"map": tmp_path / "m.png", "grain": "patch", "tile": 32}
    for fitted, options, message in [
        (own, fine, "needs an encoder whose features are pooled"),
        (number, fine, "needs a classifier of classes"),
        (cropping, fine | {"tile": 120}, "no crop or padding"),
        (classifier, {"grain": "tile"}, "Add --map"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=message):
            nh.predict(fitted, scene[0], tmp_path / "t.csv", **options)
    assert [*tmp_path.iterdir()] == [scene[0]]


@pytest.mark.usefixtures("with_graphs")
def test_a_fine_map_needs_torch_only_the_first_time(vit_folder, scene, tmp_path):
    images, kinds = plain_tiles()
    nh.fit(images, run := tmp_path / "run", labels=kinds, encoder=vit_folder, **CPU)
    first, again = tmp_path / "first.tif", tmp_path / "again.tif"
    nh.predict(run, scene[0], map=first, grain="patch", tile=32, runtime="openvino", **CPU)
    words = f"predict {run} {scene[0]} --out {tmp_path}/t.csv --map {again} --grain patch --tile 32"
    code = f"""import sys; from neural_harmonics.cli import main
assert main({[*words.split(), "--device", "cpu"]}) == 0 and "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert first.read_bytes() == again.read_bytes()
