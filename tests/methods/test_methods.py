"""The `Method` interface, tried with the kinds of method that it must have room for."""

import copy
import re
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import neural_harmonics as nh
from neural_harmonics import losses
from neural_harmonics.cli import parser_for
from neural_harmonics.methods import METHODS, Method, find_method
from neural_harmonics.methods.base import project
from neural_harmonics.runs.files import read_config, read_records
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish")

QUICK = {"steps": 6, "batch_size": 8, "projector": [8, 4], "device": "cpu", "precision": "float32"}


def matching(views, targets):
    return {"distance": (views - targets.mean(0)).square().mean()}


class MomentumTeacher(Method):
    loss_function = matching

    def __init__(self, *, momentum: float = 0.9):
        super().__init__()
        self.momentum = momentum

    def setup(self, encoder):
        super().setup(encoder)
        self.teacher = copy.deepcopy(encoder).requires_grad_(False)
        self.head = nn.Linear(encoder.num_outputs, encoder.num_outputs)

    def view_sizes(self, views, size):
        return [(views, size), (3, size // 2)]

    def forward(self, views):
        outputs = self.head(project(self.encoder, views))
        return {"views": outputs, "targets": project(self.teacher, views[:1])}

    def after_step(self, progress):
        for ours, theirs in zip(self.encoder.parameters(), self.teacher.parameters(), strict=True):
            theirs.lerp_(ours, 1 - self.momentum)


@pytest.fixture
def train(pixels):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))

    def train(run, method, **options):
        return nh.train(pixels, run, method=method, backbone=backbone, **QUICK | options)

    return train


def stop_with_sigterm():
    signal.raise_signal(signal.SIGTERM)


def test_a_momentum_teacher_follows_the_student_and_gets_its_setting(train, during, tmp_path):
    during(0, stop_with_sigterm)
    with pytest.raises(SystemExit):
        train(tmp_path, MomentumTeacher, loss={"momentum": "0.75"})
    before = load_file(tmp_path / "untrained.safetensors")["projector.0.weight"]
    stored = load_file(tmp_path / "checkpoint.safetensors")
    student, teacher = (stored[f"{name}.projector.0.weight"] for name in ("encoder", "teacher"))
    assert (student - before).abs().max() > 1e-4
    torch.testing.assert_close(teacher, 0.75 * before + 0.25 * student, rtol=0, atol=1e-7)
    assert "optimizers.head.weight.exp_avg" in stored
    assert not [name for name in stored if name.startswith("optimizers.teacher")]
    assert read_config(tmp_path / "config.yaml")["loss"] == {"momentum": 0.75}


def test_a_methods_state_resumes_exactly_and_stays_out_of_the_encoder(train, during, tmp_path):
    whole = train(tmp_path / "whole", MomentumTeacher).run / "encoder.safetensors"
    during(2, stop_with_sigterm)
    with pytest.raises(SystemExit):
        train(tmp_path / "run", MomentumTeacher)
    resumed = train(tmp_path / "run", MomentumTeacher, resume=True).run / "encoder.safetensors"
    assert resumed.read_bytes() == whole.read_bytes()
    assert {name.split(".")[0] for name in load_file(whole)} == {
        "backbone",
        "projector",
        "harmonics",
    }


def test_views_come_in_the_sizes_that_a_method_asks_for(train, tmp_path):
    shapes = []

    class Watched(MomentumTeacher):
        def forward(self, views):
            shapes.append([tuple(group.shape) for group in views])
            return super().forward(views)

    train(tmp_path, Watched, steps=1)
    assert shapes[-1] == [(2, 8, 3, 16, 16), (3, 8, 3, 8, 8)]


def test_a_frozen_teacher_is_neither_changed_nor_stored(train, trained, during, tmp_path):
    teacher = nh.load(trained, device="cpu")

    class Distillation(Method):
        loss_function = matching

        def setup(self, encoder):
            super().setup(encoder)
            self.teach = teacher.forward
            self.head = nn.Linear(encoder.num_outputs, teacher.num_features)

        def forward(self, views):
            with torch.no_grad():
                targets = torch.stack([self.teach(teacher.resize(view)) for view in views[0]])
            return {"views": self.head(project(self.encoder, views)), "targets": targets}

    during(2, stop_with_sigterm)
    with pytest.raises(SystemExit):
        train(tmp_path, Distillation, image_size=12)
    torch.testing.assert_close(
        teacher.state_dict(), nh.load(trained, device="cpu").state_dict(), rtol=0, atol=0
    )
    assert Checkpoint.read(tmp_path).method.keys() == {"head.weight", "head.bias"}


def test_state_that_a_step_changed_is_restored_if_the_step_was_not_finite(train, tmp_path):
    totals, factors = [], iter([1, 1, 1, torch.nan, 1, 1, 1])  # The first is the rehearsal's.

    class Counting(METHODS["vicreg"]):
        def setup(self, encoder):
            super().setup(encoder)
            self.register_buffer("total", torch.zeros(()))

        def loss(self, outputs):
            self.total += (factor := next(factors))
            return super().loss({"views": factor * outputs["views"]})

        def after_step(self, progress):
            totals.append(self.total.item())

    train(tmp_path, Counting)
    assert totals[1:] == [1, 2, 2, 3, 4, 5]


@pytest.mark.parametrize("shape", [lambda total: total, lambda total: {"size": total}])
def test_a_class_may_write_its_loss_as_a_hook(shape, train, tmp_path):
    class Shrinking(Method):
        def loss(self, outputs):
            return shape(outputs["views"].square().mean())

    train(tmp_path, Shrinking, learning_rate=0.02)
    first, *_, last = read_records(tmp_path / "metrics.jsonl")
    assert last["loss"] < first["loss"]
    assert read_config(tmp_path / "config.yaml")["method"] == "custom"


@pytest.mark.parametrize(
    ("method", "message"),
    [(Method, "needs a loss_function"), (nn.MSELoss, "no subclass"), (Method(), "class Method")],
)
def test_what_is_no_method_is_refused(method, message, train, tmp_path):
    with pytest.raises(nh.HarmonicsError, match=message):
        train(tmp_path, method)


@pytest.mark.parametrize(
    ("hook", "error", "message"),
    [
        ({"setup": lambda *_: None}, nh.HarmonicsError, r"super\(\).setup"),
        ({"forward": lambda *_: {"views": torch.ones(4, 8)}}, nh.HarmonicsError, "views, images"),
        ({"after_step": lambda _: None}, TypeError, "positional argument"),
    ],
)
def test_a_faulty_hook_is_found_before_anything_is_written(hook, error, message, train, tmp_path):
    with pytest.raises(error, match=message):
        train(tmp_path / "run", type("Faulty", (METHODS["vicreg"],), hook))
    assert not (tmp_path / "run").exists()


def test_each_loss_is_a_method_by_name_and_by_function():
    for name in losses.__all__:
        assert find_method(name) is find_method(getattr(losses, name)) is METHODS[name]


def test_a_term_named_loss_is_summed_with_the_others(pixels, tmp_path, capsys):
    def loss_with(name):
        return lambda views: {name: views.square().mean(), "spread": -views.std(1).mean()}

    runs = [
        nh.train(pixels, tmp_path / n, method=loss_with(n), backbone=nn.AvgPool2d(2), **QUICK).run
        for n in ("loss", "size")
    ]
    ours, expected = ((run / "encoder.safetensors").read_bytes() for run in runs)
    assert ours == expected
    line = read_records(runs[0] / "metrics.jsonl")[-1]
    assert line["loss"] == pytest.approx(line["terms"]["loss_term"] + line["terms"]["spread"])
    assert capsys.readouterr().err.count("logged as loss_term") == 1


def test_a_loss_that_takes_predictions_trains_as_simsiam_does(pixels, tmp_path):
    def own(views, predictions):
        return losses.simsiam(views, predictions=predictions)

    ours, expected = (
        nh.train(pixels, tmp_path / name, method=method, backbone=nn.AvgPool2d(2), **QUICK)
        for name, method in {"own": own, "built in": "simsiam"}.items()
    )
    assert torch.equal(ours.projector[0].weight, expected.projector[0].weight)


@pytest.fixture(scope="module")
def examples():
    page = (Path(__file__).parents[2] / "docs" / "extending.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", page)), names := {})
    return names


@pytest.mark.parametrize("name", ["MeanTeacher", "MeanTeacherWithQueue"])
def test_the_manuals_examples_train(name, examples, train, tmp_path):
    train(tmp_path, examples[name], steps=19, learning_rate=0.01, loss={"momentum": 0.9})
    first, *_, last = read_records(tmp_path / "metrics.jsonl")
    assert last["terms"]["attraction"] < first["terms"]["attraction"] - 0.1


def test_a_bad_setting_of_a_method_with_state_spares_the_run_it_would_replace(examples, train, run):
    before = (run / "encoder.safetensors").read_bytes()
    with pytest.raises(nh.HarmonicsError, match="temperature must be above 0"):
        train(run, examples["MeanTeacherWithQueue"], loss={"temperature": -1}, overwrite=True)
    assert (run / "encoder.safetensors").read_bytes() == before


def test_the_help_and_the_manual_name_every_method():
    page = (Path(__file__).parents[2] / "docs" / "paper.md").read_text(encoding="utf-8")
    words = re.findall(r"\w+", parser_for("train").format_help())
    assert [name for name in METHODS if name not in words or f"| `{name}` |" not in page] == []
