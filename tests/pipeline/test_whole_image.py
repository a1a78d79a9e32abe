"""New work sees all of each image. The makers of `timm_folder` drop a tenth on each side."""

import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.resizing import make_square
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.pipeline.storing import claim_run, store_run

pytestmark = pytest.mark.usefixtures("no_report", "quick_scores", "without_bfloat16")

SQUARE, WIDE, STRIP, POLE = (100, 100), (100, 160), (64, 400), (1200, 40)
LABELS = [0, 1] * 6


def marked(shape):
    """Six pictures, each followed by itself with the last 3% of its longer side painted."""
    plain = np.random.default_rng(0).integers(90, 110, (6, *shape, 3), dtype=np.uint8)
    images = plain.repeat(2, 0)
    np.moveaxis(images, 1 + np.argmax(shape), 1)[1::2, -round(0.03 * max(shape)) :] = 255
    return images


def sees_mark(features):
    return not np.allclose(features[::2], features[1::2], atol=1e-6)


@pytest.fixture
def cropping_run(timm_folder, tmp_path):
    """As earlier releases stored a published model, with its makers' crop."""
    store_run(claim_run(tmp_path / "old", False), nh.load(timm_folder), {})
    return tmp_path / "old"


@pytest.fixture(params=["timm_folder", "cropping_run"])
def cropping(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("shape", [SQUARE, WIDE, STRIP, POLE])
def test_a_classifier_learns_a_mark_that_embed_crops(cropping, shape, tmp_path):
    images = marked(shape)
    assert not sees_mark(nh.embed(cropping, images))
    fitted = nh.fit(images, tmp_path / "run", labels=LABELS, encoder=cropping)
    assert fitted.encoder_.preprocessing.fit == ("stretch" if shape in (SQUARE, WIDE) else "fold")
    assert nh.Classifier.load(tmp_path / "run").predict(images).tolist() == LABELS
    assert sees_mark(nh.embed(tmp_path / "run", images))


@pytest.mark.usefixtures("tiny_network", "quick_finish")
@pytest.mark.parametrize(("shape", "fit"), [(WIDE, "stretch"), (STRIP, "fold")])
def test_a_trained_run_sees_the_mark(shape, fit, tmp_path):
    images = marked(shape)
    nh.train(images, tmp_path, steps=1, batch_size=4, image_size=16)
    assert f"fit: {fit}" in (tmp_path / "config.yaml").read_text(encoding="utf-8")
    assert nh.load(tmp_path).preprocessing.fit == fit
    assert sees_mark(nh.embed(tmp_path, images))


def test_an_adapted_encoder_sees_the_mark(cropping):
    images = marked(WIDE)
    assert sees_mark(nh.adapt(cropping, images).embed(images))


def test_a_search_and_an_audit_see_the_mark(cropping):
    images = marked(WIDE)
    features = nh.load(cropping).features(images)
    np.testing.assert_array_equal(features.values, nh.embed(cropping, images))
    matches = features.search(images[1], 6)
    assert {int(match.id) % 2 for match in matches} == {1}
    found = nh.search(cropping, images, like=images[1], count=6)
    assert [match["id"] for match in found] == [match.id for match in matches]
    audited = features.audit().features
    assert sees_mark(audited.values)
    assert sees_mark(audited.thumbnails)


@pytest.mark.parametrize("shape", [WIDE, STRIP])
def test_suggest_audit_and_fit_share_their_features(timm_folder, shape, computed):
    images = marked(shape)
    chosen = nh.suggest(timm_folder, images, count=4)
    assert computed() == len(images)
    nh.audit(timm_folder, images)
    nh.fit(images, labels=LABELS, encoder=timm_folder)
    assert computed() == 0
    assert nh.load(timm_folder).features(images).suggest(4) == chosen


def test_a_new_classifier_leaves_a_stored_encoder_as_it_was(cropping_run):
    images = marked(STRIP)
    before = nh.embed(cropping_run, images)
    nh.fit(images, cropping_run, labels=LABELS, encoder=cropping_run)
    assert nh.predict(cropping_run, images)["labels"] == [*map(str, LABELS)]
    np.testing.assert_array_equal(nh.embed(cropping_run, images), before)


@pytest.mark.parametrize("fit", ["crop", "stretch", "pad"])
def test_a_given_fit_wins_and_is_stored(timm_folder, fit, tmp_path):
    images = marked(STRIP)
    nh.fit(images, tmp_path, labels=LABELS, encoder=timm_folder, fit=fit)
    again = nh.Classifier(tmp_path).fit(images, LABELS).encoder_
    np.testing.assert_array_equal(again.embed(images), nh.embed(timm_folder, images, fit=fit))
    assert sees_mark(again.embed(images)) == (fit != "crop")


def test_a_stored_crop_is_kept_when_asked_for(cropping_run):
    images = marked(SQUARE)
    fitted = nh.fit(images, labels=LABELS, encoder=cropping_run, fit="crop")
    np.testing.assert_array_equal(fitted.encoder_.embed(images), nh.embed(cropping_run, images))


def test_only_a_run_that_needs_it_has_the_newer_format(timm_folder):
    encoders = (nh.Classifier(timm_folder).fit(marked(x), LABELS).encoder_ for x in (WIDE, STRIP))
    assert [EncoderState.of(encoder).header["format"] for encoder in encoders] == [2, 7]


def test_embed_never_crops_a_tile(timm_folder, tmp_path, save_image):
    scene = save_image(tmp_path / "scene.png", np.hstack(marked(SQUARE)))
    assert sees_mark(nh.embed(timm_folder, scene, tile=100))
    assert sees_mark(nh.embed(timm_folder, scene, tmp_path / "tiles.npz", tile=100))


def test_the_manuals_code_gives_the_probabilities_of_predict(cropping_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nh.fit(marked(STRIP), cropping_run, labels=LABELS, encoder=cropping_run)
    nh.export(cropping_run, "classifier.onnx", format="onnx", classifier=True)
    page = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text(encoding="utf-8")
    for image in (image for shape in (WIDE, STRIP, POLE, (37, 401)) for image in marked(shape)[:2]):
        Image.fromarray(image).save("photo.png")
        exec(re.search(r"(?s)```python\n(.*?)```", page)[1], found := {})
        expected = nh.predict(cropping_run, [image])["probabilities"]
        np.testing.assert_allclose(found["probabilities"], expected, atol=2e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_strip_is_laid_out_like_lines_of_text(dtype):
    square = np.arange(6 * 6 * 3, dtype=dtype).reshape(6, 6, 3)
    np.testing.assert_array_equal(make_square(np.hstack(np.vsplit(square, 3)), 6, "fold"), square)
    np.testing.assert_array_equal(make_square(np.vstack(np.hsplit(square, 2)), 6, "fold"), square)
    short = square[:2]
    np.testing.assert_array_equal(make_square(short, 8, "fold"), make_square(short, 8, "stretch"))


@pytest.mark.parametrize("shape", [(1, 50), (3, 13), (29, 3)])
def test_folding_loses_no_pixel(shape):
    for place in np.ndindex(shape):
        image = np.zeros((*shape, 1), np.float32)
        image[place] = 1
        assert make_square(image, 8, "fold").any()
