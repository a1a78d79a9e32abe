"""Published models against their makers' own pipelines. They are tiny, and made here."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
import transformers as hf
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.opening import open_contents
from neural_harmonics.models.storage import EncoderState, load_untrained

pytestmark = pytest.mark.usefixtures("without_bfloat16")

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
VIT = {**SMALL, "intermediate_size": 16, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
SCALE = {"image_mean": [0.2, 0.4, 0.6], "image_std": [0.3, 0.2, 0.1]}


def class_token(output):
    return output.last_hidden_state[:, 0]


def pooler(output):
    return output.pooler_output.flatten(1)


# For each: its config, its processor, and where its makers take the features from.
MODELS = {
    "dinov2": (
        lambda: hf.Dinov2Config(**SMALL, image_size=32, patch_size=8),
        lambda: hf.BitImageProcessor(size={"shortest_edge": 37}, crop_size=SQUARE, **SCALE),
        pooler,
    ),
    "mae": (lambda: hf.ViTMAEConfig(**VIT), lambda: hf.ViTImageProcessor(size=SQUARE), class_token),
    "ijepa": (
        lambda: hf.IJepaConfig(**VIT),
        lambda: hf.ViTImageProcessor(size=SQUARE, do_normalize=False),
        lambda output: output.last_hidden_state.mean(1),
    ),
    "mobilevit": (
        lambda: hf.MobileViTConfig(
            hidden_sizes=[8] * 3,
            neck_hidden_sizes=[8] * 7,
            num_attention_heads=2,
            initializer_range=0.5,
        ),
        lambda: hf.MobileViTImageProcessor(size={"shortest_edge": 36}, crop_size=SQUARE),
        pooler,
    ),
    "crop_pct": (
        lambda: hf.ConvNextConfig(hidden_sizes=[8] * 4, depths=[1] * 4, initializer_range=0.2),
        lambda: hf.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.8, **SCALE),
        pooler,
    ),
    "scaled twice": (
        lambda: hf.ViTConfig(**VIT),
        lambda: hf.EfficientNetImageProcessor(size=SQUARE, include_top=True, **SCALE),
        pooler,
    ),
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Smooth pictures in several shapes, some of which leave an odd margin."""
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number, shape in enumerate([(32, 32), (90, 61), (47, 83), (20, 27), (75, 70)]):
        blocks = Image.fromarray(rng.integers(30, 226, (7, 7, 3), dtype=np.uint8))
        blocks.resize(shape, Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def publish(folder, config, processor):
    torch.manual_seed(0)
    hf.AutoModel.from_config(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def assert_alike(ours, theirs):
    """Within a twentieth of the differences between images, since resizing rounds pixels."""
    theirs = np.asarray(theirs)
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs - theirs.mean(0))


@pytest.mark.parametrize("name", MODELS)
def test_a_transformers_model_gives_its_makers_features(name, photos, tmp_path, capsys):
    config, processor, take = MODELS[name]
    publish(tmp_path, config(), processor())
    model = hf.AutoModel.from_pretrained(tmp_path, **({"mask_ratio": 0.0} if name == "mae" else {}))
    with torch.no_grad():
        expected = take(model(**processor()([*map(Image.open, photos)], return_tensors="pt")))
    encoder = nh.load(tmp_path, device="cpu")
    features = encoder.embed(photos)
    assert_alike(features, expected)
    np.testing.assert_array_equal(encoder.embed(photos), encoder.embed(photos))
    np.testing.assert_allclose(EncoderState.of(encoder).build().embed(photos), features, atol=1e-5)

    nh.train(
        photos, tmp_path / "run", init=tmp_path, steps=1, image_size=32, projector=[4], device="cpu"
    )
    start, images = (
        load_untrained(nh.load(tmp_path / "run", device="cpu")),
        torch.rand(2, 3, 32, 32),
    )
    torch.testing.assert_close(start(images), encoder(images))
    assert "constant" not in capsys.readouterr().err


@torch.no_grad()
def test_a_timm_model_gives_its_makers_features_and_exports_as_itself(
    timm_folder, photos, tmp_path
):
    def documented(folder):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(Image.open(path)) for path in photos]))

    ours = nh.embed(timm_folder, photos, tmp_path / "e.npy", precision="float32")
    assert_alike(ours, documented(timm_folder))
    assert_alike(ours, documented(nh.export(timm_folder, tmp_path / "again", format="timm")))


def test_a_way_of_resizing_that_we_cannot_repeat_is_refused_until_a_fit_is_chosen(photos, tmp_path):
    # It resizes to less than its crop, and pads the rest.
    processor = hf.BitImageProcessor(size={"shortest_edge": 24}, crop_size=SQUARE)
    publish(tmp_path, MODELS["dinov2"][0](), processor)
    with pytest.raises(nh.HarmonicsError, match="--fit stretch"):
        nh.load(tmp_path).embed(photos)
    assert nh.load(tmp_path, fit="pad").embed(photos).shape == (5, 16)


def test_fit_and_image_size_replace_the_makers_but_not_a_runs(timm_folder, trained):
    edges = np.zeros((2, 32, 32, 3), np.uint8)
    edges[1, 0] = 255
    assert np.array_equal(*nh.load(timm_folder).embed(edges))
    assert not np.allclose(*nh.load(timm_folder, fit="stretch").embed(edges))
    assert nh.load(timm_folder, image_size=48).preprocessing.size == 48
    with pytest.raises(nh.HarmonicsError, match="sees images at 16 px"):
        nh.load(trained, image_size=48)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_grey_deep_and_many_band_images(library, timm_folder, rng, tmp_path, capsys):
    folder = (
        timm_folder
        if library == "timm"
        else publish(tmp_path, *(make() for make in MODELS["dinov2"][:2]))
    )
    encoder, grey = (
        nh.load(folder, fit="stretch"),
        rng.integers(0, 256, (4, 32, 32), dtype=np.uint8),
    )
    expected = encoder.embed(np.stack([grey] * 3, -1))
    np.testing.assert_array_equal(encoder.embed(grey), expected)
    assert "own range" not in capsys.readouterr().err
    np.testing.assert_allclose(encoder.embed(1000 + grey * np.uint16(12)), expected, atol=1e-4)
    assert "scaled by its own range" in capsys.readouterr().err

    # Six bands are two copies of RGB, and each copy of the first filters has half the weight.
    colour = rng.integers(0, 256, (4, 32, 32, 3), dtype=np.uint8)
    standard = (colour - colour.mean((0, 1, 2))) / colour.std((0, 1, 2))
    with torch.no_grad():
        expected = encoder.backbone(
            torch.tensor(standard, device=encoder.device).float().movedim(3, 1)
        )
    bands = np.tile(colour, 2)
    settled = encoder.settled_on(open_contents(bands).whole())
    np.testing.assert_allclose(settled.embed(bands), expected.cpu(), atol=1e-4)
    np.testing.assert_allclose(encoder.embed(bands), encoder.embed(colour), atol=1e-4)


def test_opening_a_model_leaves_the_random_state_alone(timm_folder):
    before = torch.get_rng_state()
    nh.load(timm_folder)
    assert torch.equal(torch.get_rng_state(), before)


def test_a_run_wins_over_a_model_of_its_name(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained, "resnet18")
    assert nh.load("resnet18").run == tmp_path / "resnet18"


def test_sharp_edges_do_not_widen_the_range_of_deep_images(timm_folder, rng):
    images = 65535 * rng.integers(0, 2, (4, 16, 16), dtype=np.uint16)
    scale = nh.load(timm_folder).settled_on(open_contents(images).whole()).preprocessing
    assert (scale.low, scale.high) == ([0] * 3, [65535] * 3)


def test_an_onnx_export_takes_an_image_as_it_is_or_as_its_makers_crop_it(
    timm_folder, photos, tmp_path
):
    session = onnxruntime.InferenceSession(
        nh.export(timm_folder, tmp_path / "m.onnx", format="onnx")
    )
    photos = photos[1:]  # The first has the file's own size, so it counts as cropped already.
    expected = nh.embed(timm_folder, photos, precision="float32")
    crop = timm.data.create_transform(32, crop_pct=0.8, interpolation="bicubic", normalize=False)
    for prepare in (lambda image: np.asarray(image).transpose(2, 0, 1), crop):
        images = (np.asarray(prepare(Image.open(path).convert("RGB"))) for path in photos)
        found = [session.run(None, {"images": np.float32(x[None] / 255)})[0] for x in images]
        assert_alike(np.concatenate(found), expected)


def test_a_run_outlives_the_renaming_of_a_models_tensors(vit_folder, pixels):
    """The published file has the names that transformers 4 gave its modules."""
    encoder = nh.load(vit_folder)
    old = safetensors.torch.load_file(vit_folder / "model.safetensors")
    assert old.keys() != encoder.backbone.model.state_dict().keys()
    tensors = {f"backbone.model.{name}": tensor for name, tensor in old.items()}
    stored = EncoderState.of(encoder)._replace(tensors=tensors)
    np.testing.assert_array_equal(stored.build().embed(pixels), encoder.embed(pixels))


@pytest.mark.parametrize("key", ["comment", "attn_implementation", "_attn_implementation"])
def test_no_kernel_is_fetched_to_open_train_or_restore_a_model(
    key, vit_folder, tmp_path, monkeypatch
):
    def fetch(*_, **__):
        pytest.fail("transformers was asked for compiled kernels")

    for name in ("kernelize", "lazy_import_flash_attention"):
        monkeypatch.setattr(f"transformers.modeling_utils.{name}", fetch)
    file = shutil.copytree(vit_folder, tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: "kernels-community/attention"}))
    encoder = nh.load(file.parent).train()
    old = safetensors.torch.load_file(vit_folder / "model.safetensors")
    tensors = {f"backbone.model.{name}": tensor for name, tensor in old.items()}
    restored = EncoderState.of(encoder)._replace(tensors=tensors).build().train()
    assert not any(each.backbone.model.use_kernels for each in (encoder, restored))
