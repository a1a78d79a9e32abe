"""Threads that work while the user goes on.

Each publishes a result by replacing an attribute, so a request never waits for one.
"""

import os
import sys
import threading
from collections.abc import Callable

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.logs import logger, quiet_thread

Work = Callable[[], None]

_NICENESS = 10


class StoppedError(Exception):
    """The page has closed, and the work ends early."""


class Workers:
    def __init__(self) -> None:
        self._is_stopped, self._failures = False, dict[Work, str]()
        self._threads, self._calls = list[threading.Thread](), list[threading.Event]()

    @property
    def failure(self) -> str | None:
        """Why some work failed when it was last tried."""
        return next(iter(self._failures.copy().values()), None)

    def once(self, work: Work) -> None:
        def behind_the_page() -> None:
            if sys.platform == "linux":  # Elsewhere this would slow the requests' threads too.
                os.nice(_NICENESS)
            self._attempt(work)

        self._threads.append(threading.Thread(target=behind_the_page, daemon=True))

    def on_call(self, work: Work) -> Work:
        """Return a function that asks for the work. Calls during a turn lead to one more turn."""
        self._calls.append(call := threading.Event())

        def repeat() -> None:
            while call.wait() and not self._is_stopped:
                call.clear()
                with quiet_thread():  # It would say the same after every label.
                    self._attempt(work)

        self.once(repeat)
        return call.set

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._is_stopped = True
        for call in self._calls:
            call.set()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()

    def require_running(self) -> None:
        if self._is_stopped:
            raise StoppedError

    def _attempt(self, work: Work) -> None:
        try:
            work()
            self._failures.pop(work, None)
        except StoppedError:
            pass
        except Exception as error:  # The page must say so, and the labels can still be made.
            self._failures[work] = logged(error)


def logged(error: Exception) -> str:
    """Log a failure, and return its words. Only a fault of ours gets a traceback."""
    is_known = isinstance(error, HarmonicsError | OSError)
    logger.error(words := str(error) if is_known else repr(error), exc_info=not is_known)
    return words
