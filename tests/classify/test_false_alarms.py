import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

from neural_harmonics.classify import false_alarms
from neural_harmonics.classify.bank import directions, scores_of
from neural_harmonics.classify.false_alarms import (
    Calibrated,
    groups_needed,
    suspects_among,
    threshold_for,
)
from neural_harmonics.metrics.intervals import auc_interval


@pytest.mark.parametrize(
    ("count", "rate", "rank"),
    [(50, 0.05, 2), (50, 0.1, 5), (19, 0.05, 1), (39, 0.05, 2), (99, 0.29, 29), (10, 0.05, 1)],
)
def test_the_threshold_is_the_conformal_order_statistic(rng, count, rate, rank):
    scores = rng.permutation(count).astype(np.float32)
    threshold, expected = threshold_for(scores, np.arange(count), rate)
    assert threshold == count - rank
    assert expected.value == pytest.approx(rank / (count + 1))


@pytest.mark.parametrize(("rate", "count"), [(0.05, 19), (0.1, 9), (0.01, 99), (0.03, 33)])
def test_the_images_that_a_rate_needs_are_just_enough(rate, count):
    assert groups_needed(rate) == count
    enough, short = (threshold_for(np.arange(n), np.arange(n), rate)[1] for n in (count, count - 1))
    assert enough.value <= rate < short.value


def test_the_rate_of_one_fit_lies_in_its_range(rng):
    fits = [threshold_for(rng.random(50), np.arange(50), 0.1) for _ in range(2000)]
    rates, promised = np.array([1 - threshold for threshold, _ in fits]), fits[0][1]
    assert rates.mean() == pytest.approx(promised.value, abs=0.003)
    held = (promised.low < rates) & (rates < promised.high)
    assert held.mean() == pytest.approx(0.95, abs=0.015)


def test_a_large_group_has_only_one_vote(rng):
    groups = np.append(np.zeros(200, int), np.arange(1, 30))
    thresholds = [threshold_for(rng.random(30)[groups], groups, 0.1)[0] for _ in range(2000)]
    assert 0.06 < 1 - np.mean(thresholds) <= 0.1


def test_each_image_is_measured_against_the_other_groups_alone(rng):
    grids = directions(rng.normal(size=(6, 3, 3, 8)).astype(np.float32)).astype(np.float16)
    grids[1], groups = grids[0], np.array([0, 0, 1, 2, 2, 3])
    found = Calibrated.of(grids, groups, 0.2, 0)
    for image, grid in enumerate(grids):
        others = grids[groups != groups[image]].reshape(-1, 8)
        nearest = cdist(grid.reshape(-1, 8), others, "cosine").min(1).reshape(3, 3)
        np.testing.assert_allclose(found.distances[image], nearest, atol=1e-3)
    assert found.bank.threshold == found.distances.max()


def test_the_bank_is_bounded_and_shared_evenly_among_groups(rng, monkeypatch):
    monkeypatch.setattr(false_alarms, "MOST_PATCHES", 30)
    groups = np.array([0] * 8 + [1, 2])
    grids = np.broadcast_to(np.eye(3, dtype=np.float16)[groups, None, None], (10, 5, 5, 3))
    shares = Calibrated.of(grids, groups, 0.3, 0).bank.patches.sum(0)
    assert shares.sum() == 30
    assert shares.min() >= 8


def test_a_score_is_the_mean_of_the_worst_hundredth():
    assert scores_of(np.arange(256, dtype=np.float32).reshape(1, 16, 16)) == [254]


def test_only_a_far_outlier_is_suspected(rng):
    draws = rng.lognormal(-2, 0.2, (200, 50))
    assert np.mean([len(suspects_among(scores)) > 0 for scores in draws]) < 0.15
    scores = np.append(np.linspace(0.1, 0.2, 48), [0.6, 0.9])
    assert suspects_among(scores).tolist() == [49, 48]


@pytest.mark.parametrize("size", [1, 5])
def test_the_auc_is_scikit_learns_and_its_interval_holds(rng, size):
    groups = np.arange(40).repeat(size)
    is_bad, truth, held = groups < 15, 0.8556, []  # The chance that N(1.5, 1) exceeds N(0, 1).
    for _ in range(300):
        scores = (rng.normal(size=40)[groups] + 1.5 * is_bad).round(1)
        found = auc_interval(scores, is_bad, groups)
        held.append(found.low < truth < found.high)
    assert found.value == pytest.approx(roc_auc_score(is_bad, scores))
    assert 0.93 < np.mean(held) < 0.995
    assert auc_interval(1.0 * is_bad, is_bad, groups).low == pytest.approx(0.025 ** (1 / 15))
