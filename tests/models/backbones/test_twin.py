import pytest
import torch
from torch.nn import functional

from neural_harmonics.models.backbones import backbone_config
from neural_harmonics.models.backbones.twin import TwinBlock, TwinStem, _centre, _fold


def fitted(name, size, channels=3):
    torch.manual_seed(0)
    network = backbone_config(name).for_images(size, channels).build()
    network.stem.fit(images := torch.randn(6, channels, size, size).cumsum(3))
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network, images


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(
    ("name", "size", "channels"),
    [("twin", 32, 3), ("twin", 16, 1), ("twin_deep", 24, 13), ("twin_wide", 32, 3)],
)
def test_mirroring_changes_no_summary_and_turning_over_does(name, size, channels, is_training):
    network, images = fitted(name, size, channels)
    summaries = network.train(is_training).summarise(images)
    torch.testing.assert_close(network.summarise(images.flip(3)), summaries, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(network.summarise(images.flip(2)), summaries, atol=1e-2)


@pytest.mark.parametrize(
    ("name", "count"),
    [("twin", 1216), ("twin_deep", 1600), ("twin_wide", 3296), ("twin_large", 4288)],
)
def test_the_summaries_start_with_the_features_that_train(name, count):
    network, images = fitted(name, 16)
    summaries = network.summarise(images)
    assert summaries.shape == (6, count)
    torch.testing.assert_close(summaries[:, :512], network(images))


def test_the_centre_is_a_gaussian_mean_over_both_twins():
    maps, places = torch.rand(2, 6, 5, 5), (torch.arange(5) - 2) / 5
    bell = torch.distributions.Normal(0, 0.25).log_prob(places).exp()
    means = (maps * bell * bell[:, None]).sum((2, 3)) / bell.sum() ** 2
    torch.testing.assert_close(_centre(_fold(maps)), (means[:, :3] + means[:, 3:]) / 2)


def test_a_twin_is_its_filter_applied_to_the_mirror_image():
    torch.manual_seed(0)
    block, maps = TwinBlock(4, 6, 3, 1, 1).eval(), torch.randn(2, 4, 5, 5)
    twins, folded = torch.tensor([1, 0, 2, 3]), block(maps, torch.tensor([1, 0, 2, 3]))

    def plain(inputs):
        return functional.gelu(block.norm(block.convolution(inputs)))

    torch.testing.assert_close(folded[..., ::2], plain(maps))
    torch.testing.assert_close(folded[..., 1::2], plain(maps[:, twins].flip(3)).flip(3))


@pytest.mark.parametrize("scale", [0, 1], ids=["blank", "white noise"])
def test_the_stem_keeps_even_and_odd_filters_apart_where_variances_tie(scale):
    stem = TwinStem(1, 32, 4, 2, keeps_colour=True)
    stem.fit(scale * torch.eye(16).view(16, 1, 4, 4))
    torch.testing.assert_close(stem.filters[stem.twins], stem.filters.flip(3))
    assert torch.linalg.matrix_rank(stem.filters.flatten(1)) == 16


def test_the_stem_evens_out_strong_contrasts_and_leaves_faint_ones_and_colours():
    stem = TwinStem(1, 4, 2, 2, keeps_colour=True)
    flat, edge = torch.ones(1, 2, 2) / 4, torch.tensor([[[1.0, -1], [1, -1]]]) / 4
    stem.filters.copy_(torch.stack([flat, edge, -flat, -edge]))
    for contrast, evened in [(1e-3, 1e-3 / 0.6**0.5), (100, 1)]:
        patch = 4 * (3 * flat - contrast * edge)
        maps = stem(functional.pad(patch[None], [1] * 4))[0, :, 1, 1]
        torch.testing.assert_close(maps, torch.tensor([3.0, 0, 0, evened]), rtol=1e-3, atol=1e-6)


def test_it_trains_in_bfloat16_much_as_in_float32():
    network, images = fitted("twin_deep", 16)
    exact = network(images)
    with torch.autocast("cpu"):
        features = network(images)
    assert features.dtype == torch.bfloat16
    assert (features - exact).norm() < 0.1 * exact.norm()
    gradients = torch.autograd.grad(features.square().sum(), [*network.parameters()])
    assert all(each.isfinite().all() and each.any() for each in gradients)
