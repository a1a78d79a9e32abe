from functools import partial

import numpy as np
import pytest

from neural_harmonics.training.schedule import (
    Budget,
    LearningRateSchedule,
    timed_progress,
    view_size,
)

rate_share = partial(LearningRateSchedule().rate, 1)


@pytest.mark.parametrize(("budget", "steps"), [(Budget("steps", 1), 1), (Budget("epochs", 3), 21)])
def test_counted_budgets_take_their_steps_at_a_rate_above_zero(budget, steps):
    rates = [rate_share(progress) for progress in budget.progress(7, seconds=99)]
    assert len(rates) == steps
    assert 0 < min(rates) <= max(rates) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_a_timed_schedule_warms_up_and_ends_on_time_whatever_the_speed(seed, clock):
    rng, rates = np.random.default_rng(seed), []
    for step, progress in enumerate(timed_progress(600)):
        rates.append(rate_share(progress))
        # The first step compiles, and the full-size views at the end are slower.
        clock.now += 100 if step == 0 else rng.uniform(0.4, 0.6) * (1 + (progress > 0.8))
    assert clock.now - 1000 == pytest.approx(600, abs=1.2)
    assert max(rates[1], rates[-1]) < 0.01
    assert max(rates) > 0.99
    assert min(rates) > 0


def test_one_slow_step_neither_ends_a_timed_run_nor_turns_its_schedule_back(clock):
    shares = []
    for step, progress in enumerate(timed_progress(300)):
        shares.append(progress)
        clock.now += 40 if step == 240 else 1
    assert clock.now - 1000 == pytest.approx(300, abs=1)
    assert shares == sorted(shares)


def test_a_second_step_that_would_end_late_is_not_taken(clock):
    steps = 0
    for _ in timed_progress(15, step_seconds=9):
        steps, clock.now = steps + 1, clock.now + 10
    assert steps == 1


def test_a_resumed_budget_takes_up_its_schedule():
    assert [*Budget("steps", 6).progress(7, 0, 3)] == [*Budget("steps", 6).progress(7, 0)][3:]
    rest = [*Budget("minutes", 1).progress(7, 0.03, 3, 0.6)]
    assert 0.6 < rest[0] < 0.601
    assert max(rest) < 1
    assert not [*Budget("minutes", 10).progress(7, 0, 3, 1.0)]


def test_warm_up_is_a_share_of_the_run_however_short():
    rates = [rate_share(progress) for progress in Budget("epochs", 3).progress(20, 0)]
    assert np.argmax(rates) == 2
    assert max(rates) > 0.98


def test_views_reach_full_size_at_the_end():
    assert [view_size(progress, 32, 0.75) for progress in (0, 0.79, 0.8)] == [24, 24, 32]
    assert [view_size(0.8, 32, early, late_scale=0.875) for early in (0.75, 1)] == [28, 32]
