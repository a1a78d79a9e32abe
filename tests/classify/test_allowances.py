import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_digits

from neural_harmonics.classify.allowances import allowing_for_choice, margins_of, steadied
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.learners import Pool
from neural_harmonics.classify.suggesting import herd
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.metrics.intervals import binomial_interval, share_interval


def test_a_margin_leaves_out_the_labels_of_its_own_group():
    angles = np.radians([0, 10, 90, 60, 30])
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    answers, groups, decided = np.array([0, 0, 1, 0]), np.array([0, 0, 1, 2]), np.zeros(5, int)
    cosine = lambda degrees: np.cos(np.radians(degrees))  # noqa: E731
    expected = [cosine(60) - 0, cosine(50) - cosine(80), cosine(30) + 1]
    expected += [cosine(50) - cosine(30), cosine(20) - cosine(60)]
    np.testing.assert_allclose(margins_of(points, answers, groups, decided), expected, atol=1e-9)


def test_doubtful_labels_are_allowed_for_and_random_ones_take_over(rng):
    everyone = rng.normal(size=5000)
    margins = np.concatenate([rng.normal(-0.6, 1, 300), everyone[:1000]])
    hits, rows = 1.0 * (rng.random(1300) < expit(3 + 2.5 * margins)), np.arange(1300)
    doubtful = np.append(margins[:300], everyone)
    found = allowing_for_choice(hits[:300], rows[:300], rows[:300] >= 0, doubtful, 0.1)
    assert hits[:300].mean() < found.low < expit(3 + 2.5 * everyone).mean() < found.high
    both = allowing_for_choice(hits, rows, rows < 1000, np.append(margins, everyone), 0.1)
    assert both.width < share_interval(hits[1000:], rows[1000:]).width
    few = allowing_for_choice(hits, rows, rows < 30, np.append(margins, everyone), 0.1)
    assert few.width <= share_interval(hits[30:], rows[30:]).width


def test_labels_that_mean_nothing_gain_little(rng):
    margins, rows = np.append(rng.normal(-2, 1, 100), rng.normal(size=500)), np.arange(100)
    found = [
        allowing_for_choice(1.0 * (rng.random(100) < 0.5), rows, rows >= 0, margins, 0.5).value
        for _ in range(100)
    ]
    assert np.mean(found) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("right", [0, 1, 15, 27, 30])
@pytest.mark.parametrize("confidence", [0.1, 0.8, 1])
def test_a_steadied_interval_keeps_its_width_and_its_score(right, confidence):
    plain = binomial_interval(right / 30, 30)
    found = steadied(plain, confidence)
    assert (found.value, found.width) == pytest.approx((plain.value, plain.width))
    assert 0 <= found.low <= found.value <= found.high <= 1
    assert (found.low - plain.low) * (confidence - plain.value) >= 0


def test_thirty_suggested_digits_are_scored_within_two_points(rng, quick_scores):
    digits, labels = load_digits(return_X_y=True)
    digits, found = digits.astype(np.float32), []
    for _ in range(20):
        own, others = np.split(rng.permutation(1797), [600])
        pool = Pool(digits[own])
        rows = herd(pool, own[:0], 30)
        task = make_task([Example(str(x), is_chosen=True) for x in labels[own[rows]]], None, 0)
        ordered = pool.reordered(np.append(rows, np.delete(np.arange(600), rows)))
        fitted = Assessment.of(task, ordered, None, 0)
        predicted = task.target.spell(fitted.head.outputs(digits[others]).argmax(1))
        truth, said = np.mean(predicted == labels[others].astype(str)), fitted.evaluation.accuracy
        plain = np.trace(fitted.evaluation.confusion) / 30
        found.append([said.value - truth, plain - truth, said.low <= truth <= said.high])
    bias, plain_bias, coverage = np.mean(found, 0)
    assert abs(bias) < 0.02 < -plain_bias
    assert coverage >= 0.9
