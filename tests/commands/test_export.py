import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.data.resizing import EvalTransform, make_square
from neural_harmonics.exporting import to_onnx, to_timm
from neural_harmonics.exporting.squaring import taking_any_size
from neural_harmonics.models.pretrained import published_weights

pytestmark = pytest.mark.usefixtures("no_report")

QUICK = {"steps": 2, "batch_size": 4, "projector": [8], "device": "cpu", "optimizer": "adamw"}


@pytest.mark.parametrize(
    ("backbone", "size", "shape", "fit"),
    [
        ("resnet10t", 72, (90, 80, 3), "stretch"),
        ("resnet18", 12, (12, 12, 3), "stretch"),
        ("test_vit", 32, (64, 96), "crop"),
    ],
)
def test_stock_timm_and_its_transform_give_our_embeddings(
    backbone, size, shape, fit, rng, tmp_path
):
    images = rng.integers(0, 256, (4, *shape), dtype=np.uint8)
    if fit == "crop":  # timm resizes first, so only the filter's reach at the cut differs.
        images[:, :, 14:18] = images[:, :, 78:82] = 0
    encoder = nh.train(images, tmp_path, backbone=backbone, image_size=size, fit=fit, **QUICK)
    assert cli.main(["export", str(tmp_path), "--format", "timm", "--out", f"{tmp_path}/t"]) == 0

    model = timm.create_model(f"local-dir:{tmp_path}/t", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        found = model(torch.stack([transform(Image.fromarray(image)) for image in images]))
    np.testing.assert_allclose(found, encoder.embed(images), 1e-3, 1e-4)
    with pytest.raises(nh.HarmonicsError, match="--overwrite"):
        nh.export(tmp_path, tmp_path / "t", format="timm")
    if backbone == "resnet18":
        with pytest.raises(nh.HarmonicsError, match="the run that it was exported from"):
            published_weights(f"{tmp_path}/t")
    else:
        assert published_weights(f"{tmp_path}/t").default_size(500) == size


def test_onnxruntime_gives_our_embeddings(run, pixels, tmp_path):
    path = nh.export(run, tmp_path / "model.onnx", format="onnx")
    images = np.moveaxis(pixels, 3, 1).astype(np.float32) / 255
    found = onnxruntime.InferenceSession(path).run(["embeddings"], {"images": images})[0]
    np.testing.assert_allclose(found, nh.load(run).embed(pixels), 1e-3, 1e-4)
    assert b"site-packages" not in path.read_bytes()


def test_onnx_takes_ones_own_module_and_says_how_deep_bands_are_scaled(rng, tmp_path):
    images = rng.integers(100, 4096, (5, 16, 16, 5), dtype=np.uint16)
    encoder = nh.train(images, tmp_path, backbone=nn.Conv2d(5, 6, 3), **QUICK)
    session = onnxruntime.InferenceSession(nh.export(encoder, tmp_path / "m.onnx", format="onnx"))
    about = json.loads(session.get_modelmeta().custom_metadata_map["neural_harmonics"])
    unit = (images - np.array(about["low"])) / np.subtract(about["high"], about["low"])
    found = session.run(None, {"images": np.moveaxis(unit, 3, 1).astype(np.float32)})[0]
    np.testing.assert_allclose(found, encoder.embed(images), 1e-3, 1e-4)


def test_what_cannot_be_exported_writes_nothing(run, pixels, tmp_path, monkeypatch):
    for format, message in [("timm", "--format onnx"), ("onnx", r"\.onnx"), ("tf", "timm, onnx")]:
        with pytest.raises(nh.HarmonicsError, match=message):
            nh.export(run, tmp_path / "out", format=format)
    encoder = nh.train(pixels, tmp_path / "run", backbone="test_convnext", image_size=32, **QUICK)
    monkeypatch.setattr(
        to_timm, "cpu_copies", lambda state: {k: -v.contiguous() for k, v in state.items()}
    )
    with pytest.raises(nh.HarmonicsError, match="does not give the encoder's own features"):
        nh.export(encoder, tmp_path / "out", format="timm")
    assert not (tmp_path / "out").exists()


def test_weights_that_no_onnx_file_holds_are_refused_before_the_trace(run, tmp_path, monkeypatch):
    monkeypatch.setattr(to_onnx, "_traced", lambda *_: pytest.fail("it was traced"))
    encoder = nh.load(run, device="cpu")
    encoder.backbone.vast = nn.Buffer(torch.zeros(1).expand(600_000_000))
    with pytest.raises(nh.HarmonicsError, match=r"has 2\.4 GB of weights.*smaller"):
        to_onnx.export_onnx(encoder, tmp_path / "m.onnx", overwrite=False)


@pytest.mark.usefixtures("quick_scores")
def test_a_file_with_the_right_features_and_wrong_probabilities_is_not_kept(
    colours, tmp_path, monkeypatch
):
    encoder = nh.train(colours, tmp_path, backbone=nn.Conv2d(3, 6, 3), **QUICK)
    classifier, forward = nh.Classifier(encoder).fit(colours), to_onnx._Classifying.forward

    def misordered(self, images):
        probabilities, *others = forward(self, images)
        return probabilities.roll(1, 1), *others

    monkeypatch.setattr(to_onnx._Classifying, "forward", misordered)
    with pytest.raises(nh.HarmonicsError, match="does not give the classifier's own outputs"):
        classifier.export(tmp_path / "m.onnx")
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("fit", "transform"),
    [
        *((fit, None) for fit in ("stretch", "pad", "fold")),
        ("fold", EvalTransform(1.0, "bicubic", "floor")),
        ("crop", EvalTransform(0.875, "bicubic", "floor")),
        ("crop", EvalTransform(0.8, "bilinear", "round")),
        ("stretch", EvalTransform(0.9, "bicubic", "round")),
    ],
)
def test_the_file_makes_any_image_square_as_pillow_does(trained, rng, capfd, fit, transform):
    how = replace(nh.load(trained).preprocessing, size=24, fit=fit, transform=transform)
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 20]> '
        "same (float[N, 3, 24, 24] squares) => (float[N, 3, 24, 24] b) {b = Identity(squares)}"
    )
    session = onnxruntime.InferenceSession(taking_any_size(model, how).SerializeToString())
    for shape in [(24, 24), (9, 14), (61, 47), (30, 200), (301, 31), (24, 100), (1, 1)]:
        image = rng.integers(60, 196, (*shape, 3), np.uint8)
        (seen,) = session.run(None, {"images": np.float32(image.transpose(2, 0, 1)[None] / 255)})
        expected = image if shape == (24, 24) else make_square(image, 24, fit, transform)
        np.testing.assert_allclose(255 * seen[0].transpose(1, 2, 0), expected, atol=2.1)
    assert "onnxruntime" not in capfd.readouterr().err
