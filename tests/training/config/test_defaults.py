from dataclasses import asdict

import pytest
import torch
from scipy.linalg import hadamard

from neural_harmonics.data.options import DataOptions
from neural_harmonics.losses import rqmin
from neural_harmonics.methods import METHODS, find_method
from neural_harmonics.models.initial_weights import RandomWeights
from neural_harmonics.options import keywords
from neural_harmonics.training.config import defaults
from neural_harmonics.training.config.options import TrainOptions
from neural_harmonics.training.initialisation import choose_initial_weights
from neural_harmonics.training.schedule import Budget

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def known_machine(monkeypatch):
    monkeypatch.setattr(defaults, "nominal_flops", lambda *_: 2.5e11)
    monkeypatch.setattr(defaults, "can_compile", lambda _: True)
    monkeypatch.setattr(defaults, "has_bfloat16", lambda _: True)


def resolved(images=50_000, device=CPU, flops=2.5e11, **options):
    options = TrainOptions(**options)
    work = defaults.affordable_work(options, flops)
    init = choose_initial_weights(options, None, device, work, images)
    method = find_method(options.method).create(options.loss, init.config.traits)
    return defaults.resolve_config(
        options,
        method,
        init,
        device,
        image_size=options.image_size or 32,
        images=images,
        forward_flops=30_000_000,
        work=work,
    )


def test_the_backbone_and_size_follow_the_hardware():
    gpu, options, resnet = torch.device("cuda"), TrainOptions(), RandomWeights("resnet18")
    assert [resolved(device=device).backbone for device in (CPU, gpu)] == ["twin_wide", "resnet18"]
    sizes = [defaults.choose_image_size(options, resnet, side, 64) for side in (8, 28, 500)]
    assert sizes == [16, 28, 64]
    assert [defaults.largest_size(options, device, 1e12, 9) for device in (CPU, gpu)] == [64, 224]
    assert defaults.choose_image_size(options, RandomWeights("vit_tiny_patch16_224"), 32, 64) == 224


def test_images_are_larger_where_the_minutes_allow_many_epochs():
    def size(images, **options):
        options = TrainOptions(**options)
        return defaults.largest_size(options, CPU, defaults.affordable_work(options, 2e11), images)

    assert [size(300, minutes=3), size(3000, minutes=3), size(3000, minutes=30)] == [88, 64, 88]
    assert {size(10), size(10, minutes=0.5), size(10, minutes=30, backbone="resnet18")} == {64}


def test_a_short_budget_gets_the_smaller_network():
    assert {resolved(minutes=3).backbone, resolved(steps=500).backbone} == {"twin"}
    assert {resolved(minutes=10).backbone, resolved(steps=4000).backbone} == {"twin_deep"}


@pytest.mark.parametrize("budget", [{"minutes": 30}, {"steps": 5000}, {"epochs": 20}, {}])
def test_a_long_run_on_many_images_gets_the_wide_network_and_harder_tasks(budget):
    def chosen(images=50_000, **options):
        config = resolved(images, **budget, **options)
        return config.backbone, config.augment["crop_area"], config.orientation

    assert chosen() == ("twin_wide", 0.2, 0.1)
    assert chosen(9_000) == ("twin_deep", 0.3, 0)
    assert chosen(backbone="resnet18") == ("resnet18", 0.3, 0)
    assert chosen(augment={"preset": "photos"}) == ("twin_wide", 0.3, 0.1)
    assert chosen(augment="overhead") == ("twin_wide", 0.25, 0)
    assert chosen(method="byol") == chosen(orientation=0) == ("twin_wide", 0.2, 0)


def test_the_shortest_runs_get_gentler_crops_and_the_longest_the_largest_network():
    assert resolved(steps=300).augment["crop_area"] == 0.4
    assert [resolved(images, steps=20_000).backbone for images in (19_000, 20_000)] == [
        "twin_wide",
        "twin_large",
    ]


def test_the_penalty_and_the_quick_heads_are_defaults_only_where_they_were_measured():
    def chosen(**options):
        config = resolved(**options)
        return config.loss.get("penalty"), config.norm_rate, config.projector_optimizer

    assert chosen(steps=300) == ("logarithmic", 10, "muon")
    assert chosen(steps=3000) == ("exponential", 10, "muon")
    assert chosen(backbone="compact") == ("logarithmic", 1, "adamw")
    assert chosen(method="byol") == (None, 1, "adamw")
    assert chosen(optimizer="adamw") == ("exponential", 1, "adamw")


def test_the_speed_of_the_machine_counts_only_where_the_clock_does():
    assert [resolved(minutes=3, flops=f).backbone for f in (2e11, 1e12)] == ["twin", "twin_deep"]
    assert [resolved(minutes=1, flops=f).batch_size for f in (2e11, 1e12)] == [64, 128]
    for budget in ({}, {"steps": 100}, {"epochs": 2}):
        assert resolved(flops=1e9, **budget) == resolved(flops=1e14, **budget)


@pytest.mark.parametrize("augment", ["digits", "radiographs", {"horizontal_flip": 0}])
def test_left_and_right_are_kept_apart_if_the_views_keep_them_so(augment, capsys):
    assert resolved(augment=augment).backbone == "swift_deep"
    assert not capsys.readouterr().err
    resolved(augment=augment, backbone="twin")
    assert "built to ignore mirroring" in capsys.readouterr().err


def test_only_the_cpus_defaults_put_outputs_on_the_sphere_unasked():
    assert resolved().loss["sphere"]
    for options in ({"backbone": "compact"}, {"backbone": "resnet18"}, {"loss": {"sphere": False}}):
        assert not resolved(**options).loss["sphere"]


def test_small_sets_get_epochs_and_large_ones_minutes():
    assert resolved(images=300).budget == Budget("epochs", 200)
    assert resolved().budget == Budget("minutes", 10)


def test_the_batch_shrinks_with_a_notice(capsys):
    assert resolved(images=10, batch_size=256).batch_size == 10
    assert "shrinks from 256" in capsys.readouterr().err


def test_only_long_runs_on_a_gpu_compile():
    gpu = torch.device("cuda")
    assert [resolved(device=gpu, minutes=m).compile for m in (10, 120)] == [False, True]
    assert [resolved(device=gpu, epochs=n).compile for n in (1, 1000)] == [False, True]
    assert not resolved(minutes=120).compile


def test_what_the_machine_lacks_is_not_used(monkeypatch, capsys):
    monkeypatch.setattr(defaults, "can_compile", lambda _: False)
    monkeypatch.setattr(defaults, "has_bfloat16", lambda _: False)
    chosen = resolved(compile=True, precision="bfloat16")
    assert (chosen.compile, chosen.precision) == (False, "float32")
    assert len(capsys.readouterr().err.splitlines()) == 2


@pytest.mark.parametrize(
    ("backbone", "early_scale", "precision"),
    [("resnet18", 0.5, "float32"), ("resnet18", 0.6, "bfloat16"), ("swift", 0.5, "bfloat16")],
)
def test_a_cpu_avoids_bfloat16_where_a_map_may_shrink_to_a_point(backbone, early_scale, precision):
    assert resolved(backbone=backbone, early_scale=early_scale).precision == precision


def test_small_local_views_count_as_such():
    options = {"backbone": "resnet18", "method": "dino", "image_size": 40}
    found = [resolved(**options, loss={"local_views": count}).precision for count in (0, 2)]
    assert found == ["bfloat16", "float32"]


@pytest.mark.parametrize("penalty", ["logarithmic", "quadratic", "exponential"])
@pytest.mark.parametrize("views", [2, 4])
@pytest.mark.parametrize("batch_size", [2, 4, 8, 16, 32, 64, 128, 256, 512])
def test_collapse_scores_worse_than_health_at_every_default_width(batch_size, views, penalty):
    width = resolved(batch_size=batch_size).projector[-1]
    directions = torch.from_numpy(hadamard(batch_size, float)[:, 1:])
    healthy = directions[:, torch.arange(width) % (batch_size - 1)].expand(views, -1, -1)
    assert rqmin(healthy, penalty=penalty) < rqmin(torch.ones_like(healthy), penalty=penalty) - 0.3
    if batch_size > 2:
        one_direction = healthy[..., :1].expand_as(healthy)
        assert rqmin(healthy, penalty=penalty) < rqmin(one_direction, penalty=penalty)


@pytest.mark.parametrize("method", METHODS)
def test_nothing_that_has_a_default_is_left_unresolved(method):
    config = asdict(resolved(method=method))
    unset = {name for name, value in (config | config["loss"]).items() if value is None}
    # W-MSE's sub_batch follows the projector, which a config given with --config may change.
    taught = {"teacher", "teacher_size", "teacher_weight"}
    assert unset - {"sub_batch", *keywords(DataOptions), *taught} == {
        "recipe",
        "init",
        "epochs",
        "steps",
        "stack",
        "no_data",
    }


@pytest.mark.parametrize(("penalty", "gamma"), [("logarithmic", 0.3), ("quadratic", 0.04)])
def test_gamma_is_resolved_for_its_penalty(penalty, gamma):
    assert resolved(loss={"penalty": penalty}).loss["gamma"] == gamma
