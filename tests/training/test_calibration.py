import numpy as np
import pytest
from sklearn.datasets import load_digits

import neural_harmonics as nh
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.run_files import CHECKS_FILE, read_records
from neural_harmonics.training import recorder

pytestmark = pytest.mark.usefixtures("no_report", "narrow_network")

DIGITS = load_digits().images[:400]
RECIPE = {"augment": "digits", "batch_size": 16, "precision": "float32", "device": "cpu"}


@pytest.fixture(scope="module")
def levelled(tmp_path_factory, narrow_network):
    return nh.train(DIGITS, tmp_path_factory.mktemp("levelled"), steps=20, **RECIPE)


def largest_share(features):
    variances = np.linalg.svd(features - features.mean(0), compute_uv=False) ** 2
    return variances[0] / variances.sum()


@pytest.mark.parametrize("adapts", [False, True])
def test_levelling_changes_the_features_and_nothing_else(levelled, tmp_path, monkeypatch, adapts):
    options = {"steps": 20, "init": levelled.run if adapts else None, **RECIPE}
    run = nh.train(DIGITS, tmp_path / "adapted", **options).run if adapts else levelled.run
    monkeypatch.setattr(recorder, "fit_levelling", lambda *_: None)
    both = nh.load(run, device="cpu"), nh.train(DIGITS, tmp_path / "plain", **options)
    ours, plain = (encoder.embed(DIGITS) for encoder in both)
    assert not np.allclose(ours, plain, atol=1e-3)
    assert adapts or largest_share(ours) < largest_share(plain)
    outputs = [encoder.embed(DIGITS[:9], layer="projector") for encoder in both]
    np.testing.assert_allclose(*outputs, atol=1e-3)
    last_checks = [read_records(encoder.run / CHECKS_FILE)[-1]["backbone"] for encoder in both]
    assert last_checks[0] == last_checks[1]


def test_the_baseline_is_not_levelled(levelled):
    assert load_untrained(levelled).backbone.levelling is None


@pytest.mark.parametrize("options", [{"steps": 20, "projector": []}, {"steps": 19}])
def test_nor_are_features_that_the_loss_saw_or_a_very_short_run(pixels, tmp_path, options):
    encoder = nh.train(pixels, tmp_path, batch_size=4, device="cpu", **options)
    assert encoder.backbone.levelling is None
