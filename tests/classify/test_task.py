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


def tiles(labels, scene="scene.tif", groups=None):
    """`labels` is a grid of tiles of 32 px, in which −1 is no label."""
    return [
        Example(str(label), f"{scene}@{32 * row},{32 * column}", groups and groups(row, column))
        for (row, column), label in np.ndenumerate(labels)
        if label >= 0
    ]


def test_the_tiles_of_one_scene_are_held_out_in_blocks(rng):
    task = make_task(tiles(rng.integers(0, 2, (16, 16))), None, 0)
    assert (task.block_size, task.has_neighbours) == (128, False)
    expected = np.arange(16).reshape(4, 4).repeat(4, 0).repeat(4, 1)
    assert task.groups.tolist() == expected.ravel().tolist()


def test_blocks_shrink_until_the_classes_can_be_tested():
    labels = np.full((40, 40), -1)
    labels[:4, :4], labels[-4:, -4:], labels[:4, -4:] = 0, 1, 2
    task = make_task(tiles(labels), None, 0)
    assert task.block_size in (64, 96)
    assert set(task.labels[task.train]) == set(task.labels[task.test]) == {0, 1, 2}


def test_scenes_or_stated_groups_take_the_place_of_blocks(rng):
    labels = rng.integers(0, 2, (8, 8))
    five = make_task([tile for n in range(5) for tile in tiles(labels, f"{n}.tif")], None, 0)
    assert (five.block_size, len(set(five.groups))) == (None, 5)
    stated = make_task(tiles(labels, groups=lambda row, _: str(row)), None, 0)
    assert (stated.block_size, len(set(stated.groups))) == (None, 8)
    few = make_task(tiles(labels[:3, :3]), None, 0)
    assert (few.block_size, few.has_neighbours) == (None, True)
