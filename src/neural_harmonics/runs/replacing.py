"""Changing several of a run's files at once.

The new files are written in a hidden folder of the run. Renaming that folder is the moment of
change: before it the run is the old one, and after it whoever opens the run first moves the new
files into place. The run's own folder cannot be swapped, since it may hold the user's files too.
"""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import LOCK_FILE, atomic_write
from neural_harmonics.logs import logger
from neural_harmonics.runs.locking import acquire, advice_if_stale

_STAGED, _COMMITTED, _REMOVALS = ".staged", ".committed", ".removals"
_SECONDS_BETWEEN_LOOKS = 0.1


@contextmanager
def replacing(run: Path, outdated: Iterable[str]) -> Iterator[Path]:
    """Yield a folder whose files join the run if the block succeeds. Hold the run's lock.

    The files named in `outdated` are removed at the same moment, unless the block renews them.
    """
    finish_change(run)
    shutil.rmtree(staged := run / _STAGED, ignore_errors=True)
    try:
        staged.mkdir()
        yield staged
        commit(staged, outdated)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def commit(staged: Path, outdated: Iterable[str]) -> None:
    """Make the files of `staged` those of the run that holds it. Hold the run's lock."""
    with atomic_write(staged / _REMOVALS) as scratch:
        scratch.write_text(json.dumps([name for name in outdated if not (staged / name).exists()]))
    staged.rename(staged.with_name(_COMMITTED))
    finish_change(staged.parent)


def finish_change(run: Path) -> None:
    """Move any committed files into place. It may be stopped and repeated. Hold the run's lock."""
    if not (committed := run / _COMMITTED).exists():
        return
    if (removals := committed / _REMOVALS).exists():
        for path in (_inside(run, name) for name in json.loads(removals.read_bytes())):
            path.unlink(missing_ok=True)
            _remove_empty_folders(path.parent, run)
        removals.unlink()
    for file in [path for path in committed.rglob("*") if path.is_file()]:
        (path := _inside(run, file.relative_to(committed))).parent.mkdir(
            parents=True, exist_ok=True
        )
        file.replace(path)
    shutil.rmtree(committed)


def settle(run: Path) -> None:
    """Call this before reading a run, in case a change to it is under way or was cut short."""
    advice = ""
    while (run / _COMMITTED).exists():
        try:
            with acquire(lock := FileLock(run / LOCK_FILE), _SECONDS_BETWEEN_LOOKS):
                finish_change(run)
        except Timeout:
            if not advice and (advice := advice_if_stale(lock)):
                logger.warning(f"Waiting for another process, which is changing {run}.{advice}")


def _remove_empty_folders(folder: Path, run: Path) -> None:
    while folder != run and folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent


def _inside(run: Path, name: str | Path) -> Path:
    """A run may have come from anyone, and opening it must not touch the files round it."""
    if (run / _COMMITTED).is_symlink() or not (run / name).parent.resolve().is_relative_to(
        run.resolve()
    ):
        raise HarmonicsError(f"{run / name} leads out of the run. Remove {run / _COMMITTED}.")
    return run / name
