import numpy as np
import pytest
import torch

from neural_harmonics.training.loader import BatchLoader


def test_each_epoch_visits_images_once_in_an_order_fixed_by_seed_and_epoch():
    def order(seed, steps):
        loader = BatchLoader(np.arange(21.0).reshape(21, 1, 1, 1), 5, seed, torch.device("cpu"))
        return torch.cat([loader.batch(step) for step in steps]).flatten().tolist()

    both = order(0, range(8))
    assert len(set(both[:20])) == len(set(both[20:])) == 20
    assert both[:20] != both[20:]
    assert order(0, [6, 1]) == both[30:35] + both[5:10]
    assert order(1, range(8)) != both


@pytest.mark.parametrize(("count", "least"), [(2, 2), (30, 5)])
def test_favoured_rows_fill_half_of_each_batch_and_none_comes_twice(count, least):
    loader = BatchLoader(np.arange(100.0).reshape(100, 1, 1, 1), 10, 0, torch.device("cpu"))
    loader.favoured = 3 * np.arange(count)
    batches = [loader.batch(step).flatten().tolist() for step in range(200)]
    assert all(len(set(batch)) == 10 for batch in batches)
    assert min(np.isin(batch, loader.favoured).sum() for batch in batches) == least
    assert len(np.unique(batches)) == 100
