"""Disks with no `flock`, as some clusters mount them."""

import errno
import os

import pytest
from filelock import FileLock

import neural_harmonics as nh
from neural_harmonics import cli
from neural_harmonics.runs import replacing

fcntl = pytest.importorskip("fcntl")
pytestmark = pytest.mark.filterwarnings("ignore:flock not supported")


@pytest.fixture
def flock_fails(monkeypatch, tmp_path):
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path / "cache"))

    def fail_with(code):
        def flock(*_):
            raise OSError(code, os.strerror(code))

        monkeypatch.setattr(fcntl, "flock", flock)

    return fail_with


def resume(run, colours, capsys):
    assert cli.main(["train", str(colours), "--out", str(run), "--resume"]) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_disk_that_refuses_locks_is_named(code, run, colours, flock_fails, capsys):
    flock_fails(code)
    assert f"Cannot lock {run / '.lock'}, since its disk" in resume(run, colours, capsys)


def test_a_cache_that_refuses_locks_is_told_from_a_run(run, colours, flock_fails):
    flock_fails(errno.ENOLCK)
    with pytest.raises(nh.HarmonicsError, match="set HARMONICS_CACHE"):
        nh.train(colours, run / "new", steps=1)


def test_a_dead_jobs_marker_is_named_and_deleting_it_is_enough(run, colours, flock_fails, capsys):
    flock_fails(errno.ENOSYS)
    (marker := run / ".lock").write_text("4321\nanother-node\n")
    assert str(marker) in resume(run, colours, capsys)
    marker.unlink()
    assert cli.main(["train", str(colours), "--out", str(run), "--resume"]) == 0


def test_a_reader_says_which_marker_it_waits_for(run, flock_fails, monkeypatch):
    flock_fails(errno.ENOSYS)
    (run / ".committed").mkdir()
    (marker := run / ".lock").write_text("4321\nanother-node\n")
    said = []
    monkeypatch.setattr(replacing.logger, "warning", lambda x: said.append(x) or marker.unlink())
    replacing.settle(run)
    assert f"delete {marker}" in said[0]


def test_a_real_lock_is_never_said_to_be_stale(run, colours, capsys):
    with FileLock(run / ".lock"):
        assert "delete" not in resume(run, colours, capsys)
