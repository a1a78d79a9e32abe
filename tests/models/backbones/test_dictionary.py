import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional

from neural_harmonics.models.backbones.dictionary import _sample_patches, fit_filters


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return nn.Conv2d(8, 6, 3, padding=1, bias=False)


def test_the_samples_are_different_patches_of_the_maps():
    maps = torch.rand(3, 2, 4, 5)
    every = functional.unfold(maps, 3, padding=1).mT.flatten(0, 1)
    matches = (_sample_patches(maps, 3, 20)[:, None] == every).all(2)
    assert matches.sum(1).tolist() == [1] * 20
    assert matches.sum(0).max() == 1


def test_each_filter_is_the_ridge_regression_that_picks_out_one_patch(layer):
    maps, before = torch.rand(10, 8, 4, 4).cumsum(1), layer.weight.detach().flatten(1).clone()
    fit_filters(layer, maps)
    patches = _sample_patches(maps, 3, 12)
    ridge = Ridge(0.1 * patches.var(0, correction=0).sum().item()).fit(patches, torch.eye(12, 6))
    expected = 2 * before.norm(dim=1)[:, None] * functional.normalize(torch.tensor(ridge.coef_))
    found = layer.weight.flatten(1) - 0.05 * before
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("maps", [torch.zeros(4, 8, 4, 4), torch.ones(1, 8, 2, 2)])
def test_blank_or_few_images_leave_every_filter_its_own(layer, maps):
    fit_filters(layer, maps)
    assert torch.linalg.matrix_rank(layer.weight.flatten(1)) == 6
