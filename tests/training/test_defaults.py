import pytest
import torch
from scipy.linalg import hadamard

from neural_harmonics.losses import rqmin
from neural_harmonics.models.starts import RandomStart
from neural_harmonics.training import defaults
from neural_harmonics.training.budget import Budget
from neural_harmonics.training.config import TrainOptions
from neural_harmonics.training.method import Method
from neural_harmonics.training.origin import choose_start

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def known_machine(monkeypatch):
    monkeypatch.setattr(defaults, "nominal_flops", lambda *_: 2e11)
    monkeypatch.setattr(defaults, "can_compile", lambda _: True)
    monkeypatch.setattr(defaults, "has_bfloat16", lambda _: True)


def plan(images=50_000, device=CPU, **options):
    method = Method.choose("rqmin", {})
    return defaults.choose_plan(
        TrainOptions(**options),
        method,
        choose_start(TrainOptions(**options), None, device),
        device,
        image_size=32,
        images=images,
        forward_flops=30_000_000,
    )


def test_the_backbone_and_size_follow_the_hardware():
    gpu, options, resnet = torch.device("cuda"), TrainOptions(), RandomStart("resnet18")
    assert [plan(device=device).backbone for device in (CPU, gpu)] == ["swift_deep", "resnet18"]
    sizes = [defaults.choose_image_size(options, resnet, side, CPU) for side in (8, 28, 500)]
    assert sizes == [16, 28, 64]
    assert defaults.choose_image_size(options, resnet, 500, gpu) == 224
    assert defaults.choose_image_size(options, RandomStart("vit_tiny_patch16_224"), 32, CPU) == 224


def test_a_short_budget_gets_the_smaller_network():
    assert {plan(minutes=3).backbone, plan(steps=500).backbone} == {"swift"}
    assert {plan(minutes=10).backbone, plan(steps=5000).backbone} == {"swift_deep"}


def test_only_swift_puts_outputs_on_the_sphere_unasked():
    assert plan().as_options().loss["sphere"]
    for options in ({"backbone": "compact"}, {"backbone": "resnet18"}, {"loss": {"sphere": False}}):
        assert not plan(**options).as_options().loss["sphere"]


def test_small_sets_get_epochs_and_large_ones_minutes():
    assert plan(images=300).budget == Budget("epochs", 200)
    assert plan().budget == Budget("minutes", 10)


def test_the_batch_shrinks_with_a_notice(capsys):
    assert plan(images=10, batch_size=256).batch_size == 10
    assert "shrinks from 256" in capsys.readouterr().err


def test_only_long_runs_compile():
    for device in (CPU, torch.device("cuda")):
        assert [plan(device=device, minutes=m).compile for m in (10, 120)] == [False, True]
    assert [plan(epochs=1).compile, plan(epochs=1000).compile] == [False, True]


def test_what_the_machine_lacks_is_not_used(monkeypatch, capsys):
    monkeypatch.setattr(defaults, "can_compile", lambda _: False)
    monkeypatch.setattr(defaults, "has_bfloat16", lambda _: False)
    chosen = plan(compile=True, precision="bfloat16")
    assert (chosen.compile, chosen.precision) == (False, "float32")
    assert len(capsys.readouterr().err.splitlines()) == 2


@pytest.mark.parametrize(
    ("backbone", "early_scale", "precision"),
    [("resnet18", 0.5, "float32"), ("resnet18", 0.6, "bfloat16"), ("swift", 0.5, "bfloat16")],
)
def test_a_cpu_avoids_bfloat16_where_a_map_may_shrink_to_a_point(backbone, early_scale, precision):
    assert plan(backbone=backbone, early_scale=early_scale).precision == precision


@pytest.mark.parametrize("penalty", ["logarithmic", "quadratic"])
@pytest.mark.parametrize("views", [2, 4])
@pytest.mark.parametrize("batch_size", [2, 4, 8, 16, 32, 64, 128, 256, 512])
def test_collapse_scores_worse_than_health_at_every_default_width(batch_size, views, penalty):
    width = plan(batch_size=batch_size).projector[-1]
    directions = torch.from_numpy(hadamard(batch_size, float)[:, 1:])
    healthy = directions.repeat(1, width)[:, :width].expand(views, -1, -1)
    assert rqmin(healthy, penalty=penalty) < rqmin(torch.ones_like(healthy), penalty=penalty) - 0.3
    if batch_size > 2:
        one_direction = healthy[..., :1].expand_as(healthy)
        assert rqmin(healthy, penalty=penalty) < rqmin(one_direction, penalty=penalty)
