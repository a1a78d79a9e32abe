"""Messages and progress bars. They go to standard error, which leaves standard output to results.

The level of the `neural_harmonics` logger controls both.
"""

import logging
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from neural_harmonics.errors import printable

logger = logging.getLogger("neural_harmonics")
# Markup is off, because messages quote users' file names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


class _ConsoleHandler(logging.Handler):
    """Prints above any progress bar, unless the program has logging of its own to do that."""

    def emit(self, record: logging.LogRecord) -> None:
        if not (logger.propagate and logging.root.handlers):
            console.print(printable(self.format(record)), soft_wrap=True)


# A run can last for hours, so it says what it is doing unless the caller has chosen a level.
logger.setLevel(logger.level or logging.INFO)
logger.addHandler(_ConsoleHandler())

_thread = threading.local()
logger.addFilter(
    lambda record: record.levelno >= logging.ERROR or not vars(_thread).get("is_quiet")
)


@contextmanager
def quiet_thread() -> Iterator[None]:
    """Silence this thread's messages, apart from errors. Other threads are not affected."""
    before, _thread.is_quiet = vars(_thread).get("is_quiet"), True
    try:
        yield
    finally:
        _thread.is_quiet = before


@contextmanager
def log_level(level: int, log: logging.Logger = logger) -> Iterator[None]:
    before = log.level
    log.setLevel(level)
    try:
        yield
    finally:
        log.setLevel(before)


def silenced(is_silent: bool = True) -> AbstractContextManager[None]:
    return log_level(logging.CRITICAL if is_silent else logger.level)


@contextmanager
def warnings_to_log() -> Iterator[None]:
    """Log the warnings of the block, so that an estimator's warnings read as a command's."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    for warning in caught or ():
        logger.warning(str(warning.message))


@contextmanager
def warn_on_failure(activity: str) -> Iterator[None]:
    """Turn a failure into a warning, for work that only describes a result, such as a report.

    Never use it round a stage that changes the result. With HARMONICS_STRICT set, as it is in the
    tests, it catches nothing.
    """
    if os.environ.get("HARMONICS_STRICT"):
        yield
        return
    try:
        yield
    except Exception as error:
        logger.warning(
            f"{activity} failed, and the rest goes on without it. {type(error).__name__}: {error}",
            exc_info=logger.isEnabledFor(logging.DEBUG),
        )


@contextmanager
def timed(stage: str) -> Iterator[None]:
    """Say how long a stage took, for --verbose. It also serves as a decorator."""
    start = time.monotonic()
    yield
    logger.debug(f"{stage} took {time.monotonic() - start:.2f} s.")


def shows_bars() -> bool:
    is_quiet = vars(_thread).get("is_quiet")
    return console.is_terminal and logger.isEnabledFor(logging.INFO) and not is_quiet


def progress_bar() -> Progress:
    """Make a bar for a known number of items. It is shown only while it runs."""
    return Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not shows_bars(),
    )
