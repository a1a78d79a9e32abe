"""Notices and progress bars. They go to standard error, which leaves standard output to results."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

# Markup is off, because messages quote users' file names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


def listed(items: Sequence[object], most: int = 8) -> str:
    return ", ".join(map(str, items[:most])) + ", …" * (len(items) > most)


@contextmanager
def warnings_as_notices() -> Iterator[None]:
    """An estimator warns, as scikit-learn's do. A command says the same without a line of code."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        yield
    for warning in caught or ():
        say(str(warning.message))


@contextmanager
def optional(activity: str) -> Iterator[None]:
    """For work that must never cost the user the result that it accompanies."""
    try:
        yield
    except Exception as error:
        say(f"{activity} failed, and the rest goes on without it. {type(error).__name__}: {error}")


@contextmanager
def silenced(is_wanted: bool = True) -> Iterator[None]:
    was_quiet, console.quiet = console.quiet, console.quiet or is_wanted
    try:
        yield
    finally:
        console.quiet = was_quiet


def counting_bar() -> Progress:
    """A bar for a known number of items, shown only on a terminal and only while it runs."""
    return Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
