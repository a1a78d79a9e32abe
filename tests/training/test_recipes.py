"""The paper's recipe, against its published numbers and formulas written out by hand."""

import json
import math

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import top_k_accuracy_score
from torch import nn

import neural_harmonics as nh
from neural_harmonics.models.starts import RandomStart
from neural_harmonics.training import sgd_probe
from neural_harmonics.training.config import gather_options
from neural_harmonics.training.defaults import choose_plan
from neural_harmonics.training.method import Method
from neural_harmonics.training.setup import set_up
from neural_harmonics.training.step import Stepper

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
    options = gather_options(None, {"recipe": recipe, "method": "VICReg"})
    method, start = Method.choose(options.method, options.loss), RandomStart(options.backbone)
    plan = choose_plan(options, method, start, CPU, image_size=size, images=images, forward_flops=1)
    assert (plan.backbone, plan.projector, plan.views) == ("resnet18", (2048,) * 3, 2)
    assert (options.image_size, plan.early_scale, plan.batch_size) == (size, 1, batch)
    assert method.settings == {"invariance": 25, "variance": 50, "covariance": 1}
    views = plan.augmentation
    assert (views.crop_area, views.grey, views.solarise, views.blur) == (0.2, 0.2, 0.1, blur)

    per_epoch = images // batch
    rates = [plan.rate(plan.learning_rate, p) for p in plan.budget.progress(per_epoch, 0)]
    warm_up = np.linspace(3e-5, peak, 10 * per_epoch, endpoint=False)
    angles = np.linspace(0, np.pi, (epochs - 10) * per_epoch, endpoint=False)
    expected = np.concatenate([warm_up, peak * np.cos(angles / 2) ** 2])
    np.testing.assert_allclose(rates, expected, atol=1e-12)


def test_flags_and_files_win_over_a_recipe(tmp_path):
    (config := tmp_path / "c.yaml").write_text("recipe: cifar10\nbatch_size: 64\nmethod: vicreg")
    options = gather_options(
        config, {"steps": 5, "augment": {"grey": 0}, "loss": {"covariance": 2}}
    )
    assert (options.batch_size, options.steps, options.epochs) == (64, 5, None)
    assert (options.augmentation().grey, options.augmentation().solarise) == (0, 0.1)
    assert options.loss == {"variance": 50, "covariance": 2}
    with pytest.raises(nh.HarmonicsError, match="cifar10, cifar100, imagenet100"):
        gather_options(None, {"recipe": "cifar"})


def test_lars_takes_the_steps_of_its_formula(pixels, tmp_path):
    given = {"recipe": "cifar10", "steps": 20, "projector": [8, 4], "learning_rate": 0.3}
    options = gather_options(None, given | {"precision": "float32", "compile": False})
    start = RandomStart(nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8)))
    parts = set_up(pixels, tmp_path, options, Method.choose("rqmin", {}), start, CPU)
    take_step, parameters = (
        Stepper(parts.encoder, parts.feed, parts.plan),
        [*parts.encoder.parameters()],
    )
    velocities, ratios = [0] * len(parameters), []
    for step, rate in enumerate([3e-5, (0.3 + 3e-5) / 2, 0.3, 0.15 * (1 + math.cos(math.pi / 18))]):
        take_step.backpropagate(take_step.views(step, 32))
        expected = []
        for i, parameter in enumerate(parameters):
            w, g = parameter.detach().double().numpy(), parameter.grad.double().numpy()
            if w.ndim > 1:
                norms = np.linalg.norm(w), np.linalg.norm(g)
                ratios.append(0.02 * norms[0] / (norms[1] + 1e-4 * norms[0]) / rate)
                g = (g + 1e-4 * w) * min(ratios[-1], 1)
            velocities[i] = 0.9 * velocities[i] + g
            expected.append(w - rate * velocities[i])
        parts.encoder.zero_grad()
        take_step(step, (step + 0.5) / 20)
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


def test_the_papers_probe_equals_sgd_by_hand(run, rng, monkeypatch):
    monkeypatch.setattr(sgd_probe, "has_bfloat16", lambda _: False)
    rates = [sgd_probe.probe_rate(epoch, 100, 512) for epoch in range(100)]
    np.testing.assert_allclose(rates, [0.6] * 60 + [0.06] * 20 + [0.006] * 20)

    # Crops and flips leave a plain colour as it is, and the training images fill one batch.
    colours = rng.integers(0, 256, (240, 1, 1, 3), dtype=np.uint8)
    images, labels = np.tile(colours, (1, 16, 16, 1)), colours[:, 0, 0, 0] // 32
    features = np.column_stack([nh.load(run, device="cpu").embed(images), np.ones(240)])
    weights, velocity = np.zeros((513, 8)), 0
    for rate in 0.3 * 40 / 256 * np.repeat([1, 0.1, 0.01], [6, 2, 2]):
        errors = softmax(features[:40] @ weights, axis=1) - np.eye(8)[labels[:40]]
        velocity = 0.9 * velocity + features[:40].T @ errors / 40
        weights -= rate * velocity
    logits = features[40:] @ weights
    expected = {f"top{k}": top_k_accuracy_score(labels[40:], logits, k=k) for k in (1, 5)}

    train, test = ({"images": images[s], "labels": labels[s]} for s in np.s_[:40, 40:])
    scores = nh.probe(run, train, test=test, sgd_epochs=10, device="cpu")
    assert scores["sgd"] == pytest.approx({**expected, "epochs": 10}, abs=0.011)
    assert 1 / 8 < expected["top1"] < expected["top5"] < 1
