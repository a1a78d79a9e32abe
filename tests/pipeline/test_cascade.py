"""What a long fit saves on a CPU: int8, views at half the size, and the cascade."""

import csv
import pickle
import shutil

import numpy as np
import pytest
import timm
import torch

import neural_harmonics as nh
from neural_harmonics.models import economy
from neural_harmonics.models.graphs.engine import GraphEngine
from neural_harmonics.models.graphs.library import has_int8
from neural_harmonics.models.halving import halved

pytestmark = [
    pytest.mark.skipif(not has_int8(), reason="needs int8"),
    pytest.mark.usefixtures("long_jobs", "with_graphs", "no_report", "quick_scores", "halves"),
]
CPU = {"device": "cpu"}


@pytest.fixture
def halves(monkeypatch):
    """The tiny transformer's 32 px may be halved."""
    monkeypatch.setattr("neural_harmonics.models.halving.reduced_size", lambda _: 16)


def draw(seed, count, kind):
    """The class is a tint, or else a pattern of single pixels that shrinking averages away."""
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    images = rng.uniform(90, 160, (count, 2, 2, 3)).repeat(16, 1).repeat(16, 2)
    if kind == "tint":
        images[..., 0] += 70 * labels[:, None, None]
    else:
        board = (np.indices((32, 32)).sum(0) % 2 * 2 - 1)[..., None]
        images += 80 * labels[:, None, None, None] * board
    return images.astype(np.uint8), labels


@pytest.fixture
def seen(monkeypatch):
    """Counts the images that graphs see at each size."""
    counts, call = {16: 0, 32: 0}, GraphEngine.__call__

    def counting(engine, batch, are_views):
        counts[engine._shape[-1]] += len(batch)
        return call(engine, batch, are_views)

    monkeypatch.setattr(GraphEngine, "__call__", counting)
    return counts


def fitted(model, kind="tint", out=None, **options):
    images, labels = draw(0, 240, kind)
    labels[60:] = -1
    return nh.fit(images, out, labels=labels, encoder=model, **CPU, **options)


@pytest.mark.parametrize("adapt", [False, True])
def test_most_images_are_seen_only_small_and_every_route_agrees(adapt, vit_folder, seen, tmp_path):
    classifier = fitted(vit_folder, out=(run := tmp_path / "run"), adapt=adapt)
    images, labels = draw(1, 100, "tint")
    seen |= {16: 0, 32: 0}
    found = nh.predict(run, images, **CPU)
    assert seen[16] == 100
    assert 0 < seen[32] < 50
    exact = nh.predict(run, images, runtime="torch", **CPU)
    assert np.mean(np.equal(found["labels"], exact["labels"])) >= 0.97
    assert classifier.score(images, labels) > 0.9

    moved = nh.Classifier.load(run, **CPU).save(tmp_path / "moved")
    for other in (
        classifier,
        nh.Classifier.load(moved, **CPU),
        pickle.loads(pickle.dumps(classifier)),
    ):
        np.testing.assert_allclose(other.predict_proba(images), found["probabilities"], atol=1e-4)
    np.testing.assert_allclose(
        classifier.predict_proba(images[3:4]), found["probabilities"][3:4], atol=1e-4
    )

    # The run's encoder is as faithful as any other.
    assert nh.load(run, **CPU).features(images[:2]).fingerprint.precision != "int8"
    (run / "preview.safetensors").unlink()
    assert np.mean(np.equal(nh.predict(run, images, **CPU)["labels"], exact["labels"])) >= 0.97


def test_classes_that_vanish_when_shrunk_keep_the_full_size(vit_folder, seen):
    classifier = fitted(vit_folder, "pattern")
    seen |= {16: 0, 32: 0}
    assert classifier.score(*draw(1, 100, "pattern")) > 0.95
    assert seen == {16: 0, 32: 100}


def test_the_score_on_a_test_set_is_that_of_predict(vit_folder, tmp_path):
    images, labels = draw(1, 80, "tint")
    test, table = nh.Dataset(images, labels=labels), tmp_path / "scored.csv"
    classifier = fitted(vit_folder, test=test, predictions=table)
    assert classifier.head.cascade
    rows = [*csv.DictReader(table.read_text().splitlines())]
    expected = classifier.predict_proba(images).max(1)[[int(row["id"]) for row in rows]]
    np.testing.assert_allclose([float(row["confidence"]) for row in rows], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("stated", "is_int8"),
    [({"image_size": 32}, True), ({"precision": "bfloat16"}, False), ({"runtime": "torch"}, False)],
)
def test_what_the_user_states_wins(stated, is_int8, vit_folder, tmp_path):
    found = [fitted(vit_folder, out=tmp_path, **stated)]
    if "runtime" not in stated:
        found.append(fitted(tmp_path, out=tmp_path))
    for predictor in map(nh.Classifier.predictor, found):
        assert not predictor.head.cascade
        assert (predictor.fingerprint.precision == "int8") == is_int8


def test_a_fine_map_leaves_the_cascades_answers_alone(vit_folder, tmp_path):
    classifier, (images, _) = fitted(vit_folder), draw(1, 40, "tint")
    assert classifier.predictor().head.cascade
    plain = nh.predict(classifier, scene := np.hstack(images)[None], tile=32, **CPU)
    found = nh.predict(classifier, scene, map=tmp_path / "m.png", grain="patch", tile=32, **CPU)
    for key in ("probabilities", "novelty"):
        np.testing.assert_allclose(found[key], plain[key], atol=1e-4)


def test_an_earlier_classifier_comes_back_with_its_cascade(vit_folder, tmp_path):
    images, _ = draw(1, 40, "tint")
    expected = fitted(vit_folder, out=tmp_path).predict_proba(images)
    fitted(tmp_path, out=tmp_path, precision="float32")
    shutil.copytree(tmp_path / "replaced/1", tmp_path, dirs_exist_ok=True)
    found = nh.predict(tmp_path, images, **CPU)["probabilities"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("failing", [1, 2], ids=["before adapting", "after adapting"])
def test_int8_is_given_up_where_it_changes_the_features(
    failing, vit_folder, stripes, monkeypatch, capsys
):
    calls, cosines = [], economy.cosines

    def worsened(*pair):
        calls.append(1)
        return cosines(*pair) - 0.5 * (len(calls) == failing)

    monkeypatch.setattr(economy, "cosines", worsened)
    options = {"labels": stripes["labels"], "encoder": vit_folder, "adapt": True}
    monkeypatch.setattr(economy, "_LEAST_COSINE", 0.6)
    predictor = nh.fit(stripes["images"], **options, **CPU).predictor()
    assert len(calls) == failing
    assert predictor.fingerprint.precision != "int8"
    assert "int8 changes these features" in capsys.readouterr().err


def test_adapting_uses_the_features_that_suggest_made(vit_folder, seen):
    images, _ = draw(0, 240, "tint")
    nh.suggest(vit_folder, images, count=5, **CPU)
    assert seen[32] >= 240
    seen[32] = 0
    nh.adapt(vit_folder, images, **CPU)
    assert seen[32] == 0


def test_a_timm_transformer_is_halved_as_timm_would_open_it(tmp_path, rng):
    torch.manual_seed(0)
    model = timm.create_model("test_vit", img_size=64, num_classes=0)
    model.pretrained_cfg = {**model.pretrained_cfg, "input_size": (3, 64, 64), "crop_pct": 1.0}
    timm.models.save_for_hf(model, tmp_path, model_args={"img_size": 64}, safe_serialization=True)
    encoder = nh.load(tmp_path, precision="int8", **CPU)
    small, images = halved(encoder), torch.rand(2, 3, 32, 32)
    expected = nh.load(tmp_path, image_size=32, **CPU)(images)
    torch.testing.assert_close(small(images)[:, : expected.shape[1]], expected, atol=1e-4, rtol=0)
    assert encoder(torch.rand(1, 3, 64, 64)).shape[1] == expected.shape[1]
