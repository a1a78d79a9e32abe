import shutil

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import neural_harmonics as nh


def test_scores_are_those_of_the_right_features(run, rng, tmp_path):
    labels = np.arange(300) % 3
    images = rng.integers(0, 200, (300, 16, 16, 3)) + 8 * np.eye(3)[labels, None, None]
    train, test = ({"x": images[rows], "y": labels[rows]} for rows in (np.s_[:99], np.s_[99:]))
    scores = nh.probe(run, train, test=test)

    shutil.copy(run / "untrained.safetensors", tmp_path / "encoder.safetensors")
    for features, column in [
        (nh.load(run).embed(images), scores),
        (nh.load(tmp_path).embed(images), scores["baselines"]["untrained"]),
        (images.reshape(300, -1), scores["baselines"]["pixels"]),
    ]:
        reference = KNeighborsClassifier(10, metric="cosine").fit(features[:99], labels[:99])
        assert column["knn"]["top1"] == pytest.approx(reference.score(features[99:], labels[99:]))


def test_the_test_split_is_the_default_test_set(run, colours):
    scores = nh.probe(run, colours)
    assert scores == nh.probe(run, colours / "train", test=colours / "test")
    assert (scores["train_images"], scores["test_images"]) == (36, 12)
    assert scores["linear"]["top1"] == scores["baselines"]["pixels"]["knn"]["top1"] == 1


def test_without_a_test_set_a_fifth_is_held_out(run, colours, capsys):
    scores = nh.probe(run, colours / "train")
    assert (scores["train_images"], scores["test_images"]) == (30, 6)
    assert "held out" in capsys.readouterr().err


def test_labels_stay_with_their_images_past_skipped_ones(run, colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    (data / "test" / "blue" / "00.png").write_bytes(b"")
    shutil.copy(data / "test" / "red" / "00.png", data / "test" / "a-loose-one.png")
    scores = nh.probe(run, data)
    assert (scores["test_images"], scores["linear"]["top1"]) == (11, 1)


def test_mistakes_are_named(run, colours, pixels):
    with pytest.raises(nh.HarmonicsError, match="no labels"):
        nh.probe(run, colours / "train" / "red")
    with pytest.raises(nh.HarmonicsError, match="test set is the training set"):
        nh.probe(run, colours, test=colours / "train")
    with pytest.raises(nh.HarmonicsError, match="one class for each of its 24"):
        nh.probe(run, {"images": pixels, "labels": [0, 1]})
