"""What `adapt` gains with ten labels a class.

    python benchmarks/adapting.py accuracy DATA... --out FOLDER
    python benchmarks/adapting.py choosing DATA... --out FOLDER --image-size 98
    python benchmarks/adapting.py training DATA --out FOLDER --image-size 112

`pools.py` says what DATA may be.
"""

import argparse
import logging
import os
import time
from itertools import permutations
from pathlib import Path

import numpy as np
from pools import Part, lay_out, tuned_regression

import neural_harmonics as nh
from neural_harmonics.classify.splits import per_class
from neural_harmonics.logs import logger
from neural_harmonics.runs.history import RunHistory

DRAWS, LABELS_PER_CLASS = 5, 10
RESNET18 = "resnet18.a1_in1k"


def draws_of(pool: Part) -> list[np.ndarray]:
    classes = np.unique(pool.labels, return_inverse=True)[1]
    return [per_class(classes, LABELS_PER_CLASS, seed) for seed in range(DRAWS)]


def accuracies(
    encoder: object, parts: tuple[Part, Part], draws: list[np.ndarray], **options: object
) -> list[float]:
    pool, tests = parts
    of_pool, of_tests = (nh.embed(encoder, part.folder, **options) for part in parts)
    models = (tuned_regression(of_pool, rows, pool.labels) for rows in draws)
    return [100 * model.score(of_tests, tests.labels) for model in models]


def choice_of(run: Path) -> str:
    record = RunHistory.read(run).adaptation
    chosen = record["candidates"][record["choice"]]
    return "{strength} {views}".format_map(chosen) if record["choice"] else "unchanged"


def gain(after: list[float], before: list[float]) -> str:
    gains = np.subtract(after, before)
    return f"{np.mean(after):.1f} ({gains.mean():+.1f} ± {gains.std(ddof=1):.1f})"


def accuracy(model: str, data: str, out: Path, size: int | None) -> None:
    parts = pool, _ = lay_out(data, out)
    draws, settings = draws_of(pool), {"image_size": size, "overwrite": True}
    nh.adapt(model, pool.folder, out / "adapted", **settings)
    unaided, aided, choices = accuracies(out / "adapted", parts, draws), [], []
    for rows in draws:
        labels = {f"{row:05}.png": pool.labels[row] for row in rows}
        nh.adapt(model, pool.folder, out / "aided", labels=labels, **settings)
        aided += accuracies(out / "aided", parts, [rows])
        choices.append(choice_of(out / "aided"))
    frozen = accuracies(model, parts, draws, image_size=size)
    row = [out.name, f"{np.mean(frozen):.1f}", gain(unaided, frozen), gain(aided, frozen)]
    print("|", " | ".join([*row, choice_of(out / "adapted"), ", ".join(choices)]), "|", flush=True)


def choosing(model: str, data: str, out: Path, size: int | None) -> None:
    """By leakage and by agreement, with no labels. `model` and ResNet-18 judge each other."""
    parts = pool, _ = lay_out(data, out)
    draws, run = draws_of(pool), out / "adapted"
    for adapted, other in permutations([RESNET18, model]):
        frozen = accuracies(adapted, parts, draws, image_size=size)
        row = [out.name, adapted, f"{np.mean(frozen):.1f}"]
        for against in (None, other):
            nh.adapt(adapted, pool.folder, run, against=against, image_size=size, overwrite=True)
            row += [gain(accuracies(run, parts, draws), frozen), choice_of(run)]
        print("|", " | ".join(row), "|", flush=True)


def training(model: str, data: str, out: Path, size: int | None) -> None:
    """`train --init`, with the time that `adapt` takes and with five minutes."""
    os.environ["HARMONICS_FEATURES_GB"] = "0"
    parts = pool, _ = lay_out(data, out)
    draws, settings = draws_of(pool), {"image_size": size, "overwrite": True}

    def measure(name: str, function: object, *arguments: object, **options: object) -> float:
        start = time.perf_counter()
        function(*arguments, out / "run", **settings, **options)
        seconds, found = time.perf_counter() - start, accuracies(out / "run", parts, draws)
        print(f"| {name} | {seconds:.0f} s | {gain(found, frozen)} |", flush=True)
        return seconds

    frozen = accuracies(model, parts, draws, image_size=size)
    print(f"| Frozen | 0 s | {np.mean(frozen):.1f} |")
    seconds = measure("adapt", nh.adapt, model, pool.folder)
    for minutes in (seconds / 60, 5):
        measure(
            "train --init", nh.train, pool.folder, init=model, minutes=minutes, augment="overhead"
        )


if __name__ == "__main__":
    measures = {function.__name__: function for function in (accuracy, choosing, training)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--image-size", type=int)
    given = parser.parse_args()
    logger.setLevel(logging.WARNING)
    for each in given.data:
        (folder := given.out / Path(each).name).mkdir(parents=True, exist_ok=True)
        measures[given.measure](given.model, each, folder, given.image_size)
