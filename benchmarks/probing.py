"""The time, memory and accuracies of `probe`, beside another checkout's.

    git worktree add ../other COMMIT
    python benchmarks/probing.py ../other RUN DATA

Both start with an empty cache, and this checkout then runs again with the cache that it filled.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

THIS = Path(__file__).parents[1]


def measure(name: str, checkout: Path, run: Path, data: str, cache: Path) -> None:
    command = [sys.executable, "-m", "neural_harmonics", "probe", run, data, "--json"]
    settings = {"PYTHONPATH": str(checkout / "src"), "HARMONICS_CACHE": str(cache)}
    start = time.perf_counter()
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE) as process:
        scores = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e9
    columns = scores, *scores["baselines"].values()
    cells = [
        ", ".join(f"{100 * c[probe]['top1']:.2f}" for c in columns) for probe in ("linear", "knn")
    ]
    print(
        f"| {name} | {time.perf_counter() - start:.0f} | {peak:.2f} |",
        " | ".join(cells),
        "|",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("data")
    parser.add_argument("--only-this", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(given.run, Path(scratch, "run"))
        if not given.only_this:
            measure("The other", given.other, copy, given.data, Path(scratch, "other"))
        for name in ("This", "This, again"):
            measure(name, THIS, copy, given.data, Path(scratch, "this"))
