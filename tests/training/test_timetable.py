"""Budgets in minutes, on a clock that only the work moves."""

import pytest
import torch

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.hardware import Speed
from neural_harmonics.runs.files import CHECKS_FILE, METRICS_FILE, read_records
from neural_harmonics.training.timetable import Timetable

pytestmark = pytest.mark.usefixtures("no_report")

SMALL = {"batch_size": 4, "views": 2, "backbone": "twin", "precision": "float32", "device": "cpu"}


@pytest.fixture
def machine(clock, monkeypatch, tiny_network):
    """Each image that enters a network takes `seconds`, and thrice that if it trains."""

    def set_speed(seconds, misjudged=1):
        standardise, build = nh.Encoder.standardise, Timetable.__init__

        def slow(encoder, images):
            clock.now += len(images) * seconds * (3 if torch.is_grad_enabled() else 1)
            return standardise(encoder, images)

        def knowing(timetable, minutes, *_):
            build(timetable, minutes, Speed(1, slowness=0.1), 1)
            timetable.image_seconds = seconds * misjudged

        monkeypatch.setattr(nh.Encoder, "standardise", slow)
        monkeypatch.setattr(Timetable, "__init__", knowing)

    return set_speed


@pytest.mark.parametrize(("seconds", "misjudged"), [(0.03, 1), (0.03, 0.6), (0.03, 2), (0.12, 1)])
def test_a_run_ends_on_time_on_any_machine(machine, clock, pixels, tmp_path, seconds, misjudged):
    machine(seconds, misjudged)
    nh.train(pixels, tmp_path, minutes=1, **SMALL)
    assert 54 < clock.now - 1000 <= 60 + (misjudged < 1)
    assert read_records(tmp_path / METRICS_FILE)[-1]["seconds"] > 25


def test_the_command_counts_what_comes_before_the_function(
    machine, clock, colours, tmp_path, monkeypatch
):
    def slow_to_import(name, parser_for=cli.parser_for):
        clock.now += 15
        return parser_for(name)

    machine(0.02)
    monkeypatch.setattr(cli, "parser_for", slow_to_import)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    assert cli.main(["train", str(colours), f"--out={tmp_path}", "--minutes=0.7", *flags]) == 0
    assert 38 < clock.now - 1000 <= 42


def test_a_resumed_run_is_checked_on_its_first_sample(machine, rng, tmp_path, during):
    images = rng.integers(0, 256, (100, 8, 8, 3), dtype="uint8")
    machine(0.03, misjudged=0.2)
    during(3, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        nh.train(images, tmp_path, minutes=1, checkpoint_minutes=0, **SMALL)
    machine(0.03)
    nh.train(images, tmp_path, resume=True)
    assert {check["images"] for check in read_records(tmp_path / CHECKS_FILE)} == {66}


def test_a_stopped_run_has_no_time_to_fill(clock):
    timetable = Timetable(1, Speed(1e9), 1000)
    timetable.start_steps(spent=10, closing=3, done=0)
    assert timetable.seconds_to_report() == 48
    timetable.hurry()
    assert timetable.seconds_to_report() == 0


def test_a_budget_that_cannot_hold_is_said_to_be_late_and_still_trains(capsys):
    timetable = Timetable(1, Speed(1e9), 1000)
    assert timetable.start_steps(spent=10, closing=3, done=0) == 45
    assert timetable.start_steps(spent=10, closing=3, done=0.8) == pytest.approx(9)
    assert not capsys.readouterr().err
    assert timetable.start_steps(spent=70, closing=3, done=0) == 15
    assert "about 30 s late. Preparing took 70 s" in capsys.readouterr().err
