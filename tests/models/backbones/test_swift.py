import pytest
import torch

from neural_harmonics.models.backbones.swift import SwiftNet, bends, design_swift, halves


@pytest.mark.parametrize(("height", "means"), [(1, [0, 0]), (3, [0.5, 1.5]), (4, [0.5, 2.5])])
def test_halves_of_maps_of_any_height(height, means):
    rows = torch.arange(float(height))[:, None] + torch.tensor([-1.0, 1.0])
    upper, lower = means
    assert halves(torch.stack([rows, -rows])[None]).tolist() == [[upper, -upper, lower, -lower]]


def test_bends_see_the_edges_of_each_axis_and_not_a_slope():
    bowl, slope = torch.tensor([1.0, 0, 0, 1]), torch.arange(4.0)
    maps = (bowl[:, None] + 3 * bowl + slope + 5 * slope[:, None])[None, None]
    torch.testing.assert_close(bends(maps), torch.tensor([[1.0, 3.0]]) / 2**0.5)


@pytest.mark.parametrize(("is_deep", "count"), [(False, 1024), (True, 3328)])
def test_the_summaries_start_with_the_features_that_train(is_deep, count):
    network, images = SwiftNet(**design_swift(16, 3, is_deep)), torch.randn(3, 3, 16, 16)
    network[0].fit(images)
    summaries = network.summarise(images)
    assert summaries.shape == (3, count)
    torch.testing.assert_close(summaries[:, :512], network(images))


def test_a_state_brings_its_levelling_or_takes_it_away():
    source, target = (SwiftNet(**design_swift(16, 3, False)) for _ in range(2))
    plain, source.levelling = source.state_dict(), torch.randn(1024, 512)
    target.load_state_dict(source.state_dict())
    assert torch.equal(target.levelling, source.levelling)
    target.load_state_dict(plain)
    assert target.levelling is None
