import json
from dataclasses import asdict

import numpy as np
import onnxruntime
import pytest
import torch

import neural_harmonics as nh
from neural_harmonics.augment.presets import Augmentation
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores", "no_report")


def chosen(run):
    record = json.loads((run / "adaptation.json").read_text())
    return record["candidates"][record["choice"]]


def separation(features, labels):
    """The share of the features' variance that lies between the two classes."""
    between = np.square(features[labels == 0].mean(0) - features[labels == 1].mean(0)).sum() / 4
    return between / features.var(0).sum()


def test_it_plays_down_the_lighting_and_not_the_class(vit_folder, stripes, tmp_path):
    images, labels = stripes["images"], stripes["labels"]
    encoder = nh.adapt(vit_folder, {"images": images[:200], "labels": labels[:200]}, tmp_path)
    assert nh.report(tmp_path)[0]["verdict"] == "improved"
    assert chosen(tmp_path)["views"] == "colour"
    before, after = (e.embed(images[200:]) for e in (nh.load(vit_folder), encoder))
    assert after.shape == before.shape
    assert separation(after, labels[200:]) > 1.5 * separation(before, labels[200:])
    np.testing.assert_allclose(nh.load(tmp_path).embed(images[200:]), after, atol=1e-5)


def test_views_that_erase_the_class_leave_the_model_as_it_was(vit_folder, stripes, tmp_path):
    turns = asdict(Augmentation(quarter_turns=1.0))
    encoder = nh.adapt(vit_folder, stripes, tmp_path, augment=turns)
    assert nh.report(tmp_path)[0]["verdict"] == "unchanged"
    images = stripes["images"][:9]
    np.testing.assert_array_equal(encoder.embed(images), nh.load(vit_folder).embed(images))


def test_against_another_model_each_candidate_has_its_agreement(
    vit_folder, timm_folder, stripes, tmp_path
):
    images = stripes["images"]
    with pytest.raises(nh.HarmonicsError, match="itself"):
        nh.adapt(vit_folder, images, tmp_path, against=vit_folder)
    encoder = nh.adapt(vit_folder, stripes, tmp_path, against=timm_folder)
    candidates = json.loads((tmp_path / "adaptation.json").read_text())["candidates"]
    reference = nh.load(timm_folder, fit="stretch").embed(images)
    assert chosen(tmp_path)["strength"]
    for found, each in [(candidates[0], nh.load(vit_folder)), (chosen(tmp_path), encoder)]:
        expected = nh.metrics.agreement(each.embed(images), reference)
        assert found["agreement"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_the_result_is_an_ordinary_run(library, timm_folder, vit_folder, stripes, tmp_path, capsys):
    model, run = timm_folder if library == "timm" else vit_folder, tmp_path / "run"
    np.savez(data := tmp_path / "stripes.npz", **stripes)
    assert main(["adapt", str(model), str(data), "--out", str(run)]) == 0
    assert chosen(run)["strength"]
    assert main(["probe", str(run), str(data)]) == 0
    assert "ntrained" not in capsys.readouterr().out
    assert np.mean(np.array(nh.predict(run, data)["labels"], int) == stripes["labels"]) > 0.9

    encoder, images = nh.load(run, device="cpu"), torch.rand(3, 3, 32, 32)
    session = onnxruntime.InferenceSession(nh.export(run, tmp_path / "e.onnx", format="onnx"))
    (exported,) = session.run(None, {"images": images.numpy()})
    expected = encoder(images).detach().numpy()
    assert np.linalg.norm(exported - expected) < 1e-3 * np.linalg.norm(expected)
    with pytest.raises(nh.HarmonicsError, match="Use --format onnx"):
        nh.export(run, tmp_path / "timm", format="timm")
    assert encoder.embed(stripes["images"][:3], layer="harmonics", dims=2).shape == (3, 2)
    nh.train(stripes, tmp_path / "further", init=run, steps=1, batch_size=8, projector=[4])


def test_it_costs_two_embeddings_which_later_commands_reuse(
    vit_folder, stripes, tmp_path, computed
):
    nh.adapt(vit_folder, stripes, tmp_path / "run")
    assert computed() == 2 * 240
    nh.adapt(vit_folder, stripes, tmp_path / "run", overwrite=True)
    found = [
        (nh.embed(name, stripes, tmp_path / "e.npy", overwrite=True).copy(), name)
        for name in (tmp_path / "run", vit_folder)
    ]
    assert computed() == 0
    for features, name in found:
        np.testing.assert_allclose(features, nh.load(name).embed(stripes), rtol=1e-3, atol=1e-3)


def test_an_open_encoder_and_an_existing_run_are_left_alone(vit_folder, stripes, tmp_path):
    encoder, images = nh.load(vit_folder), stripes["images"][:4]
    before = encoder.embed(images)
    nh.adapt(encoder, stripes, tmp_path)
    np.testing.assert_array_equal(encoder.embed(images), before)
    assert encoder.run is None
    with pytest.raises(nh.HarmonicsError, match=r"already holds a run.* or pass --overwrite"):
        nh.adapt(vit_folder, stripes, tmp_path)
    with pytest.raises(nh.HarmonicsError, match="would replace"):
        nh.adapt(tmp_path, stripes, tmp_path, overwrite=True)


def test_copies_do_not_count_as_images(vit_folder, stripes, tmp_path):
    with pytest.raises(nh.HarmonicsError, match=r"at least 12 different images, .* has 5"):
        nh.adapt(vit_folder, np.tile(stripes["images"][:5], (9, 1, 1, 1)), tmp_path / "run")
    assert not (tmp_path / "run" / "config.yaml").exists()


def test_deep_many_band_images_keep_their_scale_in_the_run(vit_folder, stripes, tmp_path):
    bands = np.tile(stripes["images"], 2)[..., :5] * np.uint16(40)
    encoder = nh.adapt(vit_folder, bands, tmp_path)
    np.testing.assert_allclose(
        nh.load(tmp_path).embed(bands[:3]), encoder.embed(bands)[:3], rtol=1e-3, atol=1e-3
    )
