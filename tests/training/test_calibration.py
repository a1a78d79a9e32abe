import copy

import numpy as np
import pytest
from sklearn.datasets import load_digits

import neural_harmonics as nh
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.runs.files import CHECKS_FILE, read_records
from neural_harmonics.training.calibration import Calibrator

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish", "tiny_network")

DIGITS = load_digits().images[:400]
RECIPE = {"augment": "digits", "batch_size": 16, "precision": "float32", "device": "cpu"}


@pytest.fixture(scope="module")
def levelled(tmp_path_factory, tiny_network):
    return nh.train(DIGITS, tmp_path_factory.mktemp("levelled"), steps=20, **RECIPE)


def largest_share(features):
    variances = np.linalg.svd(features - features.mean(0), compute_uv=False) ** 2
    return variances[0] / variances.sum()


@pytest.mark.parametrize("adapts", [False, True])
def test_levelling_changes_the_features_and_nothing_else(levelled, tmp_path, monkeypatch, adapts):
    options = {"steps": 20, "init": levelled.run if adapts else None, **RECIPE}
    run = nh.train(DIGITS, tmp_path / "adapted", **options).run if adapts else levelled.run
    monkeypatch.setattr(Calibrator, "level", lambda *_: None)
    both = nh.load(run, device="cpu"), nh.train(DIGITS, tmp_path / "plain", **options)
    ours, plain = (encoder.embed(DIGITS) for encoder in both)
    assert not np.allclose(ours, plain, atol=1e-3)
    # An adapted run keeps the layer of the run that it began from, so take that away too.
    (bare := copy.deepcopy(both[1])).backbone.levelling = None
    assert largest_share(ours) < 0.8 * largest_share(bare.embed(DIGITS))
    outputs = [encoder.embed(DIGITS[:9], layer="projector") for encoder in both]
    np.testing.assert_allclose(*outputs, atol=1e-3)
    checks = [read_records(encoder.run / CHECKS_FILE) for encoder in both]
    for end in (0, -1):  # The clock decides whether there are any between.
        assert checks[0][end]["backbone"] == checks[1][end]["backbone"]


def test_the_baseline_is_not_levelled(levelled):
    assert nh.load(levelled.run).backbone.levelling.shape == (4 * 64, 2 * 64)
    assert load_untrained(levelled).backbone.levelling is None


@pytest.mark.parametrize("options", [{"steps": 20, "projector": []}, {"steps": 19}])
def test_nor_are_features_that_the_loss_saw_or_a_very_short_run(pixels, tmp_path, options):
    encoder = nh.train(pixels, tmp_path, batch_size=4, device="cpu", **options)
    assert encoder.backbone.levelling is None


@pytest.mark.parametrize("stage", ["level", "order_harmonics"])
def test_a_failure_in_a_last_stage_is_raised_and_a_resume_repeats_it(
    stage, levelled, tmp_path, monkeypatch
):
    monkeypatch.delenv("HARMONICS_STRICT")
    with monkeypatch.context() as patch:
        patch.setattr(Calibrator, stage, lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            nh.train(DIGITS, tmp_path, steps=20, **RECIPE)
    assert nh.load(tmp_path).embed(DIGITS[:2]).shape == (2, 2 * 64)
    nh.train(DIGITS, tmp_path, resume=True)
    ours, expected = (
        (run / "encoder.safetensors").read_bytes() for run in (tmp_path, levelled.run)
    )
    assert ours == expected
