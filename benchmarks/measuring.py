"""Timing a call and watching its memory, in a process of its own."""

import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def measured_alone(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """Return the result, the seconds, and the peak megabytes that are not mapped from a file."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        status = Path(f"/proc/{process.submit(_process_id).result()}/status")
        call, peak = process.submit(_timed, function, *arguments), 0
        while not call.done():
            peak = max(peak, int(re.search(r"RssAnon:\s*(\d+)", status.read_text())[1]))
            time.sleep(0.01)
    return *call.result(), peak * 1024 / 1e6


def _process_id() -> int | None:
    return multiprocessing.current_process().pid


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start
