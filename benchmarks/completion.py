"""MatrixCompleter beside fancyimpute's SoftImpute, at scale, and beside scikit-learn's imputers.

    pip install --no-deps fancyimpute==0.7.0
    python benchmarks/completion.py

It needs no data of its own. Linux only.
"""

import argparse
import importlib.util
import statistics
import sys
import time
import warnings
from functools import partial
from importlib import import_module
from unittest import mock

import numpy as np
from measuring import measured_alone
from sklearn.datasets import load_breast_cancer
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_array

from neural_harmonics import MatrixCompleter

RANK, NOISE = 10, 0.1


def soft_impute(**settings):
    """fancyimpute's class, without its other dependencies, and mended for today's scikit-learn."""
    spec = importlib.util.find_spec("fancyimpute")
    with mock.patch.dict(sys.modules, fancyimpute=importlib.util.module_from_spec(spec)):
        modules = [import_module(f"fancyimpute.{name}") for name in ("solver", "soft_impute")]
    for module in modules:
        module.check_array = lambda X, **_: check_array(X, ensure_all_finite=False)
    return modules[1].SoftImpute(verbose=False, **settings)


def factors(rng: np.random.Generator, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    return rng.normal(size=(height, RANK)), rng.normal(size=(width, RANK))


def square_matrix(rounds: int) -> None:
    contenders = {
        "MatrixCompleter()": MatrixCompleter,
        "SoftImpute(max_rank=20)": partial(soft_impute, max_rank=20),
        "SoftImpute(max_rank=10), told the rank": partial(soft_impute, max_rank=RANK),
    }
    runs = {name: [] for name in contenders}
    for seed in range(rounds):
        rng = np.random.default_rng(seed)
        left, right = factors(rng, 2000, 2000)
        truth = left @ right.T
        gaps = rng.random(truth.shape) >= 0.1
        table = np.where(gaps, np.nan, truth + rng.normal(0, NOISE, truth.shape))
        for name, build in contenders.items():
            model, start = build(), time.perf_counter()
            completed = model.fit_transform(table.copy())
            seconds = time.perf_counter() - start
            runs[name].append((seconds, np.sqrt(np.square(completed - truth)[gaps].mean())))
    print("| Contender | Seconds, median | Range | Error in the gaps |\n|---|---|---|---|")
    for name, measured in runs.items():
        seconds, errors = zip(*measured, strict=True)
        times = f"{statistics.median(seconds):.1f} | {min(seconds):.1f}–{max(seconds):.1f}"
        print(f"| {name} | {times} | {statistics.mean(errors):.3f} |")


def large_matrix() -> str:
    rng, shape, unseen = np.random.default_rng(0), (100_000, 20_000), 100_000
    left, right = factors(rng, *shape)
    cells = rng.choice(shape[0] * shape[1], 10_000_000 + unseen, replace=False)
    rows, columns = np.divmod(cells, shape[1])
    truth = sum(left[rows, k] * right[columns, k] for k in range(RANK))
    noisy, start = truth + rng.normal(0, NOISE, len(truth)), time.perf_counter()
    model = MatrixCompleter().fit_cells(
        rows[unseen:], columns[unseen:], noisy[unseen:], shape=shape
    )
    seconds = time.perf_counter() - start
    misses = model.predict_cells(rows[:unseen], columns[:unseen]) - truth[:unseen]
    return f"{seconds:.0f} s, rank {model.n_components_}, error {np.sqrt(np.mean(misses**2)):.3f}"


def real_table() -> None:
    truth = load_breast_cancer().data
    contenders = {
        "MatrixCompleter()": MatrixCompleter(),
        "IterativeImputer()": IterativeImputer(),
        "IterativeImputer(max_iter=50)": IterativeImputer(max_iter=50),
        **{
            f"KNNImputer(n_neighbors={k})": KNNImputer(n_neighbors=k, weights="distance")
            for k in (5, 10)
        },
        "Column means": SimpleImputer(),
    }
    print("| Contender | Error in the gaps | Seconds |\n|---|---|---|")
    for name, model in contenders.items():
        errors, start = [], time.perf_counter()
        for seed in range(10):
            gaps = np.random.default_rng(seed).random(truth.shape) < 0.2
            table, scaler = np.where(gaps, np.nan, truth), StandardScaler()
            with warnings.catch_warnings(action="ignore"):
                completed = scaler.inverse_transform(
                    model.fit_transform(scaler.fit_transform(table))
                )
            errors.append(np.sqrt(np.square((completed - truth) / truth.std(0))[gaps].mean()))
        seconds = (time.perf_counter() - start) / 10
        print(f"| {name} | {np.mean(errors):.3f} ± {np.std(errors):.3f} | {seconds:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = ["square", "large", "real"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    if "square" in given.parts:
        square_matrix(given.rounds)
    if "large" in given.parts:
        result, _, megabytes = measured_alone(large_matrix)
        print(f"Ten million cells: {result}, peak {megabytes:,.0f} MB")
    if "real" in given.parts:
        real_table()


if __name__ == "__main__":
    main()
