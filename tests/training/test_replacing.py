"""Whatever stops `train`, its folder holds the old run or the new one, and that one is whole."""

import shutil
import signal
import tempfile
from itertools import count

import numpy as np
import pytest
import torch
from faults import Killed, contents, failing
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import neural_harmonics as nh
from neural_harmonics.runs.files import PROBE_FILES, has_successor
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.training.monitor.monitor import Monitor

pytestmark = pytest.mark.usefixtures("no_report", "quick_finish")

IMAGES = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), dtype=np.uint8)
torch.manual_seed(0)
BACKBONE = nn.Conv2d(3, 4, 3, stride=4)
OPTIONS = {"steps": 2, "batch_size": 8, "projector": [], "views": 2, "device": "cpu"}
SAVED = {"config.yaml", "untrained.safetensors", "encoder.safetensors"}


def train(run=None, **options):
    return nh.train(IMAGES, run, backbone=BACKBONE, **OPTIONS | options)


def saved(files):
    return {name: files.get(name) for name in SAVED}


def with_a_classifier(run):
    (run / "replaced" / "1").mkdir(parents=True)
    for name in PROBE_FILES:
        for folder in (run, run / "replaced" / "1"):
            (folder / name).write_text('{"format": 1}')
    (run / "notes.txt").write_text("mine")
    return run


@pytest.fixture
def old(tmp_path):
    return with_a_classifier(train(tmp_path / "old", seed=1).run)


@pytest.fixture
def new(tmp_path):
    return saved(contents(train(tmp_path / "new").run))


@pytest.fixture
def stop(during):
    """Train, and raise a signal in the first step."""

    def stopped(run, number, **options):
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        during(0, lambda: signal.raise_signal(number))
        with pytest.raises(KeyboardInterrupt if number == signal.SIGINT else SystemExit):
            train(run, **options)
        signal.signal(signal.SIGINT, before)
        return run

    return stopped


@pytest.mark.parametrize("fault", [OSError, Killed])
@pytest.mark.parametrize("flag", ["overwrite", "resume"])
def test_each_write_may_fail(flag, fault, old, new, stop, tmp_path, monkeypatch):
    monkeypatch.setattr(Monitor, "check", lambda *_: None)
    monkeypatch.setattr(Monitor, "resume", lambda *_: None)
    if flag == "resume":
        old = with_a_classifier(stop(tmp_path / "interrupted", signal.SIGINT))
    before, outcomes = contents(old), []
    for number in count(1):
        run = shutil.copytree(old, tmp_path / str(number))
        with failing(run, number, fault) as changes:
            train(run, **{flag: True})
        found = contents(run)
        outcomes.append(is_new := saved(found) == new)
        assert found["notes.txt"] == b"mine"
        if is_new:
            assert not found.keys() & PROBE_FILES
            assert flag == "resume" or not [*run.glob("replaced/*/*")]
        elif flag == "overwrite":
            assert found == before
        else:
            assert saved(found) == saved(before)
            assert found.keys() >= {*PROBE_FILES}
        if len(changes) < number:
            break
        has_begun = flag == "resume" or is_new or has_successor(run)
        if fault is Killed and has_begun:
            found = contents(train(run, resume=True).run, hidden=True)
            assert saved(found) == new
            assert not [name for name in found if name.startswith(".")]
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(False), outcomes.count(True)) >= 5


def test_a_stopped_successor_is_told_of_and_resumed(old, new, stop, capsys):
    before, features = contents(old), nh.load(old, backbone=BACKBONE).embed(IMAGES)
    stop(old, signal.SIGTERM, overwrite=True, tensorboard=True)
    assert contents(old) == before
    np.testing.assert_array_equal(nh.load(old, backbone=BACKBONE).embed(IMAGES), features)
    for placeholder in ("probe.json", "detection.json"):
        (old / placeholder).unlink()
    assert "This is the old run" in nh.report(old)[0]["next_step"]
    with pytest.raises(nh.HarmonicsError, match="cannot replace"):
        train(old, init=old / ".successor", overwrite=True)

    capsys.readouterr()
    assert train(old, resume=True).run == old
    assert (old / "encoder.safetensors").read_bytes() == new["encoder.safetensors"]
    assert ".successor" not in capsys.readouterr().err
    assert not (old / ".successor").exists()
    assert "old run" not in nh.report(old)[0]["next_step"]
    events = EventAccumulator(str(old / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("training/loss")] == [1, 2]


def test_ctrl_c_replaces_the_old_run_with_one_that_resumes(old, new, stop):
    found = contents(stop(old, signal.SIGINT, overwrite=True))
    assert found["config.yaml"] == new["config.yaml"]
    assert "encoder.safetensors" in found
    assert not found.keys() & PROBE_FILES
    assert saved(contents(train(old, resume=True).run)) == new


def test_divergence_spares_the_old_run_and_names_the_new_checkpoint(old, tmp_path):
    before, losses = contents(old), iter([1.0] * 4)

    def loss(views):
        return next(losses, np.nan) * views.square().mean()

    with pytest.raises(nh.HarmonicsError, match=r"(?s)diverged.*--init \S+\.successor "):
        train(old, overwrite=True, method=loss, steps=20, checkpoint_minutes=0)
    assert contents(old) == before
    assert train(init=old / ".successor").num_features == 4


def test_a_successor_goes_with_the_run_that_another_command_replaces(old, stop):
    stop(old, signal.SIGTERM, overwrite=True)
    with RunFolder(old, overwrite=True, resume=None).replaced() as staged:
        (staged / "config.yaml").write_text("")
    assert contents(old, hidden=True).keys() == {"config.yaml", "notes.txt"}


def test_a_link_in_the_successors_place_is_not_followed(old, tmp_path):
    before = contents(other := train(tmp_path / "other").run)
    (old / ".successor").symlink_to(other)
    with pytest.raises(nh.HarmonicsError, match="Remove that link"):
        train(old, overwrite=True)
    assert contents(other) == before


def test_without_out_no_run_is_left(new, stop, tmp_path, monkeypatch, capsys):
    (empty := tmp_path / "empty").mkdir()
    monkeypatch.chdir(empty)
    monkeypatch.setattr(tempfile, "tempdir", str(empty))
    capsys.readouterr()
    encoder = train()
    stop(None, signal.SIGINT)
    assert encoder.run is None
    assert not [*empty.iterdir()]
    expected = nh.load(tmp_path / "new", backbone=BACKBONE).embed(IMAGES, layer="harmonics")
    np.testing.assert_array_equal(encoder.embed(IMAGES, layer="harmonics"), expected)
    told = capsys.readouterr().err
    assert "Verdict:" in told
    assert "Nothing was saved" in told
    assert str(empty) not in told
    with pytest.raises(nh.HarmonicsError, match="need a run's folder"):
        train(resume=True)
