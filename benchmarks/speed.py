"""The time and peak memory of every command, from the shell and from Python.

    python benchmarks/speed.py PHOTOS --many CIFAR10
    python benchmarks/speed.py PHOTOS --only predict "embed again" --inputs small --routes command

PHOTOS has a folder for each class, and 2,500 images or more. The results go into docs/speed.csv,
where they replace only the rows that were measured again.

A command is timed from the start of its process to the end. From Python, a call is timed after the
same function has run on the small input, so imports are left out, and its memory is only what it
adds to that process. A task starts with empty caches, unless it comes `after` another, whose run
and caches it then uses as a user would.
"""

import argparse
import contextlib
import csv
import io
import logging
import multiprocessing
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from labelling import await_first_image, serving
from measuring import (
    HARMONICS,
    THIS,
    Cost,
    describe_machine,
    environment,
    measure_call,
    measure_program,
    peak_gigabytes,
    print_header,
)

import neural_harmonics as nh
from neural_harmonics.logs import logger

MODEL, SMALL_MODEL = "facebook/dinov2-small", "resnet18.a1_in1k"
BUDGET_SECONDS = 6
COLUMNS = ("task", "input", "after", "route", "seconds", "peak_gb", "machine", "code")


@dataclass(frozen=True)
class Task:
    """A call of `function`, or the command of that name, with its options as flags.

    Attributes:
        after: The task whose run and caches it uses.
        budget: Seconds that the user asked for, which are not counted.
    """

    name: str
    input: str
    function: str
    arguments: tuple[object, ...] = ()
    options: dict[str, object] = field(default_factory=dict)
    after: str = ""
    budget: float = 0

    def words(self) -> list[object]:
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.options.items()]
        return [self.function, *self.arguments, *flags]


def on_photographs(photos: str, count: int, folder: Path) -> list[Task]:
    # The warm process imports this file, and should hold only what the package brings.
    from pools import lay_out

    pool, new = lay_out(photos, folder, sizes=(count, count), keeps_files=True)
    labelled = {"labels": pool.draw_labels(min(100, count // 3), 0, folder / "labels.csv")}
    images, one, both = pool.folder, min(new.folder.iterdir()), ("run", pool.folder)
    task = partial(task_on, f"{len(pool.labels):,} photographs")
    fitted = partial(task, after="fit")
    return [
        task("inspect", images, out="new/views.png"),
        task("embed", MODEL, images, out="new/features.npz"),
        task("embed again", MODEL, images, out="new/features.npz", after="embed"),
        task("fit", images, out="run", **labelled),
        fitted("predict one image", "run", one, out="new/classes.csv"),
        fitted("predict", "run", new.folder, out="new/classes.csv"),
        task("predict again", "run", new.folder, out="new/classes.csv", after="predict"),
        fitted("suggest", *both, count=30, out="new/sheet.csv"),
        fitted("label to its first image", *both, labels="new/labels.csv"),
        fitted("search", *both, like=min(images.iterdir())),
        fitted("audit", *both, out="new/audit", **labelled),
        fitted("adapt", MODEL, images, out="new/run", **labelled),
        fitted("probe", *both, out="new/run", **labelled),
        fitted("rank", SMALL_MODEL, images, against="run"),
        fitted("report", "run", out="new/report.html"),
        task(
            f"train past its budget of {BUDGET_SECONDS} s",
            images,
            out="run",
            minutes=BUDGET_SECONDS / 60,
            budget=BUDGET_SECONDS,
        ),
    ]


def on_tables(rows: int, width: int, folder: Path) -> list[Task]:
    """Points near a subspace of ten dimensions. A fifth of the spreadsheet's cells are blank."""
    rng, points, sheet = np.random.default_rng(0), folder / "points.npy", folder / "sheet.csv"
    values = rng.normal(size=(rows, 10)) @ rng.normal(size=(10, width))
    values += rng.normal(0, 0.1, values.shape)
    np.save(points, values.astype(np.float32))
    cells = values[:, :20].round(3).astype(str)
    cells[rng.random(cells.shape) < 0.2] = ""
    header = ",".join(f"x{column}" for column in range(cells.shape[1]))
    np.savetxt(sheet, cells, "%s", ",", header=header, comments="")
    task = partial(task_on, f"{rows:,} × {width} numbers")
    return [
        task("diagnose", points),
        task("eigenmap", points, out="new/map.csv"),
        task_on(f"{rows:,} × {cells.shape[1]} cells", "complete", sheet, out="new/filled.csv"),
    ]


def without_input() -> list[Task]:
    task = partial(task_on, "")
    return [
        task("--help"),
        task("demo", out="new/run"),
        task("export to ONNX", MODEL, out="new/model.onnx", format="onnx"),
        task("export to timm", SMALL_MODEL, out="new/model", format="timm"),
    ]


def on_many(data: Path) -> list[Task]:
    """A small trained network stands in for the published one, so that our own work shows."""
    task, trained = (
        partial(task_on, f"{len(nh.Dataset(data).ids):,} of {data.name}"),
        "train 40 steps",
    )
    return [
        task(trained, data, out="run", steps=40),
        task("probe", "run", data, after=trained),
        task("predict again", "run", data, out="new/classes.csv", after="probe"),
    ]


def task_on(
    input: str, name: str, *arguments: object, after: str = "", budget: float = 0, **options: object
) -> Task:
    """The first word of the name is the function."""
    return Task(name, input, name.split()[0], arguments, options, after, budget)


def with_forerunners(tasks: list[Task], wanted: list[str] | None) -> list[Task]:
    names = {x.name for x in tasks if not wanted or x.name in wanted or x.function in wanted}
    for task in reversed(tasks):
        if task.name in names:
            names.add(task.after)
    return [task for task in tasks if task.name in names]


def through_command(checkout: Path, task: Task, folder: Path) -> Cost:
    variables = environment(checkout, folder / "cache")
    with contextlib.chdir(folder):
        if task.function != "label":
            return measure_program([*HARMONICS, *task.words()], variables)
        start = time.perf_counter()
        with serving(task.words(), variables) as (page, server):
            await_first_image(page)
            return Cost(time.perf_counter() - start, peak_gigabytes(server))


def through_python(task: Task, folder: Path) -> Cost:
    os.environ["HARMONICS_CACHE"] = str(folder / "cache")
    logger.setLevel(logging.ERROR)
    with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        return measure_call(partial(getattr(nh, task.function), *task.arguments, **task.options))


def in_folders(tasks: list[Task], scratch: Path) -> Iterator[tuple[Task, Path]]:
    """Each task works in the folder of the one that it comes after, or else in an empty one."""
    folders: dict[str, Path] = {}
    for task in tasks:
        folders[task.name] = folder = folders.get(task.after) or Path(tempfile.mkdtemp(dir=scratch))
        (folder / "new").mkdir()
        yield task, folder
        shutil.rmtree(folder / "new")


def measure_route(
    route: str, groups: list[list[Task]], warm_up: list[Task], checkout: Path, scratch: Path
) -> Iterator[tuple[Task, Cost]]:
    if route == "command":
        for tasks in groups:
            for task, folder in in_folders(tasks, scratch):
                yield task, through_command(checkout, task, folder)
        return
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        for tasks in [warm_up, *groups]:
            # Help and the demo are meant for the shell, and `label` serves until it is stopped.
            calls = [task for task in tasks if task.function not in ("--help", "demo", "label")]
            for task, folder in in_folders(calls, scratch):
                cost = process.submit(through_python, task, folder).result()
                if tasks is not warm_up:
                    yield task, cost


def record(out: Path, row: tuple[object, ...]) -> None:
    """Add the row, or put it in the place of the one with the same task, input and route."""
    rows = []
    if out.exists():
        with out.open(newline="", encoding="utf-8") as table:
            rows = list(csv.reader(table))
    latest = {(x[0], x[1], x[3]): x for x in [COLUMNS, *rows, row]}
    with out.open("w", newline="", encoding="utf-8") as table:
        csv.writer(table, lineterminator="\n").writerows(latest.values())


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--many", type=Path, help="a large labelled set, with a test split")
    parser.add_argument("--out", type=Path, default=THIS / "docs/speed.csv")
    parser.add_argument(
        "--only", nargs="+", help="functions or tasks; what they come after runs too"
    )
    inputs, routes = ["small", "large", "many"], ["command", "python"]
    parser.add_argument("--inputs", nargs="+", choices=inputs, default=inputs)
    parser.add_argument("--routes", nargs="+", choices=routes, default=routes)
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 1000], help="of photographs")
    parser.add_argument("--checkout", type=Path, default=THIS, help="whose commands are timed")
    given = parser.parse_args()
    if given.checkout != THIS and (
        given.routes != ["command"] or THIS / "docs" in given.out.parents
    ):
        parser.error("--checkout needs --routes command, and an --out of its own")
    return given


def main(given: argparse.Namespace, scratch: Path) -> None:
    small, large = scratch / "small", scratch / "large"
    tasks = without_input() + on_photographs(given.photos, given.sizes[0], small)
    inputs = {"small": tasks + on_tables(10 * given.sizes[0], 64, small)}
    if "large" in given.inputs:
        tasks = on_photographs(given.photos, given.sizes[1], large)
        inputs["large"] = tasks + on_tables(20 * given.sizes[1], 384, large)
    if "many" in given.inputs and given.many:
        inputs["many"] = on_many(given.many.resolve())
    groups = [with_forerunners(x, given.only) for name, x in inputs.items() if name in given.inputs]
    if not (functions := [task.function for tasks in groups for task in tasks]):
        raise SystemExit("No task is called that, on these inputs.")
    warm_up, checkout = with_forerunners(inputs["small"], functions), given.checkout.resolve()
    commit = ["git", "-C", checkout, "log", "-1", "--format=%h of %cs"]
    code = subprocess.run(commit, capture_output=True, text=True).stdout.strip()
    print_header("Task", "Input", "After", "Route", "Seconds", "Peak (GB)")
    for route in given.routes:
        for task, (seconds, size) in measure_route(route, groups, warm_up, checkout, scratch):
            row = (
                task.name,
                task.input,
                task.after,
                route,
                f"{seconds - task.budget:.3f}",
                f"{size:.2f}",
            )
            print(f"| {' | '.join(row)} |", flush=True)
            record(given.out, (*row, describe_machine(), code))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(parse(), Path(temporary))
