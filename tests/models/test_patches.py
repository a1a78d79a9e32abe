import numpy as np
import pytest
import torch
import transformers
from torch import nn

import neural_harmonics as nh
from neural_harmonics.models.backbones import CustomConfig, backbone_config
from neural_harmonics.models.backbones.patches import Patches

pytestmark = pytest.mark.usefixtures("without_bfloat16")


def grids_of(encoder, images):
    runtime = encoder.giving("patches").extractor().runtime
    with runtime.running(len(images)):
        return runtime.summarise(images)


@pytest.mark.parametrize("runtime", ["torch", "openvino"])
def test_a_transformers_patches_are_its_last_tokens(vit_folder, rng, runtime):
    images = rng.integers(0, 256, (3, 32, 32, 3), dtype=np.uint8)
    inputs = transformers.AutoImageProcessor.from_pretrained(vit_folder)(
        [*images], return_tensors="pt"
    )
    with torch.no_grad():
        tokens = transformers.AutoModel.from_pretrained(vit_folder)(**inputs).last_hidden_state
    found = grids_of(nh.load(vit_folder, device="cpu").with_arithmetic(library=runtime), images)
    np.testing.assert_allclose(found, tokens[:, 1:].reshape(3, 4, 4, 32), atol=1e-3)


def test_an_adapted_encoder_has_its_models_patches(vit_folder, stripes):
    adapted, images = nh.adapt(vit_folder, stripes["images"], device="cpu"), stripes["images"][:4]
    assert adapted.levelling() is not None
    expected = grids_of(nh.load(vit_folder, device="cpu"), images)
    np.testing.assert_allclose(grids_of(adapted, images), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "size", "shape"),
    [
        ("twin", 32, (4, 512)),
        ("swift", 64, (4, 256)),
        ("compact", 32, (4, 512)),
        ("resnet10t", 128, (8, 256)),
    ],
)
def test_the_deepest_map_that_is_fine_enough_is_taken(name, size, shape):
    torch.manual_seed(0)
    config = backbone_config(name).for_images(size, 3)
    if hasattr(network := config.build(), "fit"):
        network.fit(*torch.randn(2, 16, 3, size, size))
    assert Patches(network.eval(), config, True).checked_shape(3, size) == shape


class Tokens(nn.Module):
    def __init__(self, arrange):
        super().__init__()
        self.arrange = arrange

    def forward(self, images):
        return self.arrange(nn.functional.avg_pool2d(images, 4))


@pytest.mark.parametrize(
    "arrange",
    [lambda maps: maps.mean((2, 3)), lambda maps: maps.mT.flatten(2).mT, lambda maps: maps.flip(3)],
    ids=["pooled", "by columns", "mirrored"],
)
def test_features_that_cannot_be_placed_are_refused(arrange):
    config = CustomConfig("Tokens")
    assert Patches(Tokens(lambda maps: maps.flatten(2).mT), config, True).checked_shape(3, 32) == (
        8,
        3,
    )
    with pytest.raises(nh.HarmonicsError, match="Tokens gives no features that can be placed"):
        Patches(Tokens(arrange), config, True).checked_shape(3, 32)
