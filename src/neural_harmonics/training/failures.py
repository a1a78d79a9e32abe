"""Saying what to do when training diverges, or the machine runs out of memory or disk."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.runs.files import CHECKPOINT_FILE, CONFIG_FILE
from neural_harmonics.runs.folder import RunFolder
from neural_harmonics.training.config.options import TrainOptions

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DivergedError(HarmonicsError):
    pass


@contextmanager
def translate_errors(folder: RunFolder | None, options: TrainOptions) -> Iterator[None]:
    """`folder` is None if the run is not to be kept."""

    def holding(name: str) -> Path | None:
        return folder.working if folder and (folder.working / name).exists() else None

    def remedy(change: str) -> str:
        if not (run := holding(CHECKPOINT_FILE)):
            return f"Start again with {'--overwrite and ' if folder else ''}{change}."
        return (
            f"The last good checkpoint is kept. Begin another run from it, with --init {run} "
            f"--config {run / CONFIG_FILE} and {change}."
        )

    try:
        yield
    except DivergedError as error:
        change = f"a --learning-rate below {options.learning_rate:g}"
        raise HarmonicsError(f"Training diverged: {error}\n{remedy(change)}") from error
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        kept = " The last checkpoint is kept." if holding(CHECKPOINT_FILE) else ""
        again = " or move the folder, and pass --resume" if holding(CONFIG_FILE) else ", and retry"
        raise HarmonicsError(
            f"The disk is full, so the run cannot go on ({error.strerror}).{kept}\n"
            f"Free some space{again}."
        ) from error
    except (MemoryError, RuntimeError) as error:
        # torch has a type for this only on GPUs.
        on_gpu = isinstance(error, torch.OutOfMemoryError)
        if not (on_gpu or isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        smaller = f"a --batch-size below {options.batch_size or 'the default'}"
        again = "pass --resume" if holding(CONFIG_FILE) else "retry"
        raise HarmonicsError(
            f"The {'GPU' if on_gpu else 'machine'} ran out of memory. Free some and {again}, "
            f"or shrink the batch.\n{remedy(smaller)}"
        ) from error
