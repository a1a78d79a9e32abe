"""What a budget gives: the stopwatch's time for the whole command, and the accuracy.

    python benchmarks/budgets.py TRAIN TEST --minutes 10 --seeds 0 1 2 --out runs
    python benchmarks/budgets.py TRAIN TEST --minutes 10 --checkout ../other --out other-runs
    python benchmarks/budgets.py TRAIN TEST --minutes 10 --teacher MODEL --out taught
    python benchmarks/budgets.py TRAIN TEST --steps 400 --method byol --out byol

Only the budget and the seed are set, and any other flag is handed to `train`. A run of one step
first puts the images in the cache. With no TEST, the accuracies are cross-validated within TRAIN.
"""

import argparse
import os
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
from against_checkout import THIS, harmonics
from judging import NEIGHBOURS
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedShuffleSplit, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import neural_harmonics as nh
from neural_harmonics.logs import silenced
from neural_harmonics.runs.files import METRICS_FILE, read_records

LABELS_A_CLASS, DRAWS = 10, 20
Split = tuple[np.ndarray, np.ndarray]


def splits(labels: np.ndarray, training: int) -> list[Split]:
    if training < len(labels):
        return [(np.arange(training), np.arange(training, len(labels)))]
    return list(RepeatedStratifiedKFold(n_repeats=4, random_state=0).split(labels, labels))


def with_few_labels(labels: np.ndarray, whole: list[Split]) -> Iterator[Split]:
    count = LABELS_A_CLASS * len(set(labels))
    for known, scored in whole:
        draws = StratifiedShuffleSplit(DRAWS // len(whole), train_size=count, random_state=0)
        yield from ((known[rows], scored) for rows, _ in draws.split(known, labels[known]))


def accuracies(run: Path, data: list[str]) -> tuple[float, float]:
    """kNN's with every label, and a logistic regression's with a few."""
    with silenced():
        parts = [nh.load(run).features(each) for each in data]
    features = normalize(np.concatenate(parts))
    labels = np.concatenate([part.labels for part in parts])
    whole = splits(labels, len(parts[0]))
    knn = cross_val_score(KNeighborsClassifier(NEIGHBOURS), features, labels, cv=whole)
    with threadpool_limits(1):
        few = with_few_labels(labels, whole)
        linear = cross_val_score(LogisticRegression(C=100, max_iter=500), features, labels, cv=few)
    return knn.mean(), linear.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test", nargs="?")
    parser.add_argument("--minutes", type=float, nargs="+", default=[10])
    parser.add_argument("--steps", type=int, nargs="+", help="in place of minutes")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--checkout", type=Path, default=THIS, help="the code that trains")
    parser.add_argument("--out", type=Path, required=True, help="for the runs")
    given, flags = parser.parse_known_args()
    unit, amounts = ("steps", given.steps) if given.steps else ("minutes", given.minutes)
    data, found = [given.train, *filter(None, [given.test])], {each: [] for each in amounts}
    # Each release drops the cached images of the others.
    os.environ["HARMONICS_CACHE"] = str(given.out / "cache")
    os.environ["HARMONICS_FEATURES_GB"] = "0"  # Every run pays for its teacher.

    def train(run: Path, *options: str) -> None:
        harmonics(given.checkout, "train", given.train, f"--out={run}", "--overwrite", *options)

    train(given.out / "warm-up", "--steps=1")
    print("| Budget | Seed | Seconds | Steps | kNN | Linear, ten labels a class |")
    print("|---|---|---|---|---|---|")
    for amount, seed in product(amounts, given.seeds):
        run, start = given.out / f"{amount:g}-{unit}-{seed}", time.perf_counter()
        train(run, f"--{unit}={amount}", f"--seed={seed}", *flags)
        seconds, steps = time.perf_counter() - start, read_records(run / METRICS_FILE)[-1]["step"]
        knn, linear = accuracies(run, data)
        found[amount].append(knn)
        cells = f"{amount:g} | {seed} | {seconds:.1f} | {steps:,} | {knn:.2%} | {linear:.2%}"
        print(f"| {cells} |", flush=True)
    for amount, each in found.items():
        print(f"Mean kNN accuracy in {amount:g} {unit}: {fmean(each):.2%}")


if __name__ == "__main__":
    main()
