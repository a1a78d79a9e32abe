"""The accuracy of `fit` and `predict` from random labels, beside another checkout's.

    git worktree add ../other COMMIT
    python benchmarks/accuracy.py DATA... --out FOLDER --side other --checkout ../other
    python benchmarks/accuracy.py DATA... --out FOLDER --side this --against other

`pools.py` says what DATA may be. Each set gives up to 1,000 images to learn from, and as many to
test on. Every side gets the same draws of labels. Its predictions and its feature cache stay in
FOLDER under its name, so it is run only once. After a change to the code, use a new name.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import numpy as np
from measuring import THIS, environment, print_header
from pools import Part, lay_out

SIZES = (1000, 1000)


def run_side(
    checkout: Path, parts: tuple[Part, Part], tables: list[Path], out: Path, cache: Path
) -> None:
    """Make the predictions that `out` lacks, all in one process."""
    out.mkdir(exist_ok=True)
    if missing := [table for table in tables if not (out / table.name).exists()]:
        words = [Path(__file__).with_name("side.py"), *(x.folder for x in parts), out, *missing]
        with (out / "log.txt").open("a") as log:
            settings = environment(checkout, cache)
            if subprocess.run(
                [sys.executable, *words], env=settings, stderr=log, stdout=log
            ).returncode:
                sys.exit(f"The side failed. See {log.name}.")


def row(name: str, scores: np.ndarray) -> None:
    """`scores` is (sides, draws). The standard error is that of the paired draws."""
    cells = [f"{mean:.1f}" for mean in scores.mean(1)]
    if len(scores) == 2:
        leads = scores[0] - scores[1]
        cells.append(f"{leads.mean():+.2f} ± {leads.std(ddof=1) / len(leads) ** 0.5:.2f}")
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def compare(data: str, sides: list[str], given: argparse.Namespace) -> np.ndarray:
    """Return the accuracies (counts, sides, draws) on one set."""
    folder = given.out / Path(data).name
    pool, tests = parts = lay_out(data, folder, sizes=SIZES, keeps_files=True)
    scores = []
    draws = {
        count: [
            pool.draw_labels(count, 1000 * count + draw, folder / f"{count}-{draw}.csv")
            for draw in range(given.draws)
        ]
        for count in given.counts
    }
    everything = [table for tables in draws.values() for table in tables]
    cache = given.cache or given.out / f"cache-{given.side}"
    run_side(given.checkout, parts, everything, folder / given.side, cache)
    for count, tables in draws.items():
        hits = [[tests.hits(folder / side / table.name) for table in tables] for side in sides]
        scores.append(100 * np.mean(hits, axis=2))
        row(f"{folder.name}, {count} labels", scores[-1])
    return np.array(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--side", default="this", help="the name that the results are kept under")
    parser.add_argument("--checkout", type=Path, default=THIS, help="the root of the side's code")
    parser.add_argument("--against", help="a side that has been run")
    parser.add_argument("--cache", type=Path, help="by default, the side has one of its own")
    parser.add_argument("--counts", type=int, nargs="+", default=[30, 100])
    parser.add_argument("--draws", type=int, default=5)
    given = parser.parse_args()
    sides = [given.side, given.against] if given.against else [given.side]
    print_header("Accuracy (%)", *sides, *["Lead"] * (len(sides) - 1))
    scores = np.array([compare(data, sides, given) for data in given.data])
    for count, means in zip(given.counts, scores.mean(0), strict=True):
        row(f"The mean, {count} labels", means)


if __name__ == "__main__":
    main()
