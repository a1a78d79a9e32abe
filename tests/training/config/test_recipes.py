"""The paper's recipe, against its published numbers and formulas written out by hand."""

import json
import math

import numpy as np
import pytest
import torch
from torch import nn

import neural_harmonics as nh
from neural_harmonics.augment.presets import resolve_augmentation
from neural_harmonics.methods import find_method
from neural_harmonics.models.initial_weights import RandomWeights
from neural_harmonics.training.checkpoint.resuming import Request
from neural_harmonics.training.config.defaults import resolve_config
from neural_harmonics.training.config.merging import gather_options
from neural_harmonics.training.config.options import CustomParts, TrainOptions
from neural_harmonics.training.schedule import LearningRateSchedule
from neural_harmonics.training.setup import Setup
from neural_harmonics.training.stepper import Stepper

pytestmark = pytest.mark.usefixtures("no_report")

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("recipe", "images", "size", "batch", "epochs", "peak", "blur"),
    [
        ("cifar10", 50_000, 32, 256, 1000, 0.3, 0),
        ("cifar100", 50_000, 32, 256, 1000, 0.3, 0),
        ("imagenet100", 126_689, 224, 512, 400, 0.6, 0.5),
    ],
)
def test_each_recipe_has_the_papers_settings(recipe, images, size, batch, epochs, peak, blur):
    options = TrainOptions(**gather_options(None, {"recipe": recipe, "method": "VICReg"}))
    init = RandomWeights(options.backbone)
    method = find_method(options.method).create(options.loss, init.config.traits)
    config = resolve_config(
        options, method, init, CPU, image_size=size, images=images, forward_flops=1
    )
    assert (config.backbone, config.projector, config.views) == ("resnet18", (2048,) * 3, 2)
    assert (options.image_size, config.early_scale, config.batch_size) == (size, 1, batch)
    assert config.loss == {"invariance": 25, "variance": 50, "covariance": 1}
    views = resolve_augmentation(config.augment)
    assert (views.crop_area, views.grey, views.solarise, views.blur) == (0.2, 0.2, 0.1, blur)

    per_epoch = images // batch
    schedule = LearningRateSchedule.choose(config.schedule, config.budget, per_epoch, False)
    rates = [schedule.rate(config.learning_rate, p) for p in config.budget.progress(per_epoch, 0)]
    warm_up = np.linspace(3e-5, peak, 10 * per_epoch, endpoint=False)
    angles = np.linspace(0, np.pi, (epochs - 10) * per_epoch, endpoint=False)
    expected = np.concatenate([warm_up, peak * np.cos(angles / 2) ** 2])
    np.testing.assert_allclose(rates, expected, atol=1e-12)


def test_flags_and_files_win_over_a_recipe(tmp_path):
    (config := tmp_path / "c.yaml").write_text("recipe: cifar10\nbatch_size: 64\nmethod: vicreg")
    given = {"steps": 5, "augment": {"grey": 0}, "loss": {"covariance": 2}}
    options = TrainOptions(**gather_options(config, given))
    assert (options.batch_size, options.steps, options.epochs) == (64, 5, None)
    assert (options.augment["grey"], options.augment["solarise"]) == (0, 0.1)
    assert options.loss == {"variance": 50, "covariance": 2}
    with pytest.raises(nh.HarmonicsError, match="cifar10, cifar100, imagenet100"):
        gather_options(None, {"recipe": "cifar"})


def test_lars_takes_the_steps_of_its_formula(pixels, tmp_path):
    given = {"recipe": "cifar10", "steps": 20, "projector": [8, 4], "learning_rate": 0.3}
    options = gather_options(
        None, given | {"precision": "float32", "compile": False, "device": "cpu"}
    )
    module = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8))
    setup = Setup(
        pixels, tmp_path, Request(TrainOptions(**options), {}), CustomParts(backbone=module)
    )
    stepper = Stepper(setup)
    parameters = [*setup.encoder.parameters()]
    velocities, ratios = [0] * len(parameters), []
    for step, rate in enumerate([3e-5, (0.3 + 3e-5) / 2, 0.3, 0.15 * (1 + math.cos(math.pi / 18))]):
        stepper.update.backward(stepper.views(step, 1.0))
        expected = []
        for i, parameter in enumerate(parameters):
            w, g = parameter.detach().double().numpy(), parameter.grad.double().numpy()
            if w.ndim > 1:
                norms = np.linalg.norm(w), np.linalg.norm(g)
                ratios.append(0.02 * norms[0] / (norms[1] + 1e-4 * norms[0]) / rate)
                g = (g + 1e-4 * w) * min(ratios[-1], 1)
            velocities[i] = 0.9 * velocities[i] + g
            expected.append(w - rate * velocities[i])
        setup.encoder.zero_grad()
        stepper.train_step(step, (step + 0.5) / 20)
        for parameter, values in zip(parameters, expected, strict=True):
            np.testing.assert_allclose(parameter.detach(), values, rtol=1e-5, atol=1e-6)
    assert min(ratios) < 1 < max(ratios)


def test_a_recipes_run_logs_its_rates_with_the_warm_up_capped(pixels, tmp_path):
    small = {"backbone": nn.Conv2d(3, 4, 3), "projector": [4], "batch_size": 4, "device": "cpu"}
    nh.train(pixels, tmp_path, recipe="cifar10", epochs=3, **small)
    lines = (tmp_path / "metrics.jsonl").read_text().splitlines()
    rates = [json.loads(line)["learning_rate"] for line in lines]
    assert (len(rates), rates[0], np.argmax(rates)) == (18, 3e-5, 2)
    assert max(rates) == pytest.approx(0.3 * 4 / 256, rel=1e-3)
