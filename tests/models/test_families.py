"""A quick part of benchmarks/families.py, and published files that are unusual or wrong."""

import json
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.models.backbones.base import measure_backbone
from neural_harmonics.models.backbones.levelled import choose_taps
from neural_harmonics.models.backbones.timm_models import TimmConfig
from neural_harmonics.models.pretrained import published_weights
from neural_harmonics.models.storage import EncoderState

pytestmark = pytest.mark.usefixtures("without_bfloat16")

families = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/families.py"))
VIT = {**families.VIT, "image_size": 32, "patch_size": 8}
TOWERS = {"vision_config": VIT, "text_config": families.TEXT}
SQUARE = {"height": 32, "width": 32}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number, shape in enumerate([(300, 300), (390, 261), (247, 383)]):
        blocks = Image.fromarray(rng.integers(30, 226, (7, 7, 3), dtype=np.uint8))
        blocks.resize(shape, Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def publish(folder, kind, settings=VIT, processor=None):
    torch.manual_seed(0)
    model = kind(kind.config_class(**settings)).eval()
    model.save_pretrained(folder)
    (processor or hf.ViTImageProcessor(size=SQUARE)).save_pretrained(folder)
    return model


def edit_weights(folder, edit):
    weights = safetensors.torch.load((file := folder / "model.safetensors").read_bytes())
    edit(weights)
    safetensors.torch.save_file(weights, file)


def edit_config(folder, **changes):
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    "name",
    [
        "vit_base_patch16_siglip_256",
        "cait_xxs24_224",
        "CLIPModel",
        "CLIPVisionModelWithProjection",
        "CLIPForImageClassification",
        "SiglipModel",
        "Siglip2Model",
        "Aimv2Model",
        "HieraModel",
        "TimmWrapperForImageClassification",
    ],
)
def test_a_family_agrees_with_its_library_and_is_stored_whole(name, photos, tmp_path):
    assert min(map(float, families.compare(name, tmp_path, photos, is_quick=True))) > 0.999
    size = 224 if name in ("Aimv2Model", "cait_xxs24_224") else 128
    encoder = nh.load(tmp_path, device="cpu", fit="stretch", image_size=size)
    images = torch.rand(2, 3, size, size)
    torch.testing.assert_close(EncoderState.of(encoder).build()(images), encoder(images))
    assert not [key for key in encoder.state_dict() if "text" in key]

    # Training counts operations, which a learned token once broke.
    assert measure_backbone(encoder.backbone, size, 3)[1] > 0
    assert all(parameter.requires_grad for parameter in encoder.parameters())


def test_the_comparison_notices_one_wrong_tensor(photos, tmp_path):
    pictures = [*map(Image.open, photos)]
    with torch.no_grad():
        theirs = families.publish_transformers("CLIPModel", tmp_path, pictures)(pictures).numpy()
    edit_weights(tmp_path, lambda weights: weights["vision_model.post_layernorm.bias"].zero_())
    assert families.least_cosines(nh.load(tmp_path).embed(photos), theirs)[1] < 0.999


@pytest.mark.usefixtures("no_report", "quick_finish")
def test_a_tower_is_trained_and_needs_its_folder_no_more(pixels, tmp_path):
    publish(model := tmp_path / "model", hf.CLIPModel, TOWERS)
    quick = {"steps": 1, "image_size": 32, "projector": [4], "device": "cpu"}
    expected = nh.train(pixels, tmp_path / "run", init=model, **quick).embed(pixels)
    shutil.rmtree(model)
    np.testing.assert_allclose(nh.load(tmp_path / "run").embed(pixels), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "settings", "tensor"),
    [
        (hf.CLIPModel, TOWERS, "visual_projection.weight"),
        (hf.SiglipModel, TOWERS, "vision_model.head.probe"),
        (hf.ViTModel, VIT, "pooler.dense.bias"),
        (hf.Dinov2Model, VIT, "layernorm.weight"),
    ],
)
def test_no_weight_is_left_at_random(kind, settings, tensor, tmp_path):
    publish(tmp_path, kind, settings)
    edit_weights(tmp_path, lambda weights: weights.pop(tensor))
    with pytest.raises(nh.HarmonicsError, match=f"lacks 1 of its model's tensors.*{tensor}"):
        nh.load(tmp_path)


def test_what_no_feature_depends_on_may_be_missing_or_unusual(vit_folder, pixels, tmp_path):
    shutil.copytree(vit_folder, tmp_path, dirs_exist_ok=True)
    edit_weights(tmp_path, lambda weights: weights.pop("embeddings.mask_token"))
    edit_config(tmp_path, return_dict=False)
    processor = tmp_path / "preprocessor_config.json"
    nested = {"image_processor": json.loads(processor.read_text())}
    processor.rename(tmp_path / "processor_config.json").write_text(json.dumps(nested))
    np.testing.assert_allclose(nh.load(tmp_path).embed(pixels), nh.load(vit_folder).embed(pixels))


def test_files_that_are_wrong_are_named(vit_folder, tmp_path):
    shutil.copytree(vit_folder, tmp_path, dirs_exist_ok=True)
    edit_config(tmp_path, patch_size=4)
    with pytest.raises(nh.HarmonicsError, match=r"has shape \(32, 3, 8, 8\).*needs \(32, 3, 4, 4"):
        nh.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"version https://git-lfs")
    with pytest.raises(nh.HarmonicsError, match="is damaged"):
        nh.load(tmp_path)


def test_a_repositorys_own_code_is_never_run(vit_folder, tmp_path):
    shutil.copytree(vit_folder, tmp_path, dirs_exist_ok=True)
    (tmp_path / "mine.py").write_text("raise SystemExit")
    edit_config(tmp_path, auto_map={"AutoConfig": "mine.Config", "AutoModel": "mine.Model"})
    assert nh.load(tmp_path).num_features == 32
    about = {"image_processor_type": "Mine", "auto_map": {"AutoImageProcessor": "mine.Mine"}}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(about))
    with pytest.raises(nh.HarmonicsError, match="needs code from its own repository"):
        nh.load(tmp_path)


@pytest.mark.parametrize("bands", [1, 5])
def test_a_model_that_is_not_for_colour_sees_its_bands_as_its_makers_say(bands, rng, tmp_path):
    scale = {"image_mean": [*np.linspace(0.2, 0.6, bands)], "image_std": [0.3] * bands}
    processor = hf.ViTImageProcessor(size=SQUARE, **scale)
    model = publish(tmp_path, hf.ViTModel, {**VIT, "num_channels": bands}, processor)
    images = rng.integers(0, 256, (3, 32, 32, bands), dtype=np.uint8)
    prepared = processor([*images], return_tensors="pt", input_data_format="channels_last")
    with torch.no_grad():
        theirs = model(**prepared)
    np.testing.assert_allclose(nh.load(tmp_path).embed(images), theirs.pooler_output, atol=1e-5)


@pytest.mark.parametrize("fit", [None, "stretch"])
def test_a_model_that_is_not_square_says_so(fit, tmp_path):
    processor = hf.ViTImageProcessor(size={"height": 64, "width": 32})
    publish(tmp_path, hf.ViTModel, {**VIT, "image_size": [64, 32]}, processor)
    with pytest.raises(nh.HarmonicsError, match=r"is not square.*64 px high and 32 wide"):
        nh.load(tmp_path, fit=fit)


@pytest.mark.usefixtures("quick_scores")
def test_a_model_that_keeps_each_images_shape_needs_a_fit_only_to_embed(colours, tmp_path):
    processor = hf.Siglip2ImageProcessor(max_num_patches=16, patch_size=8)
    publish(tmp_path, hf.Siglip2VisionModel, {**VIT, "num_patches": 16}, processor)
    with pytest.raises(nh.HarmonicsError, match=r"do not make its images square.*--fit stretch"):
        nh.load(tmp_path).embed(colours)
    assert nh.Classifier(tmp_path).fit(colours).evaluation_.accuracy.value > 0.9


def test_a_model_of_video_is_told_from_one_of_images(tmp_path):
    hf.VideoMAEConfig().save_pretrained(tmp_path)
    hf.VideoMAEImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(nh.HarmonicsError, match="such as frames or tiles"):
        nh.load(tmp_path)


@pytest.mark.parametrize("name", ["gmlp_ti16_224", "SwinForImageClassification"])
def test_a_size_that_a_model_cannot_take_is_blamed(name, photos, tmp_path):
    make = families.publish_timm if name in families.TIMM else families.publish_transformers
    make(name, tmp_path, [*map(Image.open, photos)])
    with pytest.raises(nh.HarmonicsError, match=r"cannot take 128 px.*--image-size 224"):
        nh.load(tmp_path, image_size=128)


def test_more_bands_reach_a_tower_unless_its_first_layer_is_fixed(rng, tmp_path):
    colour = rng.integers(0, 256, (2, 32, 32, 3), dtype=np.uint8)
    publish(tmp_path, hf.CLIPModel, TOWERS)
    encoder = nh.load(tmp_path)
    np.testing.assert_allclose(encoder.embed(np.tile(colour, 2)), encoder.embed(colour), atol=1e-4)
    publish(tmp_path, hf.BlipModel, TOWERS)
    with pytest.raises(nh.HarmonicsError, match="cannot be fitted to images of 6 bands"):
        nh.load(tmp_path).embed(np.tile(colour, 2))


def test_a_network_with_no_norm_for_its_maps_still_gives_them():
    config = TimmConfig("hiera_tiny_224", {"embed_dim": 8})
    assert choose_taps(config.build().eval(), config, torch.rand(1, 3, 224, 224))


def test_a_layer_whose_width_follows_the_tag_is_stored_and_exported(pixels, tmp_path, monkeypatch):
    def tagged(pretrained=False, **options):
        given = {name: options.get(name) for name in ("pretrained_cfg", "pretrained_cfg_overlay")}
        is_wide = timm.models.resolve_pretrained_cfg("test_resnet", **given).tag == "wide"
        return plain(pretrained, **options, stem_width=24 if is_wide else 16)

    plain = timm.models.model_entrypoint("test_resnet")
    monkeypatch.setitem(timm.models._registry._model_entrypoints, "test_resnet", tagged)
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"tag": "wide"})
    families.save_for_hf(model, tmp_path, safe_serialization=True)
    encoder = nh.load(tmp_path)
    exported = nh.load(nh.export(encoder, tmp_path / "again", format="timm"))
    np.testing.assert_allclose(exported.embed(pixels), encoder.embed(pixels), atol=1e-5)


def test_a_model_that_packs_a_batch_into_one_sequence_is_refused(tmp_path):
    publish(tmp_path, hf.PixtralVisionModel)
    with pytest.raises(nh.HarmonicsError, match="joins a batch's images into one row"):
        nh.load(tmp_path)


def test_training_starts_at_a_models_own_size_if_it_takes_no_other(tmp_path):
    publish(tmp_path, hf.Aimv2VisionModel)
    assert published_weights(str(tmp_path)).default_size(500) == 32
    publish(tmp_path, hf.ViTModel)
    assert published_weights(str(tmp_path)).default_size(500) == 224
