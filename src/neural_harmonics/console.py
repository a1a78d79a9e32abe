"""Notices and progress bars. They go to standard error, which leaves standard output to results."""

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

# Markup is off, because messages quote users' file names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False)


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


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
