"""When a command began, so that a budget in minutes can count the time that its imports took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_STARTED: ContextVar[float | None] = ContextVar("started", default=None)


@contextmanager
def counting_from(started: float | None) -> Iterator[None]:
    token = _STARTED.set(started)
    try:
        yield
    finally:
        _STARTED.reset(token)


def start_time() -> float:
    """On the monotonic clock. It is now, unless the call is within `counting_from`."""
    return _STARTED.get() or time.monotonic()
