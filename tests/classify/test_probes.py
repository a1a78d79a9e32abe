import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from neural_harmonics.classify import linear
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.comparison import FeatureSet, compare
from neural_harmonics.classify.layer import scaling
from neural_harmonics.classify.linear import LogisticSolver, fit_linear, predict
from neural_harmonics.classify.probes import Split, few_labels
from neural_harmonics.classify.task import Example, make_task


def blobs(rng, rows, width, classes, separation=0.5):
    labels = np.arange(rows) % classes
    points = separation * rng.normal(size=(classes, width))[labels] + rng.normal(size=(rows, width))
    return (points @ rng.normal(size=(width, width)) / width**0.5).astype(np.float32), labels


@pytest.mark.parametrize(("rows", "width"), [(300, 12), (20, 60)])
@pytest.mark.parametrize("penalty", [0.5, 30])
def test_linear_probe_finds_scikit_learns_optimum(rng, rows, width, penalty):
    features, labels = blobs(rng, 2 * rows, width, 4)
    train, known = features[:rows], labels[:rows]
    weights = LogisticSolver(train, known, 4).fit(penalty)
    reference = LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=10_000)
    expected = reference.fit(train.astype(float), known).predict_proba(features)
    np.testing.assert_allclose(np.exp(predict(weights, features)), expected, atol=5e-3)


@pytest.mark.parametrize("width", [12, 90])
def test_each_subset_is_fitted_as_if_alone(rng, monkeypatch, width):
    monkeypatch.setattr(linear, "_WEIGHTS_AT_ONCE", 500)
    features, labels = blobs(rng, 60, width, 3)
    subsets = rng.random((4, 60)) < [[0.5], [0.6], [0.9], [1]]
    fitted = list(LogisticSolver(features, labels, 3).fit_each(2, subsets))
    reference = LogisticRegression(C=0.5, tol=1e-10, max_iter=10_000)
    for rows, weights in zip(subsets, fitted, strict=True):
        expected = reference.fit(features[rows].astype(float), labels[rows]).predict_proba(features)
        np.testing.assert_allclose(np.exp(predict(weights, features)), expected, atol=5e-3)

    # The labels that a subset leaves out do not sway it at all, though the others fit them.
    changed = np.where(subsets[0], labels, (labels + 1) % 3)
    again = next(LogisticSolver(features, changed, 3).fit_each(2, subsets))
    np.testing.assert_array_equal(again, fitted[0])


def test_a_feature_that_the_sample_of_rows_misses_is_still_fitted(rng, monkeypatch):
    monkeypatch.setattr(linear, "_MOST_GRAM_PRODUCTS", 0)
    features, labels = blobs(rng, 360, 12, 3)
    features[:, 0] = 5 * (np.arange(360) % 30 == 1)
    weights = LogisticSolver(features, labels, 3).fit(1)
    reference = LogisticRegression(tol=1e-10, max_iter=10_000).fit(features.astype(float), labels)
    np.testing.assert_allclose(weights[:-1].T, reference.coef_, atol=5e-3)


def test_the_penalty_grows_when_labels_are_noise(rng):
    features, labels = blobs(rng, 300, 100, 3, separation=0)
    confidence = np.exp(predict(fit_linear(features, labels, 3, seed=0), features)).max(1)
    assert confidence.mean() < 0.45


def test_knn_is_a_vote_of_ten_by_cosine(rng):
    features, labels = blobs(rng, 500, 6, 3)
    features *= rng.uniform(0.1, 10, (500, 1)).astype(np.float32)
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    nearest = np.argsort(-unit[300:] @ unit[:300].T)[:, :10]
    votes = np.array([np.bincount(labels[row]).argmax() for row in nearest])
    split = Split(features[:300], labels[:300], np.arange(300), features[300:], labels[300:])
    np.testing.assert_array_equal(split.votes(), votes)
    draws = few_labels([split], 3, seed=0)
    assert [few["per_class"] for few in draws] == [1, 10]
    assert draws[0]["knn"]["std"] > 0


def test_test_rows_do_not_shape_the_probe(rng):
    features, labels = blobs(rng, 400, 6, 2)

    def right(rows):
        split = Split(features[:200], labels[:200], np.arange(200), features[rows], labels[rows])
        return (split.logits(2, seed=0).argmax(1) == labels[rows]).sum()

    features[300:] += 50
    assert right(np.arange(200, 400)) == right(np.arange(200, 300)) + right(np.arange(300, 400))


def test_six_labels_of_two_classes():
    task = make_task([*map(Example, "aaabbb")], [*map(Example, "aaab")], seed=0)
    apart = np.eye(2, dtype=np.float32)[task.labels]
    sets = {
        "encoder": FeatureSet(*np.split(apart, [6])),
        "blank": FeatureSet(*np.split(0 * apart, [6])),
    }
    scores = compare(Assessment.of(task, *sets["encoder"][:2], seed=0), sets, seed=0)
    assert scores["knn"] == {"top1": 1, "balanced": 1, "k": 3}
    assert scores["linear"] == {"top1": 1, "balanced": 1}
    assert scores["majority"] == 0.75
    assert scores["baselines"]["blank"]["linear"]["balanced"] == 0.5


def test_a_table_too_large_to_copy_gives_the_same_weights(rng, monkeypatch):
    features, labels = blobs(rng, 300, 12, 3)
    half = features.astype(np.float16)
    copied = fit_linear(half, labels, 3, 0, scale=scaling(half))
    monkeypatch.setattr(linear, "_MOST_COPIED", 0)
    monkeypatch.setattr(linear, "_BLOCK_VALUES", 500)
    np.testing.assert_allclose(
        fit_linear(half, labels, 3, 0, scale=scaling(half)), copied, atol=1e-3
    )
