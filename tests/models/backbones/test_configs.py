import json

import pytest
import torch
from torch import nn

from neural_harmonics.models.backbones import backbone_config, backbone_config_from_json
from neural_harmonics.models.backbones.base import measure_backbone
from neural_harmonics.models.backbones.compact import WhiteningStem
from neural_harmonics.models.encoder import build_projector


def built(name, size, channels=3):
    return backbone_config(name).for_images(size, channels).build()


@pytest.mark.parametrize(
    ("size", "channels"), [(8, 1), (17, 2), (28, 1), (32, 3), (64, 13), (224, 3)]
)
def test_our_networks_suit_any_size(size, channels):
    features = built("compact", size, channels)(torch.zeros(2, channels, size, size))
    assert features.shape[1] == 512
    assert 2 <= features.shape[2] <= 6
    for name in ("swift", "swift_deep", "twin", "twin_deep"):
        assert built(name, size, channels)(torch.zeros(2, channels, size, size)).shape == (2, 512)


@pytest.mark.parametrize("name", ["resnet18", "resnet10t"])
@pytest.mark.parametrize(("size", "grid"), [(32, 4), (224, 7)])
def test_resnets_get_a_small_stem_only_for_small_images(name, size, grid):
    assert built(name, size).forward_features(torch.zeros(2, 3, size, size)).shape[2] == grid


def test_width_and_operations_are_measured():
    assert measure_backbone(nn.Conv2d(3, 7, 1), 10, 3) == (7, 2 * 100 * 3 * 7)


def test_the_stem_whitens_patches():
    noise = 30 * torch.randn(400, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    images = noise + noise.roll(1, -1) + noise.roll(1, 1)
    stem = WhiteningStem(3, 16, 4, 2)
    stem.fit(images)
    positive, negative = stem(images)[..., 1:-1, 1:-1].chunk(2, dim=1)
    responses = (positive - negative).transpose(0, 1).flatten(1)
    torch.testing.assert_close(torch.cov(responses), torch.eye(8), atol=0.06, rtol=0)


def test_projectors_of_any_depth():
    kinds = [type(layer) for layer in build_projector(4, [8, 6])]
    assert kinds == [nn.Linear, nn.BatchNorm1d, nn.ReLU, nn.Linear]
    for widths in [(), (3,), (9, 8, 7, 6)]:
        assert build_projector(4, widths)(torch.zeros(2, 4)).shape[1] == (4, *widths)[-1]


@pytest.mark.parametrize("name", ["compact", "swift_deep", "twin_deep", "resnet18", "test_vit"])
def test_a_config_comes_back_from_its_json(name):
    config = backbone_config(name).for_images(32, 2)
    assert backbone_config_from_json(json.loads(json.dumps(config.to_json()))) == config
