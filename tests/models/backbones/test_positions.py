import shutil

import numpy as np
import pytest
import timm
import torch
import transformers as hf
from PIL import Image
from timm.models._hub import save_for_hf

import neural_harmonics as nh
from neural_harmonics.models.backbones.positions import holds_positions
from neural_harmonics.models.identity import is_same_model
from neural_harmonics.models.pretrained import published_weights
from neural_harmonics.models.storage import EncoderState, load_untrained

pytestmark = pytest.mark.usefixtures("without_bfloat16")

LAYERS = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
# As with DINOv2, the stored grid is finer than that of the makers' images.
GRID, PATCH, OWN = 11, 8, 56
VIT = {**LAYERS, "intermediate_size": 8, "image_size": GRID * PATCH, "patch_size": PATCH}
TEXT = {**LAYERS, "intermediate_size": 8}


def publish(folder, kind=hf.Dinov2Model, settings=VIT):
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval()
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.5)
    model.save_pretrained(folder)
    hf.ViTImageProcessor(size={"height": OWN, "width": OWN}).save_pretrained(folder)
    return model


def table_of(network):
    weights = network.state_dict()
    (name,) = (name for name in weights if holds_positions(name) and "text" not in name)
    return weights[name].flatten(0, -2).numpy()


def shrunk_by_pillow(table, side):
    tokens, grid = np.split(table, [len(table) - GRID**2])
    planes = (Image.fromarray(plane.reshape(GRID, GRID)) for plane in grid.T)
    resized = [np.ravel(plane.resize((side, side), Image.Resampling.BICUBIC)) for plane in planes]
    return np.vstack([tokens, np.transpose(resized)])


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (hf.Dinov2Model, VIT),
        (hf.DeiTModel, VIT),
        (hf.SiglipVisionModel, VIT),
        (hf.CLIPModel, {"vision_config": VIT, "text_config": TEXT}),
        (
            hf.FlavaModel,
            {
                "image_config": VIT,
                "text_config": TEXT,
                "multimodal_config": TEXT,
                "init_codebook": False,
            },
        ),
    ],
)
@pytest.mark.parametrize("size", [32, 45])
def test_positions_are_averaged_and_a_run_stores_them(kind, settings, size, tmp_path):
    expected = shrunk_by_pillow(table_of(publish(tmp_path, kind, settings)), size // PATCH)
    encoder, images = nh.load(tmp_path, device="cpu", image_size=size), torch.rand(2, 3, size, size)
    np.testing.assert_allclose(table_of(encoder), expected, atol=1e-5)
    assert torch.equal(EncoderState.of(encoder).build()(images), encoder(images))


def test_timm_averages_positions_in_the_same_way(tmp_path):
    shape = {"img_size": GRID * PATCH, "patch_size": PATCH, "embed_dim": 6, "depth": 1}
    model = timm.create_model("vit_small_patch14_dinov2", **shape)
    save_for_hf(model, tmp_path, model_args=shape, safe_serialization=True)
    ours = table_of(nh.load(tmp_path, device="cpu", image_size=32))
    np.testing.assert_allclose(ours, shrunk_by_pillow(table_of(model), 4), atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "size"),
    [
        (hf.Dinov2Model, VIT, OWN),
        (hf.Dinov2Model, VIT, 96),
        # The library puts rows after this one's grid, and the next one's bias follows the size.
        (hf.YolosModel, {**VIT, "image_size": [88, 88], "num_detection_tokens": 2}, 32),
        (
            hf.BeitModel,
            {**VIT, "use_absolute_position_embeddings": True, "use_relative_position_bias": True},
            32,
        ),
    ],
)
def test_the_librarys_way_stays_at_the_makers_size_and_where_ours_does_not_apply(
    kind, settings, size, tmp_path
):
    model, images = publish(tmp_path, kind, settings), torch.randn(2, 3, size, size)
    ours = published_weights(str(tmp_path)).build(size, 3)[1](images)
    assert torch.equal(ours, model(images, interpolate_pos_encoding=True).pooler_output)


def test_one_opened_model_gives_any_sizes_in_any_order(tmp_path):
    publish(folder := tmp_path / "model")
    images = {size: torch.randn(2, 3, size, size) for size in (24, OWN, 40)}
    alone = {size: published_weights(str(folder)).build(size, 3)[1] for size in images}
    weights = published_weights(str(folder))
    folder.rename(tmp_path / "gone")
    for size in images:
        weights.build(size, 3)[1].double().requires_grad_(False)
    networks = {size: weights.build(size, 3)[1] for size in images}
    for size, network in networks.items():
        assert torch.equal(network(images[size]), alone[size](images[size]))
        assert all(each.requires_grad for each in network.parameters())
    assert len({each.model.layernorm.weight.data_ptr() for each in networks.values()}) == 1


def test_a_model_is_the_same_at_any_size(vit_folder, tmp_path):
    publish(tmp_path)
    small = nh.load(vit_folder, image_size=16)
    assert is_same_model(small, nh.load(vit_folder))
    assert not is_same_model(small, nh.load(tmp_path))
    changed = nh.load(vit_folder)
    changed.backbone.model.layernorm.bias.data += 1
    assert not is_same_model(small, changed)


@pytest.mark.usefixtures("no_report", "quick_finish")
def test_training_starts_from_the_averaged_positions_with_any_views_and_bands(rng, tmp_path):
    expected = shrunk_by_pillow(table_of(publish(folder := tmp_path / "model")), 4)
    images = rng.integers(0, 256, (16, 32, 32, 5), dtype=np.uint8)
    quick = {"steps": 1, "image_size": 32, "projector": [4], "device": "cpu"}
    nh.train(images, tmp_path / "run", init=folder, method="dino", **quick)
    shutil.rmtree(folder)
    start = load_untrained(nh.load(tmp_path / "run", device="cpu"))
    np.testing.assert_allclose(table_of(start), expected, atol=1e-5)
