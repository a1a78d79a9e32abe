"""Timing a call or a program, and watching its memory, in a process of its own."""

import multiprocessing
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

THIS = Path(__file__).resolve().parents[1]
HARMONICS = ("-m", "neural_harmonics")


class Cost(NamedTuple):
    """The time on a stopwatch, and the peak of resident memory, mapped files included."""

    seconds: float
    gigabytes: float


def environment(checkout: Path, cache: Path) -> dict[str, str]:
    """The variables of a process that runs `checkout`, with its caches in `cache`."""
    paths = filter(None, [str(checkout.resolve() / "src"), os.environ.get("PYTHONPATH")])
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "HARMONICS_CACHE": str(cache.resolve()),
    }


def measure_program(words: Sequence[object], variables: dict[str, str]) -> Cost:
    """Run Python with these arguments, or exit with its messages if it fails."""
    # Linux counts a parent's memory in its child's peak, so this small file stands between them.
    command = [sys.executable, __file__, *map(str, words)]
    ended = subprocess.run(command, env=variables, capture_output=True, text=True)
    if ended.returncode:
        sys.exit(f"python {' '.join(command[2:])} failed:\n{ended.stderr}")
    return Cost(*map(float, ended.stdout.split()))


def measure_call(function: Callable[[], object]) -> Cost:
    """Make the call in this process. Its peak is counted from what the process held before."""
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = peak_gigabytes(os.getpid())
    return Cost(_timed(function)[1], peak_gigabytes(os.getpid()) - before)


def peak_gigabytes(process_id: int) -> float:
    return _bytes_in_status(process_id, "VmHWM") / 1e9


def describe_machine() -> str:
    """A virtual machine may hide the model's name, so its family is given too."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    cores = len(os.sched_getaffinity(0))
    return f"{facts.get('model name')}, family {facts.get('cpu family')}, cores: {cores}"


def print_header(*columns: str) -> None:
    print(f"\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|", flush=True)


def measured_alone(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float, float]:
    """Return the result, the seconds, and the peak megabytes that are not mapped from a file."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process_id = process.submit(os.getpid).result()
        call, peak = process.submit(_timed, function, *arguments), 0
        while not call.done():
            peak = max(peak, _bytes_in_status(process_id, "RssAnon"))
            time.sleep(0.01)
    return *call.result(), peak / 1e6


def _bytes_in_status(process_id: int, field: str) -> int:
    status = Path(f"/proc/{process_id}/status").read_text()
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", status)[1])


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


if __name__ == "__main__":
    program = [sys.executable, *sys.argv[1:]]
    status, seconds = _timed(lambda: subprocess.call(program, stdout=sys.stderr))
    print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9)
    sys.exit(status)
