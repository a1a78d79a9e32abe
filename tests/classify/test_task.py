import numpy as np
import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.classify.splits import hold_out, linked, per_class
from neural_harmonics.classify.task import Example, make_task


def examples(labels):
    return [Example(label) for label in labels]


def test_classes_match_by_name():
    task = make_task(examples("abc"), examples("ca"), seed=0)
    assert task.labels[task.test].tolist() == [2, 0]
    with pytest.raises(HarmonicsError, match="lacks: d"):
        make_task(examples("ab"), examples("ad"), seed=0)


@pytest.mark.parametrize("seed", range(5))
def test_splits_cover_every_class(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat([0, 1, 2], [1, 2, 50]))
    kept, held = hold_out(labels, 0.2, seed)
    assert sorted([*kept, *held]) == list(range(53))
    assert np.bincount(labels[held]).tolist() == [0, 1, 10]
    assert np.bincount(labels[per_class(labels, 5, seed)]).tolist() == [1, 2, 5]


@pytest.mark.parametrize("seed", range(10))
def test_groups_stay_whole_and_every_class_is_on_both_sides(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(30), rng.integers(1, 12, 30))
    labels = groups % 3
    kept, held = hold_out(labels, 0.2, seed, groups)
    assert not set(groups[kept]) & set(groups[held])
    assert set(labels[kept]) == set(labels[held]) == {0, 1, 2}
    assert 0.1 < len(held) / len(labels) < 0.3


def test_a_copy_joins_two_patients_into_one_group():
    groups = linked(["p", "p", "q", "q", None, None], ["x", "y", "y", "z", "v", "w"])
    assert groups.tolist() == [0, 0, 0, 0, 1, 2]


def test_a_given_split_that_cuts_a_group_is_refused():
    train = [Example("a", group="p1"), Example("b", group="p2")]
    with pytest.raises(HarmonicsError, match="share these groups: p2"):
        make_task(train, [Example("b", group="p2")], seed=0)
