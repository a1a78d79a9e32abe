import errno
import json
import os
import shutil
import signal
from multiprocessing.process import BaseProcess
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.display.page import report_page
from neural_harmonics.methods import METHODS
from neural_harmonics.training.checkpoint.checkpointer import Checkpoint
from neural_harmonics.training.config.options import TrainOptions
from neural_harmonics.training.monitor import monitor
from neural_harmonics.training.monitor.gallery import build_gallery

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish")

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 12, 12, 3), dtype=np.uint8)
torch.manual_seed(0)
BACKBONE = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.1), nn.Conv2d(8, 8, 3))
OPTIONS = {"steps": 6, "batch_size": 8, "projector": [16, 8], "optimizer": "muon", "device": "cpu"}


def train(run, images=IMAGES, **options):
    return nh.train(images, run, backbone=BACKBONE, **{"resume": True, **OPTIONS, **options})


def weights(run):
    return (run / "encoder.safetensors").read_bytes()


def log(run, name="metrics.jsonl"):
    return [json.loads(line) for line in (run / name).read_text().splitlines()]


def contents(run):
    return {path.name: path.read_bytes() for path in run.glob("[!.]*")}


@pytest.fixture
def stopped(during):
    def stop(run, **options):
        during(2, lambda: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            train(run, **options)
        return run

    return stop


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory, quick_finish):
    return train(tmp_path_factory.mktemp("unbroken")).run


def test_six_steps_equal_three_and_three_even_elsewhere(stopped, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "build_gallery", build_gallery)
    unbroken = train(tmp_path / "unbroken").run
    run = shutil.move(stopped(tmp_path / "run"), tmp_path / "moved")
    with pytest.raises(nh.HarmonicsError, match="--resume"):
        nh.load(run)
    nh.train(IMAGES.copy(), run, backbone=BACKBONE, resume=True)
    assert weights(run) == weights(unbroken)
    assert contents(run)["gallery.json"] == contents(unbroken)["gallery.json"]
    assert [check["step"] for check in log(run, "checks.jsonl")] == [0, 6]


@pytest.fixture
def in_the_foreground():
    """A shell's background jobs ignore SIGINT, and training leaves an ignored signal alone."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("in_the_foreground")
def test_ctrl_c_gives_an_encoder_and_the_log_resumes_mid_record(during, tmp_path, monkeypatch):
    whole, run = train(tmp_path / "whole", epochs=9, steps=None).run, tmp_path / "run"
    monkeypatch.setattr("neural_harmonics.display.page.report_page", report_page)
    monkeypatch.setattr(monitor, "build_gallery", build_gallery)
    during(26, lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(run, epochs=9, steps=None, tensorboard=True)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert nh.load(run, backbone=BACKBONE).embed(IMAGES).shape == (40, 8)
    assert "unfinished" in (run / "report.html").read_text(encoding="utf-8")
    (run / "probe.json").write_text("{}")

    train(run, epochs=9, steps=None)
    assert weights(run) == weights(whole)
    ours, expected = ([(line["step"], line["loss"]) for line in log(r)] for r in (run, whole))
    assert ours == expected
    assert "unfinished" not in (run / "report.html").read_text(encoding="utf-8")
    assert not (run / "probe.json").exists()
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [(e.step, pytest.approx(e.value)) for e in events.Scalars("training/loss")] == expected
    assert events.Scalars("checks/backbone/partner_accuracy")[-1].step == 45


def test_training_starts_no_process(tmp_path, monkeypatch):
    """Worker processes exhaust shared memory, and cannot start from a plain script under spawn."""
    monkeypatch.setattr(BaseProcess, "start", lambda _: pytest.fail("A process was started."))
    assert len(log(train(tmp_path, stream=True).run)) == 6


def test_gradient_accumulation_is_not_offered(tmp_path):
    views = torch.randn(2, 32, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    halves = sum(nh.losses.rqmin(half) for half in views.chunk(2, 1)) / 2
    whole, accumulated = (
        torch.autograd.grad(x, views)[0] for x in (nh.losses.rqmin(views), halves)
    )
    assert (whole - accumulated).norm() > 0.1 * whole.norm()
    assert not [name for name in vars(TrainOptions()) if "accum" in name]


@pytest.mark.parametrize("method", METHODS)
def test_every_method_and_lars_resume_too(method, stopped, tmp_path):
    options = {"method": method, "optimizer": "lars", "schedule": "cosine", "projector": [16, 4]}
    resumed = train(stopped(tmp_path / "run", **options), **options).run
    assert weights(resumed) == weights(train(tmp_path / "whole", **options).run)


def test_a_finished_run_is_left_as_it_is(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    reopened = train(run)
    assert contents(run) == contents(unbroken)
    assert torch.equal(
        reopened.backbone[0].weight, nh.load(run, backbone=BACKBONE).backbone[0].weight
    )
    with pytest.raises(nh.HarmonicsError, match="steps was 6 and is now 7"):
        train(run, steps=7)
    with pytest.raises(nh.HarmonicsError, match="other data"):
        train(run, IMAGES[::-1])


def test_changes_are_refused_by_name_and_nothing_is_touched(unbroken, stopped, tmp_path):
    before, altered = contents(stopped(tmp_path)), IMAGES.copy()
    altered[17, 0, 0, 0] ^= 1
    for change, message in [
        ({"seed": 1, "views": 2}, "seed was 0 and is now 1; views was 4 and is now 2"),
        ({"loss": {"gamma": 2}}, "loss.gamma was 0.3 and is now 2"),
        ({"augment": {"grey": 0.5}}, "augment.grey was 0.1 and is now 0.5"),
        ({"steps": None, "epochs": 2}, "epochs was unset and is now 2"),
        ({"method": lambda views: views.sum()}, "method was rqmin and is now custom"),
        ({"images": altered}, "in the place of 17"),
        ({"images": IMAGES[:-1]}, "had 40 images and has 39"),
        ({"overwrite": True}, "not both"),
        ({"resume": False}, "--resume to continue"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=message):
            train(tmp_path, **change)
    assert contents(tmp_path) == before

    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("steps: 6", "steps: 60"))
    with pytest.raises(nh.HarmonicsError, match="edited: steps was 6 and is now 60"):
        train(tmp_path)
    config.write_bytes(before["config.yaml"])
    train(
        tmp_path,
        method="RQMin",
        augment="photos",
        learning_rate=0.06,
        checkpoint_minutes=9,
        loss={"gamma": None},
    )
    assert weights(tmp_path) == weights(unbroken)


def test_what_was_adjusted_can_be_asked_for_again(stopped, tmp_path, capsys):
    stopped(tmp_path, batch_size=256)
    train(tmp_path, batch_size=256)
    assert "shrinks from 256 to the 40" in capsys.readouterr().err
    assert len(log(tmp_path)) == 6


def test_with_no_checkpoint_it_starts_afresh_but_spares_a_strangers_files(
    unbroken, during, tmp_path
):
    for seed in (5, 0):
        during(2, lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            train(tmp_path / "run", seed=seed)
    nh.train(IMAGES, tmp_path / "run", backbone=BACKBONE, resume=True)
    assert weights(tmp_path / "run") == weights(unbroken)
    assert len(log(tmp_path / "run")) == 6
    (tmp_path / "config.yaml").write_text("seed: 1")
    with pytest.raises(nh.HarmonicsError, match="is not a run"):
        train(tmp_path)


@pytest.mark.parametrize("flag", ["--resume", "--overwrite"])
def test_two_processes_cannot_write_one_run(run, colours, flag, capsys):
    before = contents(run)
    with FileLock(run / ".lock"):
        assert cli.main(["train", str(colours), "--out", str(run), flag]) == 2
    assert "Another process is training" in capsys.readouterr().err
    assert contents(run) == before


def test_the_lock_is_held_while_training(during, tmp_path):
    during(1, lambda: train(tmp_path))
    with pytest.raises(nh.HarmonicsError, match="Another process is training"):
        train(tmp_path)


def test_a_full_disk_during_a_save_keeps_the_last_checkpoint(unbroken, during, tmp_path):
    write = Path.write_bytes

    def half_written(path, content):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        during(4, lambda: patch.setattr(Path, "write_bytes", half_written))
        with pytest.raises(nh.HarmonicsError, match=r"disk is full.*checkpoint is kept"):
            train(tmp_path, checkpoint_minutes=0)
    assert Checkpoint.read(tmp_path).state.steps == 3
    assert not list(tmp_path.glob("*.partial"))
    assert weights(train(tmp_path).run) == weights(unbroken)


def run_out_of_gpu_memory():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    "exhaust", [lambda: torch.empty(2**58), lambda: np.empty(2**58), run_out_of_gpu_memory]
)
def test_running_out_of_memory_keeps_the_last_checkpoint(exhaust, unbroken, during, tmp_path):
    during(4, exhaust)
    with pytest.raises(nh.HarmonicsError, match=r"(?s)out of memory.*--batch-size below 8"):
        train(tmp_path, checkpoint_minutes=0)
    assert weights(train(tmp_path).run) == weights(unbroken)


def test_bad_steps_are_skipped_and_five_in_a_row_stop_the_run(during, tmp_path, capsys):
    factor = [1.0]

    def loss(views):
        return factor[0] * nh.losses.rqmin(views)

    for step, value in [(2, np.nan), (6, 1.0), (8, np.inf)]:
        during(step, lambda value=value: factor.insert(0, value))
    with pytest.raises(nh.HarmonicsError, match=r"(?s)5 steps in a row.*--init"):
        train(tmp_path / "run", method=loss, steps=30, checkpoint_minutes=0)
    assert [line["step"] for line in log(tmp_path / "run")] == [1, 2, 7, 8]
    assert "skipped 1" in capsys.readouterr().err
    # Step 8's weights never gave a finite step, so they are not the ones kept.
    assert Checkpoint.read(tmp_path / "run").state.steps == 7
    stored = load_file(tmp_path / "run" / "checkpoint.safetensors")
    assert all(tensor.isfinite().all() for tensor in stored.values())

    again = train(tmp_path / "again", init=tmp_path / "run", steps=1, learning_rate=0)
    assert torch.equal(again.backbone[0].weight, stored["encoder.backbone.0.weight"])
