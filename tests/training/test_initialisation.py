"""Starting from weights. The models are tiny ones made here, so no test needs a network."""

import json
from argparse import Namespace

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf
from torch import nn

import neural_harmonics as nh
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.training.calibration import Calibrator
from neural_harmonics.training.stepper import Stepper

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish")

QUICK = {"steps": 2, "batch_size": 8, "projector": [8], "image_size": 16, "device": "cpu"}
MEAN, STD = torch.tensor([[0.2, 0.4, 0.6], [0.3, 0.2, 0.1]])[..., None, None]


def unit(pixels):
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255


def at_step_0(pixels, run, **options):
    return load_untrained(nh.train(pixels, run, **QUICK | options)).embed(pixels)


@pytest.fixture(scope="module")
def published():
    """Its BatchNorm statistics are not those of any data, so replacing them would show."""
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=5)
    for name, tensor in model.state_dict().items():
        if "running" in name:
            tensor.add_(torch.randn_like(tensor), alpha=0.02)
    return model.eval().requires_grad_(False)


def features(model, images):
    found = model.forward_head(model.forward_features(images), pre_logits=True)
    assert found.std(0).mean() > 0.01
    return found


def test_step_0_is_the_published_model_and_the_head_warms_up_first(
    published, pixels, tmp_path, monkeypatch
):
    scale = {"mean": MEAN.flatten().tolist(), "std": STD.flatten().tolist()}
    published.pretrained_cfg = {**published.pretrained_cfg, **scale}
    save_for_hf(published, tmp_path / "hub", safe_serialization=True)
    train_step, moved = Stepper.train_step, []

    def watched(self, step, progress):
        parts = (self.setup.encoder.backbone.bn1.bias, self.setup.encoder.projector[0].weight)
        before, terms = [part.clone() for part in parts], train_step(self, step, progress)
        moved.append([not torch.equal(*pair) for pair in zip(parts, before, strict=True)])
        return terms

    monkeypatch.setattr(Stepper, "train_step", watched)
    found = at_step_0(pixels, tmp_path / "run", init=tmp_path / "hub", steps=20)
    np.testing.assert_allclose(found, features(published, (unit(pixels) - MEAN) / STD), 1e-4, 1e-4)
    assert moved == [[False, True]] * 2 + [[True, True]] * 18
    trained = nh.load(tmp_path / "run").backbone
    assert torch.equal(trained.bn1.running_mean, published.bn1.running_mean)

    weights = load_file(tmp_path / "hub" / "model.safetensors")
    del weights["bn1.bias"]
    save_file(weights, tmp_path / "hub" / "model.safetensors")
    with pytest.raises(nh.HarmonicsError, match=r"bn1\.bias"):
        nh.train(pixels, tmp_path / "other", init=f"local-dir:{tmp_path / 'hub'}", **QUICK)
    nh.train(pixels, tmp_path / "run", resume=True)  # A run no longer needs what it began from.


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.backbone."])
def test_a_file_loads_whatever_wrapped_it(prefix, published, pixels, tmp_path):
    weights = {prefix + name: tensor for name, tensor in published.state_dict().items()}
    torch.save(
        {"state_dict": weights, "args": Namespace(rate=1), "best": np.float64(3)},
        tmp_path / "w.ckpt",
    )
    found = at_step_0(pixels, tmp_path / "run", init=tmp_path / "w.ckpt", backbone="test_resnet")
    usual = timm.models.get_pretrained_cfg("test_resnet")
    mean, std = torch.tensor([usual.mean, usual.std])[..., None, None]
    np.testing.assert_allclose(found, features(published, (unit(pixels) - mean) / std), 1e-4, 1e-4)


def test_three_bands_of_weights_spread_over_more(published, rng, tmp_path):
    save_file(published.state_dict(), file := tmp_path / "w.safetensors")
    encoder = nh.train(
        rng.random((8, 16, 16, 6)), tmp_path, init=file, backbone="test_resnet", **QUICK
    )
    first = load_untrained(encoder).backbone.conv1[0].weight
    torch.testing.assert_close(first, published.conv1[0].weight.repeat(1, 2, 1, 1) / 2)


class Payload:
    def __reduce__(self):
        return pytest.fail, ("The file's code was run.",)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: {k: v for k, v in w.items() if k != "bn1.bias"}, "lacks 1 .* bn1.bias"),
        (lambda w: {f"net.{k}": v for k, v in w.items()}, "has names like net.conv1"),
        (lambda w: {**w, "layer1.9.conv1.weight": w["bn1.bias"]}, "no place for layer1.9"),
        (lambda w: {**w, "bn1.bias": torch.zeros(1)}, r"bn1.bias has shape \(1,\)"),
        (lambda w: {**w, "module.bn1.bias": w["bn1.bias"]}, "holds both"),
        (lambda w: {"student": w, "teacher": w}, "keys are student, teacher"),
        (lambda w: {"model": w, "extra": Payload()}, "Python objects"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(change, message, published, pixels, tmp_path):
    torch.save(change(published.state_dict()), file := tmp_path / "w.pt")
    with pytest.raises(nh.HarmonicsError, match=message):
        nh.train(pixels, tmp_path / "run", init=file, backbone="test_resnet", **QUICK)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "resnet18.a1_in1"}, "Did you mean resnet18.a1_in1k"),
        ({"init": "weights.pth"}, "No such file"),
        ({"init": "./runs/first"}, "No such file"),
        ({"init": __file__}, "--backbone"),
        ({"init": __file__, "backbone": "compact"}, "damaged"),
        ({"init": "test_resnet", "backbone": "resnet18"}, "is a test_resnet, not a resnet18"),
        ({"backbone": "resnet18.a1_in1k"}, "--init resnet18.a1_in1k"),
    ],
)
def test_mistakes_are_named(options, message, pixels, tmp_path):
    with pytest.raises(nh.HarmonicsError, match=message):
        nh.train(pixels, tmp_path, **QUICK, **options)


def test_an_earlier_run_goes_on_with_its_projector_and_its_scale(trained, pixels, tmp_path):
    encoder = nh.train(pixels, tmp_path / "run", init=trained, steps=2, device="cpu")
    start, earlier = load_untrained(encoder), nh.load(trained)
    np.testing.assert_array_equal(start.embed(pixels), earlier.embed(pixels))
    assert torch.equal(start.projector[0].weight, earlier.projector[0].weight)
    for images, message in [(pixels / 255, "Rescale"), (pixels[..., :2], "have 2 bands")]:
        with pytest.raises(nh.HarmonicsError, match=message):
            nh.train(images, tmp_path / "other", init=trained, steps=2)


def test_a_run_never_replaces_the_weights_that_it_starts_from(run, pixels):
    for init in (run, run / "encoder.safetensors"):
        with pytest.raises(nh.HarmonicsError, match="which it starts from"):
            nh.train(pixels, run, init=init, overwrite=True, steps=1)
    assert (run / "encoder.safetensors").exists()


def test_harm_to_good_weights_is_reported(rng, tmp_path):
    """The classes differ only in colour, which the weights see and the views destroy."""
    labels = np.arange(256) % 2
    images = rng.random((256, 1, 1, 1)) * 0.8 + 0.1 + np.zeros((1, 8, 8, 3))
    images[..., 0] += 0.02 * labels[:, None, None]
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU())
    red_less_green = torch.tensor([[1.0, -1, 0], [-1, 1, 0]] * 2)[..., None, None]
    weights = {"0.weight": red_less_green, "0.bias": torch.ones(4)}
    torch.save(weights, tmp_path / "w.pt")
    options = QUICK | {"steps": 30, "learning_rate": 0.3, "augment": {"grey": 1}}
    nh.train(
        {"images": images, "labels": labels},
        tmp_path,
        backbone=module,
        init=tmp_path / "w.pt",
        **options,
    )
    first = json.loads((tmp_path / "checks.jsonl").read_text().splitlines()[0])
    assert first["backbone"]["knn_accuracy"] > 0.99
    assert nh.report(tmp_path)[0]["verdict"] == "worse than the start"


def test_a_transformers_classifier_gives_its_class_token(pixels, tmp_path):
    import transformers

    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    model = transformers.ViTForImageClassification(config).eval().requires_grad_(False)
    model.save_pretrained(hub := tmp_path / "hub")
    scale = {"image_mean": MEAN.flatten().tolist(), "image_std": STD.flatten().tolist()}
    (hub / "preprocessor_config.json").write_text(json.dumps(scale))
    tokens = model.vit((unit(pixels) - MEAN) / STD, interpolate_pos_encoding=True)[0]
    np.testing.assert_allclose(
        at_step_0(pixels, tmp_path / "run", init=hub), tokens[:, 0], 1e-4, 1e-4
    )


@pytest.mark.parametrize(
    ("last_blocks", "expected"), [(None, {2, 3}), (1, {3}), ("all", {0, 1, 2, 3})]
)
def test_only_a_transformers_last_blocks_are_trained(
    vit_folder, pixels, tmp_path, last_blocks, expected
):
    encoder = nh.train(pixels, tmp_path, init=vit_folder, last_blocks=last_blocks, **QUICK)
    before, after = (e.backbone.state_dict() for e in (load_untrained(encoder), encoder))
    moved = " ".join(name for name in before if not torch.equal(before[name], after[name]))
    assert {block for block in range(4) if f"layer.{block}." in moved} == expected
    assert ("embeddings" in moved) == (last_blocks == "all")
    assert all(parameter.requires_grad for parameter in encoder.parameters())


def test_last_blocks_is_refused_for_a_network_that_has_none(timm_folder, pixels, tmp_path):
    with pytest.raises(nh.HarmonicsError, match="is for a transformer"):
        nh.train(pixels, tmp_path, init=timm_folder, last_blocks=2, **QUICK)


def test_a_config_from_before_last_blocks_still_trains_the_whole_network(
    vit_folder, pixels, tmp_path
):
    nh.train(pixels, tmp_path / "old", init=vit_folder, **QUICK)
    config = tmp_path / "old" / "config.yaml"
    config.write_text(config.read_text().replace("last_blocks: 2\n", ""))
    nh.train(pixels, tmp_path / "again", config=config)
    assert "last_blocks: all" in (tmp_path / "again" / "config.yaml").read_text()


def test_levelling_a_trained_transformer_leaves_its_projectors_outputs(
    vit_folder, stripes, tmp_path, monkeypatch
):
    level, images, outputs = Calibrator.level, stripes["images"], []

    def watched(self, *arguments):
        outputs.append([self.encoder.embed(images, layer=n) for n in ("backbone", "projector")])
        level(self, *arguments)

    monkeypatch.setattr(Calibrator, "level", watched)
    monkeypatch.setattr("neural_harmonics.classify.selection.Selector._choose", lambda *_, **__: -1)
    nh.train(images, tmp_path, init=vit_folder, **QUICK | {"steps": 20, "precision": "float32"})
    encoder, ((features, projected),) = nh.load(tmp_path), outputs
    assert not np.allclose(encoder.embed(images), features, atol=0.1)
    np.testing.assert_allclose(encoder.embed(images, layer="projector"), projected, atol=1e-3)
