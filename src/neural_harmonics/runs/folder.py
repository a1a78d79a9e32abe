"""Claiming a folder for a run: one writer at a time, and never overwriting unasked."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import HEADER_KEY, LOCK_FILE, remove_partial_writes, require_writable
from neural_harmonics.logs import logger
from neural_harmonics.runs.files import (
    ADAPTATION_FILE,
    AGREEMENT_FILE,
    CHECKPOINT_FILE,
    CONFIG_FILE,
    ENCODER_FILE,
    EVENTS_FOLDER,
    EVENTS_SUFFIX,
    GALLERY_FILE,
    GRAPH_FILES,
    PROBE_FILES,
    REPLACED_FOLDER,
    REPORT_FILE,
    RUN_FILES,
    SUCCESSOR_FOLDER,
    UNTRAINED_FILE,
    has_successor,
    keep_records,
    write_config,
)
from neural_harmonics.runs.locking import acquire, advice_if_stale
from neural_harmonics.runs.replacing import commit, finish_change, replacing, settle

_OUR_CONFIG = re.compile(rb"format: \d+\r?\n(?=.*^backbone: )(?=.*^image_size: )", re.M | re.S)
_BYTES_SEARCHED = 256
_MADE_FROM_THE_ENCODER = (*PROBE_FILES, *GRAPH_FILES, AGREEMENT_FILE, GALLERY_FILE, REPORT_FILE)


class RunFolder:
    """The system releases the lock when its process ends, so a killed run leaves none behind.

    Attributes:
        path: The run's folder.
        working: Where training writes. It is `path`, unless that holds an old run's weights.
    """

    def __init__(self, path: Path, *, overwrite: bool, resume: bool | None) -> None:
        """`resume` is None for a command that has no such option."""
        if overwrite and resume:
            raise HarmonicsError("Give --resume or --overwrite, not both.")
        self.path, self._overwrite, self.resume = path, overwrite, resume
        self.working = path
        self._lock = FileLock(path / LOCK_FILE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release(force=True)

    def open(self) -> bool:
        """Refuse the folder early, and create nothing. Return whether there is a run to resume."""
        require_writable(self.path, "Choose another --out.")
        settle(self.path)
        taken = [name for name in (*RUN_FILES, SUCCESSOR_FOLDER) if (self.path / name).exists()]
        if taken:
            self._acquire()
        if taken and not self._holds_a_run():
            raise HarmonicsError(
                f"{self.path} is not a run, and a run would replace these files in it: "
                f"{', '.join(taken)}. Choose another --out, or move them."
            )
        if (successor := self.path / SUCCESSOR_FOLDER).is_symlink():
            raise HarmonicsError(f"{successor} leads out of the run. Remove that link.")
        finish_change(successor)
        is_replaced = has_successor(self.path)
        can_resume = is_replaced or UNTRAINED_FILE in taken or taken == [CONFIG_FILE]
        if taken and not (self._overwrite or (self.resume and can_resume)):
            may_resume = is_replaced or (can_resume and ADAPTATION_FILE not in taken)
            may_resume &= self.resume is not None
            raise HarmonicsError(
                f"{self.path} already holds a run ({taken[0]}). Choose another --out, or pass "
                f"{'--resume to continue it or ' * may_resume}--overwrite to replace it."
            )
        is_beside = _has_weights(self.path) if self._overwrite else is_replaced
        self.working = successor if is_beside else self.path
        return bool(self.resume) and _has_weights(self.working)

    def require_unlocked(self) -> None:
        with self:
            self._acquire()

    def start(self, options: Mapping[str, object]) -> None:
        """Begin a new run in `working`. Files that are not a run's are left alone."""
        working = self.working
        self._claim()
        if self.open() or self.working != working:  # Another run came during the preparation.
            raise HarmonicsError(f"Another process has just written {self.path}. Try again.")
        working.mkdir(exist_ok=True)
        with replacing(working, own_files(working)) as staged:
            write_config(staged / CONFIG_FILE, options)

    @contextmanager
    def new_encoder(self) -> Iterator[Path]:
        """Yield the path for a trained encoder, which ends all that was made from an older one."""
        was_probed = any((self.working / name).exists() for name in PROBE_FILES)
        with replacing(self.working, _MADE_FROM_THE_ENCODER) as staged:
            yield staged / ENCODER_FILE
        if was_probed:
            logger.warning("This run's classifier was for the interrupted encoder. Fit it again.")
        if self.working != self.path:
            commit(self.working, own_files(self.path))
            self.working = self.path

    @contextmanager
    def replaced(self, keeps_classifiers: bool = False) -> Iterator[Path]:
        """Yield a folder for a whole new run, which then takes the place of any old one."""
        with self:
            self._claim()
            self.open()  # Another run may have been and gone during the work.
            with replacing(self.path, own_files(self.path, not keeps_classifiers)) as staged:
                yield staged

    @contextmanager
    def updated(self, outdated: Iterable[str]) -> Iterator[Path]:
        """Yield a folder for some new files of a run that is otherwise kept."""
        with self:
            self._acquire()
            with replacing(self.path, outdated) as staged:
                yield staged

    def rewind(self, lines: Mapping[str, int]) -> None:
        """Drop what was logged after the checkpoint, since those steps are taken again."""
        remove_partial_writes(self.working)
        for name in RUN_FILES:
            if name in lines:
                keep_records(self.working / name, lines[name])

    def _claim(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._acquire()
        finish_change(self.path)
        remove_partial_writes(self.path)
        remove_partial_writes(self.working)

    def _acquire(self) -> None:
        try:
            acquire(self._lock, timeout=0)
        except Timeout:
            raise HarmonicsError(
                f"Another process is training in {self.path}. Wait for it, or choose another --out."
                + advice_if_stale(self._lock)
            ) from None

    def _holds_a_run(self) -> bool:
        """Other programs use the same names, so only what is in the files can tell."""
        for name in (UNTRAINED_FILE, ENCODER_FILE):
            if (self.path / name).is_file():
                with (self.path / name).open("rb") as file:
                    if HEADER_KEY.encode() in file.read(_BYTES_SEARCHED):
                        return True
        config = self.path / CONFIG_FILE
        return config.is_file() and bool(_OUR_CONFIG.match(config.read_bytes()))


def _has_weights(run: Path) -> bool:
    return (run / CHECKPOINT_FILE).exists() or (run / ENCODER_FILE).exists()


def own_files(run: Path, with_replaced: bool = True) -> list[str]:
    """All that belongs to a run, and goes with it. The folder may hold the user's files too."""
    found = [*(run / EVENTS_FOLDER).glob(f"events.out.tfevents.*{EVENTS_SUFFIX}")]
    if not (successor := run / SUCCESSOR_FOLDER).is_symlink():
        found += [path for path in successor.rglob("*") if path.is_file()]
    if with_replaced:
        found += [path for path in run.glob(f"{REPLACED_FOLDER}/*/*") if path.name in RUN_FILES]
    return [*RUN_FILES, *(path.relative_to(run).as_posix() for path in found)]
