import json

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn

import neural_harmonics as nh
from neural_harmonics.training.monitor import monitor
from neural_harmonics.training.monitor.monitor import Monitor

pytestmark = pytest.mark.usefixtures("no_report", "tiny_network")

DIGITS = load_digits()
RECIPE = {
    "augment": "digits",
    "precision": "float32",
    "steps": 60,
    "batch_size": 32,
    "projector": (128, 32),
}


def checks(run):
    return [json.loads(line) for line in (run / "checks.jsonl").read_text().splitlines()]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, tiny_network):
    labelled = {"images": DIGITS.images, "labels": DIGITS.target}
    return nh.train(labelled, tmp_path_factory.mktemp("healthy"), **RECIPE)


def test_a_healthy_run_is_learning_and_completes_the_kernel(healthy):
    first, *_, last = checks(healthy.run)
    assert nh.report(healthy.run)[0]["verdict"] == "learning"
    assert (first["step"], last["step"], last["labelled"]) == (0, 60, 256)
    assert last["kernel_auc"] > max(0.8, first["kernel_auc"] + 0.05)


# With a rate of 0 no weight moves, so ten steps show all that sixty would.
@pytest.mark.parametrize(
    ("fault", "word"),
    [({"loss": {"gamma": 0}}, "collapsed"), ({"learning_rate": 0, "steps": 10}, "stalled")],
)
def test_a_faulty_run_is_caught_without_labels(fault, word, tmp_path, capsys):
    nh.train(DIGITS.images, tmp_path, **RECIPE | fault)
    assert f"Verdict: {word}." in capsys.readouterr().err


def test_harmonics_are_stored_ordered_and_uncorrelated(healthy):
    reopened = nh.load(healthy.run)
    codes = reopened.embed(DIGITS.images, layer="harmonics", dims=8)
    np.testing.assert_allclose(codes, healthy.embed(DIGITS.images, layer="harmonics")[:, :8])
    assert np.abs(np.corrcoef(codes.T) - np.eye(8)).mean() < 0.15
    first, middle, last = (part.mean() for part in np.array_split(reopened.eigenvalues, 3))
    assert 0 < first < middle < last < 1.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": 4}, "harmonics when dims"),
        ({"layer": "harmonics", "dims": 33}, "from 1 to the 32"),
    ],
)
def test_dims_is_checked(healthy, options, message):
    with pytest.raises(nh.HarmonicsError, match=message):
        healthy.embed(DIGITS.images, **options)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_checks_change_no_weight_and_their_failure_ends_no_run(
    device, pixels, tmp_path, monkeypatch, capsys
):
    # Training leaves BatchNorm with the statistics of dark views. A check that used those, and not
    # those of whole images, would disagree with the last one.
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8, momentum=1), nn.ReLU(), nn.Dropout()]
    options = {
        "steps": 4,
        "batch_size": 8,
        "projector": [8],
        "precision": "float32",
        "device": device,
    }
    options |= {"backbone": nn.Sequential(*layers), "augment": lambda images: images / 4}

    def features(name):
        return nh.train(pixels, tmp_path / name, **options).embed(pixels)

    monkeypatch.setattr(Monitor, "after_step", lambda self, steps, _: self.check(steps, False))
    watched = features("watched")
    assert [check["step"] for check in checks(tmp_path / "watched")] == [0, 1, 2, 3, 4, 4]
    *_, during, after = checks(tmp_path / "watched")
    for name in ("effective_rank", "nesum", "coherence", "partner_accuracy"):
        assert during["backbone"][name] == pytest.approx(after["backbone"][name], rel=0.02)
    monkeypatch.setattr(monitor, "measure", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        features("strict")
    monkeypatch.delenv("HARMONICS_STRICT")
    np.testing.assert_allclose(features("broken"), watched, 0, 1e-2 if device == "cuda" else 0)
    assert capsys.readouterr().err.count("Monitoring failed") == 1
    assert nh.report(tmp_path / "broken")[0]["verdict"] == "unknown"


@pytest.mark.parametrize(("length", "between"), [(60, 0), (140, 3), (10_000, 9)])
def test_checks_are_spaced_to_fit_their_share_of_the_time(length, between, clock):
    schedule, start, taken = monitor.CheckSchedule(), clock.now, 0
    schedule.spend(1.0)
    for step in range(1000):
        clock.now += length / 1000
        if schedule.is_due((step + 0.5) / 1000):
            schedule.spend(1.0)
            clock.now, taken = clock.now + 1, taken + 1
    assert taken == between
    assert (taken + 2) / (clock.now - start + 2) < 0.05
