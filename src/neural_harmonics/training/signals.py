"""Turning SIGINT and SIGTERM into a request to stop after the current step."""

import signal
import threading
from typing import Any, NoReturn, Self


class StopRequest:
    """While it is entered, it records a signal in `number`, which is 0 until one comes."""

    def __init__(self) -> None:
        self.number = 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        # Python lets only the main thread handle signals.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._before[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: object) -> None:
        # A second Ctrl-C means now. SIGTERM often comes twice, from a scheduler and from torchrun.
        if number == self.number == signal.SIGINT:
            raise KeyboardInterrupt
        self.number = number


def exit_by_signal(number: int) -> NoReturn:
    """Raise what the signal would have raised, had it not been held back."""
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
