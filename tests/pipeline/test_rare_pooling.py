"""Pooling over rare patches, as a candidate for small defects."""

import numpy as np
import onnxruntime
import pytest

import neural_harmonics as nh
from neural_harmonics.models.backbones.rare import RareNet

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores", "no_report")


@pytest.fixture(autouse=True)
def no_levelling(monkeypatch):
    """It would tell such plain images apart by itself."""
    monkeypatch.setattr("neural_harmonics.pipeline.embedding._adapted", lambda *_: None)


def specks(count, seed):
    """Each image has one of eight colours. One patch, reddish or bluish, is its class."""
    rng = np.random.default_rng(seed)
    palette = np.random.default_rng(0).uniform([0, 100, 0], 255, (8, 3))
    cells = palette[rng.integers(len(palette), size=count), None, None] * np.ones((8, 8, 1))
    labels, (rows, columns) = np.arange(count) % 2, rng.integers(8, size=(2, count))
    odd = np.array([[230, 25, 25], [25, 25, 230]])[labels] + rng.uniform(-25, 25, (count, 3))
    cells[range(count), rows, columns] = odd
    return cells.repeat(4, 1).repeat(4, 2).astype(np.uint8), labels


def test_it_is_taken_for_small_defects_and_is_stored_and_exported(resnet_folder, tmp_path):
    (images, labels), (new, truths) = specks(80, 0), specks(200, 1)
    plain = nh.Classifier(resnet_folder).fit(images, labels)
    fitted = nh.fit(images, tmp_path / "run", labels=labels, encoder=resnet_folder, adapt=True)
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


def test_the_choice_does_not_flatter_labels_that_mean_nothing(resnet_folder):
    images, labels = specks(60, 0)
    draws = (np.random.default_rng(seed).permutation(labels) for seed in range(8))
    fits = (nh.Classifier(resnet_folder, adapt=True).fit(images, each) for each in draws)
    assert np.mean([each.evaluation_.accuracy.value for each in fits]) < 0.56
