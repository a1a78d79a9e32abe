"""Taking a file lock, and what to say on a disk that has none.

Where `flock` is missing, filelock falls back on a marker file, which outlives a job that is killed.
"""

import errno
import sys
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import BaseFileLock

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.files import cache_root

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def acquire(lock: BaseFileLock, timeout: float) -> AbstractContextManager[object]:
    """Raise filelock's `Timeout` if it is held for that many seconds. With −1, wait for ever."""
    try:
        return lock.acquire(timeout)
    except (OSError, NotImplementedError) as error:
        if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
            raise
        is_cache = Path(lock.lock_file).is_relative_to(cache_root())
        raise HarmonicsError(
            f"Cannot lock {lock.lock_file}, since its disk gives no locks. Mount it with them, or "
            f"{'set HARMONICS_CACHE to a folder' if is_cache else 'keep the run'} on another disk."
        ) from error


def advice_if_stale(lock: BaseFileLock) -> str:
    """Return a sentence to follow the news that a lock is held, unless its holder must be alive."""
    if sys.platform == "win32":
        return ""
    try:
        import fcntl

        with tempfile.TemporaryFile(dir=Path(lock.lock_file).parent) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (ImportError, OSError):
        return f" This disk has no flock, so if that process is gone, delete {lock.lock_file}."
    return ""
