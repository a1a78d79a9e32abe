"""Failing the writes to a run, and reading what they leave."""

import errno
import os
import shutil
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import neural_harmonics as nh
from neural_harmonics.runs.replacing import settle


class Killed(BaseException):
    pass


def contents(run, hidden=False):
    settle(run)
    files = {path.relative_to(run).as_posix(): path for path in run.rglob("*") if path.is_file()}
    return {
        name: path.read_bytes()
        for name, path in files.items()
        if name != ".lock" and (hidden or not name.startswith("."))
    }


@contextmanager
def failing(run, number, fault):
    """Fail the change to `run` of that number. After a kill, no cleaning up happens either."""
    changes = []

    def watch(owner, name):
        def watched(path, *arguments, **settings):
            is_change = name != "open" or "r" not in (*arguments, "r")[0]
            is_idle = name in ("unlink", "rmtree") and not os.path.lexists(path)
            if is_change and not is_idle and Path(path).is_relative_to(run):
                changes.append(path)
                if len(changes) == number or (fault is Killed and len(changes) > number):
                    raise fault(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return original(path, *arguments, **settings)

        original = getattr(owner, name)
        patch.setattr(owner, name, watched)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("open", "replace", "rename", "unlink", "rmdir"):
            watch(Path, name)
        watch(shutil, "rmtree")
        with suppress(Killed, OSError, nh.HarmonicsError):
            yield changes
