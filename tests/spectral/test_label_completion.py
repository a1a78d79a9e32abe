import numpy as np
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.datasets import load_digits, make_moons
from sklearn.linear_model import LogisticRegression

import neural_harmonics as nh
from neural_harmonics.spectral.label_completion import LabelGraph, inverse_temperature


def only(labels, rows):
    return np.where(np.isin(np.arange(len(labels)), rows), labels, -1)


def test_diffusion_is_the_resolvent(rng):
    graph = LabelGraph(rng.normal(size=(200, 4)))
    weights = graph.weights.toarray()
    expected = np.linalg.inv(np.diag(weights.sum(1)) - 0.97 * weights)[:, :6]
    np.testing.assert_allclose(graph.diffuse(sparse.eye_array(200, 6), 6), expected, atol=2e-3)


def test_a_vote_is_heat_beyond_the_mean_of_its_class():
    angles = np.arange(4) * np.pi / 2
    graph = LabelGraph(np.column_stack([np.cos(angles), np.sin(angles)]), 2)
    heat = np.array([[9, 0], [4, 3], [3, 0.999], [0, 0.001]], np.float32)
    votes = graph.votes(heat, np.array([1, 1])) / 31
    # The means are 4 and 1. The second point is hotter in class 0, yet stands out in class 1.
    np.testing.assert_allclose(votes[:2], [[5, -1], [0, 2]], atol=1e-5)
    # The last point is far from every label, and keeps the one class that reaches it.
    np.testing.assert_allclose(votes[3], [-0.0008, 0.0008], atol=1e-7)


@pytest.mark.parametrize("seed", range(3))
def test_one_label_fills_each_moon_and_classes_new_points(seed):
    points, labels = make_moons(4000, noise=0.05, random_state=seed)
    ends = [points[:3000, 0].argmin(), points[:3000, 0].argmax()]
    model = nh.LabelCompleter().fit(points[:3000], only(labels[:3000], ends))
    assert np.mean(model.transduction_ == labels[:3000]) > 0.995
    assert model.score(points[3000:], labels[3000:]) > 0.995


@pytest.mark.parametrize(("flipped", "least"), [(0, 0.9), (10, 0.8)])
def test_digits_beat_regression_and_are_calibrated(flipped, least, rng):
    digits, labels = load_digits(return_X_y=True)
    rows = rng.permutation(1300)[:100]
    given = only(labels[:1300], rows)
    given[rows[:flipped]] = (given[rows[:flipped]] + 1) % 10
    model = nh.LabelCompleter(metric="cosine").fit(digits[:1300], given)
    rival = LogisticRegression(max_iter=2000).fit(digits[rows], given[rows])
    unseen = digits[1300:], labels[1300:]
    assert model.score(*unseen) > max(least, rival.score(*unseen))
    right, expected = (
        np.mean(model.transduction_ == labels[:1300]),
        model.label_distributions_.max(1),
    )
    # Probabilities are calibrated to the labels as given, so wrong ones lower them.
    assert expected.mean() < right if flipped else expected.mean() == pytest.approx(right, abs=0.05)


def test_a_rare_class_is_not_swallowed(rng):
    labels = np.repeat([0, 1], [1000, 50])
    points = rng.normal(size=(1050, 5)) + 2.2 * labels[:, None]
    found = nh.LabelCompleter().fit(points, only(labels, [*range(40), 1000, 1001])).transduction_
    assert min(np.mean(found[labels == label] == label) for label in (0, 1)) > 0.9


def test_a_piece_with_no_label_gets_a_weak_guess_from_the_nearest(rng):
    points = rng.normal(size=(150, 2)) + np.repeat([0, 100, 130], 50)[:, None]
    model = nh.LabelCompleter().fit(points, only(np.arange(150) // 50, [*range(5), *range(50, 55)]))
    assert model.transduction_.tolist() == [0] * 50 + [1] * 100
    confidences = model.label_distributions_.max(1)
    assert confidences[100:].max() < 0.6 < 0.9 < confidences[:100].min()


def test_copies_change_nothing():
    points, labels = make_moons(300, noise=0.08, random_state=0)
    given = only(labels, range(6))
    alone = nh.LabelCompleter().fit(points, given).transduction_
    copied = nh.LabelCompleter().fit(np.tile(points, (20, 1)), np.append(given, [-1] * 5700))
    assert copied.transduction_.tolist() == alone.tolist() * 20


def test_points_beyond_the_graph_are_classed_by_their_neighbours(monkeypatch):
    monkeypatch.setattr("neural_harmonics.spectral.label_completion._MOST_NODES", 500)
    points, labels = make_moons(3000, noise=0.05, random_state=0)
    found = nh.LabelCompleter().fit(points, only(labels, range(2990, 3000))).transduction_
    assert np.mean(found == labels) > 0.99


@pytest.mark.parametrize("kind", [object, str])
def test_classes_may_be_text(kind):
    labels = np.array(["low", *[-1] * 38, "high"], dtype=kind)
    model = nh.LabelCompleter().fit(np.r_[0:20, 100:120].reshape(-1, 1), labels)
    assert model.transduction_.tolist() == ["low"] * 20 + ["high"] * 20


def test_mistakes_are_named():
    with pytest.raises(nh.HarmonicsError, match="Every label is -1"):
        nh.LabelCompleter().fit(np.eye(4), [-1] * 4)
    for blank in ("", None):
        with pytest.raises(nh.HarmonicsError, match="Mark unlabelled points with -1"):
            nh.LabelCompleter().fit(np.eye(4), ["a", "b", blank, blank])
    with pytest.raises(nh.HarmonicsError, match="Unknown metric"):
        nh.LabelCompleter(metric="l1").fit(np.eye(4), [0, 1, 0, 1])


def test_the_temperature_is_recovered(rng):
    logits = rng.normal(size=(5000, 4))
    labels = (softmax(2 * logits, axis=1).cumsum(1) < rng.random((5000, 1))).sum(1)
    assert inverse_temperature(logits, labels) == pytest.approx(2, rel=0.06)


def test_many_wide_points_keep_their_leading_components(rng, monkeypatch):
    monkeypatch.setattr("neural_harmonics.spectral.neighbours._MOST_SEARCHED_WHOLE", 500)
    moons, labels = make_moons(1000, noise=0.05, random_state=0)
    points = 50 + moons @ np.linalg.qr(rng.normal(size=(200, 2)))[0].T
    model = nh.LabelCompleter().fit(points[:800], only(labels[:800], range(10)))
    assert model.score(points[800:], labels[800:]) > 0.99
