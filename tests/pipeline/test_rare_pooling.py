"""Pooling over rare patches, as a candidate for small defects."""

import numpy as np
import onnxruntime
import pytest

import neural_harmonics as nh
from neural_harmonics.models.backbones.rare import RareNet

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores", "no_report")


@pytest.fixture(autouse=True)
def no_levelling(monkeypatch):
    """The two poolings are compared on the same network."""
    monkeypatch.setattr("neural_harmonics.pipeline.embedding._adapted", lambda *_: None)


def specks(count, seed):
    """Each image has its own mix of eight colours. One patch, reddish or bluish, is its class."""
    rng, palette = np.random.default_rng(seed), np.random.default_rng(0).uniform(0, 255, (8, 3))
    mixes = [rng.choice(8, (4, 4), p=shares) for shares in rng.dirichlet(np.ones(8), count)]
    cells, labels = palette[np.stack(mixes)], np.arange(count) % 2
    rows, columns = rng.integers(4, size=(2, count))
    odd = np.array([[200, 50, 50], [50, 50, 200]])[labels] + rng.uniform(-50, 50, (count, 3))
    cells[range(count), rows, columns] = odd
    return cells.repeat(8, 1).repeat(8, 2).astype(np.uint8), labels


def test_it_is_taken_for_small_defects_and_is_stored_and_exported(vit_folder, tmp_path):
    (images, labels), (new, truths) = specks(160, 0), specks(200, 1)
    plain = nh.Classifier(vit_folder).fit(images, labels)
    fitted = nh.fit(images, tmp_path / "run", labels=labels, encoder=vit_folder, adapt=True)
    assert isinstance(fitted.encoder_.backbone, RareNet)
    found = nh.predict(tmp_path / "run", new, heatmaps=tmp_path / "heat")
    accuracy = np.mean(found["probabilities"].argmax(1) == truths)
    assert accuracy > plain.score(new, truths) + 0.1
    assert fitted.evaluation_.accuracy.low < accuracy <= fitted.evaluation_.accuracy.high
    session = onnxruntime.InferenceSession(fitted.export(tmp_path / "m.onnx"))
    (chances,) = session.run(
        ["probabilities"], {"images": np.float32(new.transpose(0, 3, 1, 2) / 255)}
    )
    assert np.mean(chances.argmax(1) == found["probabilities"].argmax(1)) >= 0.99


def test_the_choice_does_not_flatter_labels_that_mean_nothing(vit_folder):
    images, labels = specks(60, 0)
    draws = (np.random.default_rng(seed).permutation(labels) for seed in range(8))
    fits = (nh.Classifier(vit_folder, adapt=True).fit(images, each) for each in draws)
    assert np.mean([each.evaluation_.accuracy.value for each in fits]) < 0.56
