"""Saying what to do when training diverges, or the machine runs out of memory or disk."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.runs.files import CHECKPOINT_FILE, CONFIG_FILE
from neural_harmonics.training.config.options import TrainOptions

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DivergedError(HarmonicsError):
    pass


@contextmanager
def translate_errors(run: Path, options: TrainOptions) -> Iterator[None]:
    def remedy(change: str) -> str:
        if not (run / CHECKPOINT_FILE).exists():
            return f"Start again with --overwrite and {change}."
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
        kept = " The last checkpoint is kept." * (run / CHECKPOINT_FILE).exists()
        raise HarmonicsError(
            f"The disk is full, so the run cannot go on ({error.strerror}).{kept}\n"
            "Free some space or move the folder, and pass --resume."
        ) from error
    except (MemoryError, RuntimeError) as error:
        # torch has a type for this only on GPUs.
        on_gpu = isinstance(error, torch.OutOfMemoryError)
        if not (on_gpu or isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)):
            raise
        smaller = f"a --batch-size below {options.batch_size or 'the default'}"
        raise HarmonicsError(
            f"The {'GPU' if on_gpu else 'machine'} ran out of memory. Free some and pass --resume, "
            f"or shrink the batch.\n{remedy(smaller)}"
        ) from error
