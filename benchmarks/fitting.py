"""The time and memory of `fit`, and of the other commands, beside another checkout.

    git worktree add ../other COMMIT
    python benchmarks/fitting.py fit ../other IMAGES
    python benchmarks/fitting.py commands ../other IMAGES [--large DATA]

IMAGES has a folder for each class, and 2,000 images or more. `fit` sets this checkout's `fit`
beside the other's `adapt`, on 2,000 of them with 30 labels and empty caches. `commands` runs each
command in both, with a small trained network so that our own work shows, and `probe` on DATA too.
"""

import argparse
import csv
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

THIS = Path(__file__).parents[1]
IMAGES, LABELS = 2000, 30
COMMAND = "-m neural_harmonics"
EMBEDDING = """import neural_harmonics as nh, numpy as np
encoder = nh.load('run')
images = np.random.default_rng(0).integers(0, 256, (20_000, 32, 32, 3), dtype=np.uint8)
"""
# Each is a command's words, or else a program. All but those marked warm start with empty caches.
TASKS = {
    "--help": "--help",
    "inspect": "inspect images --json",
    "train, 40 steps": "train images --out new --steps 40 --image-size 32",
    "adapt, ResNet-18 at 64 px": "adapt resnet18.a1_in1k images --out new --image-size 64",
    "embed": "embed run images --out new/e.npz",
    "embed, warm": "embed run images --out new/e.npz",
    "suggest": "suggest run images --count 30 --out new/s.csv",
    "audit": "audit run images --labels all.csv --out new",
    "search": "search run images --like 0000.jpg",
    "rank": "rank run images --against resnet18.a1_in1k --image-size 64",
    "probe, 30 labels": "probe run images --labels few.csv",
    "probe, 2,000 labels": "probe run images --labels all.csv",
    "predict": "predict run images --out new/p.csv",
    "predict, one image": "predict run images/0000.jpg --out new/p.csv",
    "Encoder.embed, 20,000 arrays": EMBEDDING + "encoder.embed(images)",
    "Encoder.embed, 1,000 calls": EMBEDDING + "for x in images[:1000]: encoder.embed(x[None])",
}


def lay_out(classes: Path, folder: Path) -> None:
    """A flat folder of images, a table of all their labels, and a table of a few."""
    files = sorted(classes.glob("*/*"))
    random.Random(0).shuffle(files)
    (folder / "images").mkdir()
    rows = [(f"{n:04}{file.suffix}", file.parent.name) for n, file in enumerate(files[:IMAGES])]
    for file, (name, _) in zip(files, rows, strict=False):
        shutil.copy(file, folder / "images" / name)
    for name, count in [("all.csv", IMAGES), ("few.csv", LABELS)]:
        with (folder / name).open("w", newline="", encoding="utf-8") as table:
            csv.writer(table).writerows([("path", "label"), *rows[:count]])


def measure(checkout: Path, task: str, folder: Path, is_warm: bool = False) -> tuple[float, float]:
    """The seconds on a stopwatch, and the peak of resident gigabytes, mapped files included."""
    shutil.rmtree(folder / "new", ignore_errors=True)
    cache = folder / f"cache-{checkout == THIS}"
    if not is_warm:
        shutil.rmtree(cache, ignore_errors=True)
    words = ["-c", task] if "\n" in task else f"{COMMAND} {task}".split()
    settings = {"PYTHONPATH": str(checkout.resolve() / "src"), "HARMONICS_CACHE": str(cache)}
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *words], cwd=folder, env=os.environ | settings, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return seconds, usage.ru_maxrss * 1024 / 1e9


def row(name: str, turns: list[list[tuple[float, float]]]) -> None:
    cells = []
    for results in zip(*turns, strict=True):
        seconds, sizes = zip(*results, strict=True)
        spread = f"({min(seconds):.2f}–{max(seconds):.2f})"
        cells.append(f"{statistics.median(seconds):.2f} s {spread}, {max(sizes):.2f} GB")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def compare_fit(given: argparse.Namespace, folder: Path) -> None:
    rivals = [
        (THIS, "fit images --labels few.csv --out new"),
        (given.other, "adapt facebook/dinov2-small images --labels few.csv --out new"),
    ]
    # They take turns, so that a machine whose speed drifts treats them alike.
    row(
        "fit, and adapt", [[measure(*each, folder) for each in rivals] for _ in range(given.rounds)]
    )


def compare_commands(given: argparse.Namespace, folder: Path) -> None:
    # The other checkout makes the run, since it may not open what this one writes.
    measure(given.other, "train images --out first --steps 40 --image-size 32", folder)
    measure(given.other, "probe first images --labels few.csv", folder)
    large = {"probe, large": f"probe run {given.large.resolve()}"} if given.large else {}

    def afresh(checkout: Path, name: str, task: str) -> tuple[float, float]:
        shutil.rmtree(folder / "run", ignore_errors=True)
        shutil.copytree(folder / "first", folder / "run")
        return measure(checkout, task, folder, is_warm=name.endswith("warm"))

    for name, task in (TASKS | large).items():
        sides = THIS, given.other
        row(name, [[afresh(side, name, task) for side in sides] for _ in range(given.rounds)])


if __name__ == "__main__":
    comparisons = {"fit": compare_fit, "commands": compare_commands}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("comparison", choices=comparisons)
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("images", type=Path)
    parser.add_argument("--large", type=Path, help="labelled data with a test split")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(arguments.images, Path(scratch))
        print("| Median, range and peak | This checkout | The other |\n|---|---|---|")
        comparisons[arguments.comparison](arguments, Path(scratch))
