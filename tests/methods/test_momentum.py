"""BYOL and DINO, against their papers' formulas written out with loops."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax
from scipy.stats import zscore
from torch import nn

import neural_harmonics as nh
from neural_harmonics.methods.byol import byol
from neural_harmonics.methods.dino import dino
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper


def prepared(pixels, run, method, **loss):
    options = TrainOptions(
        method=method, loss=loss, batch_size=8, projector=(8, 4), precision="float32", device="cpu"
    )
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    return Stepper(Setup(pixels, run, Request(options, {}), CustomParts(backbone=backbone)))


@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize("count", [2, 3])
def test_byol_is_the_distance_on_the_sphere_to_each_other_views_target(count, standardise, rng):
    both = rng.normal(1, 3, size=(2, count, 6, 5))
    outputs = both[0], zscore(both[1], axis=(0, 1)) if standardise else both[1]
    guesses, targets = outputs / np.linalg.norm(outputs, axis=-1, keepdims=True)
    distances = [
        np.square(guesses[u] - targets[v]).sum(1) for u, v in np.ndindex(count, count) if u != v
    ]
    found = byol(*torch.tensor(both), standardise=standardise)
    assert found.item() == pytest.approx(np.mean(distances))


@pytest.mark.parametrize("local", [0, 3])
def test_dino_is_the_cross_entropy_to_each_other_whole_views_choice(local, rng):
    student, teacher = rng.uniform(-1, 1, (2 + local, 6, 9)), rng.uniform(-1, 1, (2, 6, 9))
    entropies = [
        -(softmax(teacher[v] / 0.04, 1) * log_softmax(student[u] / 0.1, 1)).sum(1)
        for u, v in np.ndindex(2 + local, 2)
        if u != v
    ]
    found = dino(torch.tensor(student), torch.tensor(teacher))
    assert found.item() == pytest.approx(np.mean(entropies))


@pytest.mark.parametrize("method", ["byol", "dino"])
def test_the_teacher_is_a_moving_average_whose_momentum_rises_to_one(method, pixels, tmp_path):
    stepper = prepared(pixels, tmp_path, method, momentum=0.6)
    state = stepper.method.state_dict()
    pairs = {f"teacher.{n}": f"encoder.{n}" for n, _ in stepper.setup.encoder.named_parameters()}
    pairs |= {"teacher_prototypes": "prototypes"} if method == "dino" else {}
    expected = {follower: state[leader].clone() for follower, leader in pairs.items()}
    for step, progress in enumerate([0.1, 0.4, 0.7, 1.0]):
        stepper.train_step(step, progress)
        momentum = 1 - (1 - 0.6) * (math.cos(math.pi * progress) + 1) / 2
        for follower, leader in pairs.items():
            expected[follower] = momentum * expected[follower] + (1 - momentum) * state[leader]
            torch.testing.assert_close(state[follower], expected[follower], rtol=0, atol=1e-6)
    assert not torch.allclose(*(state[f"{n}.projector.0.weight"] for n in ("teacher", "encoder")))


def test_dino_centres_the_teacher_by_the_average_of_earlier_batches(pixels, tmp_path):
    stepper, centre = prepared(pixels, tmp_path, "dino", prototypes=7), 0
    for step in range(3):
        with torch.no_grad():
            outputs = copy.deepcopy(stepper.method)(stepper.views(step, 0.5))
        expected = dino(outputs["views"], outputs["targets"] - centre)
        torch.testing.assert_close(stepper.train_step(step, 0.5)["loss"], expected)
        centre = 0.9 * centre + 0.1 * outputs["targets"].flatten(0, 1).mean(0)
    torch.testing.assert_close(stepper.method.centre, centre)


def test_only_dinos_student_sees_the_local_views(pixels, tmp_path):
    stepper, seen = prepared(pixels, tmp_path, "dino", local_views=3), []
    for network in (stepper.setup.encoder, stepper.method.teacher):
        network.register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[::2]))
    stepper.train_step(0, 0.5)
    assert seen == [(16, 16), (24, 8), (16, 16)]


@pytest.mark.parametrize(
    "loss", [{"momentum": 1.5}, {"prototypes": 1}, {"local_views": -1}, {"temperature": 0}]
)
def test_a_bad_setting_is_named(loss, pixels, tmp_path):
    with pytest.raises(nh.HarmonicsError, match=next(iter(loss))):
        prepared(pixels, tmp_path, "dino", **loss)
