import json
import shutil

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import neural_harmonics as nh
from neural_harmonics.hardware import Speed
from neural_harmonics.methods import METHODS
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.training import calibration, finishing, setup
from neural_harmonics.training.stepper import Stepper

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish", "tiny_network")

QUICK = {"steps": 3, "batch_size": 8, "device": "cpu"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def weights(run):
    return (run / "encoder.safetensors").read_bytes()


def records(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_a_run_holds_its_files_and_its_terms_add_up(run):
    names = {"config.yaml", "metrics.jsonl", "encoder.safetensors", "untrained.safetensors"}
    assert contents(run).keys() == names | {
        "checkpoint.safetensors",
        "checks.jsonl",
        "gallery.json",
        "report.html",
    }
    assert [record["step"] for record in records(run)] == list(range(1, 21))
    for record in records(run):
        terms = record["terms"]
        assert record["loss"] == pytest.approx(terms["rayleigh"] + terms["orthogonality"])


def test_the_stored_config_repeats_the_run_bit_for_bit(colours, tmp_path):
    run = nh.train(
        colours, tmp_path / "run", steps=20, batch_size=12, image_size=16, device="cpu"
    ).run
    nh.train(colours, tmp_path / "same", config=run / "config.yaml")
    nh.train(colours, tmp_path / "other", config=run / "config.yaml", seed=1)
    assert weights(tmp_path / "same") == weights(run) != weights(tmp_path / "other")


def test_labels_never_reach_the_weights(pixels, tmp_path):
    np.savez(tmp_path / "a.npz", images=pixels, labels=np.array([object] * 24))
    nh.train(tmp_path / "a.npz", tmp_path / "unreadable", **QUICK)
    nh.train({"images": pixels, "labels": np.arange(24) % 2}, tmp_path / "labelled", **QUICK)
    nh.train(pixels, tmp_path / "bare", **QUICK)
    assert weights(tmp_path / "labelled") == weights(tmp_path / "bare")
    assert weights(tmp_path / "unreadable") == weights(tmp_path / "bare")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_what_its_views_share(method, device, rng, tmp_path):
    """Stripes run one of four ways under strong noise, and crops of an image share only that."""
    labels = np.arange(256) % 4
    y, x = np.mgrid[:16, :16]
    ways = np.stack([x, y, x + y, x - y])[labels]
    phases = rng.uniform(0, 2 * np.pi, (256, 1, 1))
    images = np.sin(ways + phases) + 1.6 * rng.normal(size=ways.shape)
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 16, 7, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    steps = {"byol": 600, "dino": 300}.get(method, 100)
    encoder = nh.train(
        images, tmp_path, method=method, backbone=nn.Sequential(*layers), projector=[32, 8],
        augment={"crop_area": 0.4, "horizontal_flip": 0, "jitter": 0}, optimizer="muon",
        steps=steps, batch_size=64, device=device,
    )  # fmt: skip
    # Ten labels a class, as the classes take turns.
    probe = make_pipeline(StandardScaler(), LogisticRegression())
    ours, untrained = (
        probe.fit(features[:40], labels[:40]).score(features[40:], labels[40:])
        for features in (encoder.embed(images), load_untrained(encoder).embed(images))
    )
    assert ours > max(0.85, untrained + 0.1)


@pytest.mark.parametrize(
    ("backbone", "size", "width"),
    [("test_vit", 32, 64), ("test_convnext", 32, 64)],
)
def test_timm_backbones_train_and_reload(backbone, size, width, pixels, tmp_path):
    grey = pixels[..., 0]
    options = QUICK | {"backbone": backbone, "image_size": size, "steps": 1, "optimizer": "adamw"}
    trained = nh.train(grey, tmp_path, **options).embed(grey)
    assert trained.shape == (24, width)
    np.testing.assert_array_equal(nh.load(tmp_path, device="cpu").embed(grey), trained)


def test_own_module_trains_as_a_copy_and_reloads_into_one(pixels, tmp_path):
    module = nn.Conv2d(3, 6, 3)
    before = module.weight.clone()
    encoder = nh.train(pixels, tmp_path, backbone=module, **QUICK)
    assert torch.equal(module.weight, before)
    assert not torch.equal(encoder.backbone.weight, before)
    reloaded = nh.load(tmp_path, backbone=nn.Conv2d(3, 6, 3), device="cpu")
    np.testing.assert_array_equal(reloaded.embed(pixels), encoder.embed(pixels))
    with pytest.raises(nh.HarmonicsError, match="your own Conv2d"):
        nh.load(tmp_path)
    with pytest.raises(nh.HarmonicsError, match="do not fit"):
        nh.load(tmp_path, backbone=nn.Conv2d(3, 7, 3))


def test_own_loss_gets_its_settings(pixels, tmp_path):
    def level(views, *, offset=0.0):
        return 0 * views.sum() + offset

    nh.train(pixels, tmp_path, method=level, loss={"offset": 7.0}, **QUICK)
    assert records(tmp_path)[-1]["loss"] == 7


@pytest.mark.parametrize("shape", [(2, 9, 30), (9, 16, 16, 13)])
def test_tiny_sets_and_many_bands(rng, shape, tmp_path):
    images = rng.integers(0, 4096, shape, dtype=np.uint16)
    embeddings = nh.train(images, tmp_path, epochs=2, device="cpu").embed(images)
    assert np.isfinite(embeddings).all()
    assert len(np.unique(embeddings, axis=0)) == len(images)


# Of 300 s, 2 are kept for the report, 2 × 4 for calibration and 0.3 for the harmonics.
@pytest.mark.parametrize(("decoding", "steps"), [(0, 28), (50, 23)])
def test_a_budget_in_minutes_is_used_up_and_not_overrun(
    decoding, steps, pixels, tmp_path, clock, monkeypatch
):
    def takes(seconds, owner, name):
        def slowed(*arguments):
            clock.now += seconds
            return original(*arguments)

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, slowed)

    takes(decoding, setup, "decode_for_training")
    takes(4, calibration, "fit_batch_norm")
    takes(4, finishing, "fit_batch_norm")
    takes(10, Stepper, "train_step")
    monkeypatch.setattr(Speed, "measure", lambda *_: Speed(1e12))
    start, backbone = clock.now, nn.Conv2d(3, 4, 3)
    nh.train(pixels, tmp_path, minutes=5, backbone=backbone, batch_size=4, device="cpu")
    assert 300 - 2.3 - 10 < clock.now - start <= 300 - 2.3
    last = records(tmp_path)[-1]
    config = YAML().load(tmp_path / "config.yaml")
    assert (last["step"], config["minutes"]) == (steps, 5)
    # The middle of the last step may lie 1.5 steps before the end, of the 22 that are scheduled.
    assert 0 < last["learning_rate"] < 0.07 * config["learning_rate"]


def test_the_callers_random_state_is_untouched(pixels, tmp_path):
    state = torch.get_rng_state()
    nh.train(pixels, tmp_path, **QUICK)
    nh.load(tmp_path)
    assert torch.equal(torch.get_rng_state(), state)


def test_a_run_is_replaced_only_when_asked_and_only_by_a_valid_one(run, pixels, tmp_path):
    out = shutil.copytree(run, tmp_path / "run")
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(nh.HarmonicsError, match="--overwrite"):
        nh.train(pixels, out, **QUICK)
    mistakes = [
        {"backbone": "resnet1"},
        {"backbone": nn.Conv2d(5, 5, 1)},
        {"loss": {"gamma": -1}},
        {"method": lambda views: views.mean(0)},
    ]
    for mistake in mistakes:
        with pytest.raises(nh.HarmonicsError):
            nh.train(pixels, out, overwrite=True, **QUICK, **mistake)
    assert contents(out) == before

    nh.train(pixels, out, overwrite=True, **QUICK)
    assert len(records(out)) == 3
    assert (out / "notes.txt").read_text() == "mine"


def test_divergence_is_an_error_and_saves_no_encoder(pixels, tmp_path):
    with pytest.raises(nh.HarmonicsError, match="diverged"):
        nh.train(pixels, tmp_path, learning_rate=1e30, **QUICK)
    assert not (tmp_path / "encoder.safetensors").exists()
