import numpy as np
import pytest
from scipy import stats

from neural_harmonics.metrics.intervals import (
    lead_interval,
    mean_interval,
    share_interval,
    standard_error,
)

SIZES = {
    "even": lambda _: np.full(12, 10),
    "one large": lambda _: np.r_[100, [5] * 9],
    "one large among many": lambda _: np.r_[100, [5] * 60],
    "log-normal": lambda rng: np.ceil(rng.lognormal(2, 1, 10)).astype(int),
    "very uneven": lambda rng: np.ceil(rng.lognormal(2, 1.5, 30)).astype(int),
}


@pytest.mark.parametrize("right", [0, 17, 30])
def test_without_groups_the_interval_is_the_exact_binomial_one(right):
    found = share_interval((np.arange(30) < right) * 1.0, np.arange(30))
    expected = stats.binomtest(right, 30).proportion_ci()
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_intervals_cover_when_groups_err_together(rng):
    groups = np.repeat(np.arange(12), 10)
    draws = (rng.random((300, 120)) < rng.beta(1.6, 0.4, (300, 12))[:, groups]) * 1.0
    assert (
        np.mean([i.low < 0.8 < i.high for i in (share_interval(x, groups) for x in draws)]) > 0.92
    )


def test_a_lead_on_three_images_is_not_decisive():
    assert lead_interval(np.ones(3), np.zeros(3), np.arange(3)).low < 0
    assert lead_interval(np.ones(20), np.zeros(20), np.arange(20)).low > 0.5


@pytest.mark.parametrize("sizes", SIZES)
def test_intervals_hold_whatever_the_sizes_of_the_groups(sizes, rng):
    """Each group has an accuracy of its own, and their mean is 0.8."""
    held = []
    for _ in range(400):
        counts = SIZES[sizes](rng)
        groups = np.repeat(np.arange(len(counts)), counts)
        effects = rng.beta(4, 1, len(counts))[groups]
        share = share_interval(1.0 * (rng.random(len(groups)) < effects), groups)
        mean = mean_interval(rng.normal(rng.normal(0, 0.5, len(counts))[groups]), groups)
        held.append([share.low < 0.8 < share.high, mean.low < 0 < mean.high])
    assert np.mean(held, 0).min() >= 0.93


def test_for_even_groups_the_interval_is_students_on_their_means(rng):
    values = rng.normal(size=(8, 5))
    found = mean_interval(values.ravel(), np.arange(40) // 5)
    expected = stats.ttest_1samp(values.mean(1), 0).confidence_interval()
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_the_standard_error_is_the_jackknifes(rng):
    values, groups = rng.normal(size=30), np.repeat([0, 2, 3, 7], [20, 5, 3, 2])
    shifts = [values[groups != group].mean() - values.mean() for group in (0, 2, 3, 7)]
    assert standard_error(values, groups) == pytest.approx(np.sqrt(0.75 * np.square(shifts).sum()))
