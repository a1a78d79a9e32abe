import copy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import neural_harmonics as nh
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.run_files import CHECKS_FILE, read_records
from neural_harmonics.training import recorder
from neural_harmonics.training.calibration import undo_levelling

pytestmark = pytest.mark.usefixtures("no_report", "narrow_network")

DIGITS = load_digits().images[:768]
RECIPE = {"augment": "digits", "steps": 2, "batch_size": 32, "precision": "float32"}


@pytest.fixture(scope="module")
def levelled(tmp_path_factory, narrow_network):
    return nh.train(DIGITS, tmp_path_factory.mktemp("levelled"), device="cpu", **RECIPE)


def largest_share(encoder):
    variances = np.linalg.svd((f := encoder.embed(DIGITS[:200])) - f.mean(0), compute_uv=False) ** 2
    return variances[0] / variances.sum()


def test_the_encoder_and_its_baseline_are_both_levelled(levelled):
    for encoder in (nh.load(levelled.run, device="cpu"), load_untrained(levelled)):
        undo_levelling(plain := copy.deepcopy(encoder))
        assert largest_share(encoder) < 0.8 * largest_share(plain)


def test_levelling_changes_neither_the_projector_nor_the_checks(levelled, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "fit_levelling", lambda *_: None)
    plain = nh.train(DIGITS, tmp_path, device="cpu", **RECIPE)
    outputs = [encoder.embed(DIGITS[:9], layer="projector") for encoder in (levelled, plain)]
    np.testing.assert_allclose(*outputs, atol=1e-3)
    ranks = [
        [check["backbone"]["effective_rank"] for check in read_records(encoder.run / CHECKS_FILE)]
        for encoder in (levelled, plain)
    ]
    assert ranks[0] == pytest.approx(ranks[1], rel=1e-3)


def test_features_that_the_loss_saw_are_left_alone(pixels, tmp_path):
    encoder = nh.train(pixels, tmp_path, steps=1, projector=[], device="cpu")
    assert torch.equal(encoder.backbone[-1].matrix, torch.eye(512))
