"""Everything that needs a GPU, in order of importance, within a time limit.

    python benchmarks/gpu.py CIFAR10 --minutes 10 --out gpu

CIFAR10 is a folder that holds train and test. Each stage has a process and a time-out of its own,
and adds its results to OUT/results.jsonl as they come. The same command goes on with the stages
that have not ended. Nothing is downloaded. Linux only.
"""

import argparse
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import timm
from judging import Course, decoded
from throughput import IMAGES, Work, time_lightly, time_ours
from timm.models._hub import save_for_hf

import neural_harmonics as nh
from neural_harmonics.hardware import pick_device

ROOT = Path(__file__).parents[1]
CANDIDATES = ("resnet18", "twin_deep")
SECONDS_TO_CHECKPOINT = 15


@dataclass(frozen=True)
class Job:
    """`small` shrinks all the work, to rehearse it on a CPU."""

    data: Path
    out: Path
    device: str
    small: bool
    stage: str = ""
    model: str | None = None

    def record(self, **result: Any) -> None:
        with (self.out / "results.jsonl").open("a") as file:
            print(json.dumps({"stage": self.stage, **result}), file=file)

    def results(self) -> list[dict[str, Any]]:
        path = self.out / "results.jsonl"
        return [*map(json.loads, path.read_text().splitlines())] if path.exists() else []

    def split(self, name: str) -> str:
        return str(self.data / name)


def cuda_tests(job: Job) -> None:
    import pytest

    class Recorder:
        def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
            if report.when == "call" or not report.passed:
                job.record(test=report.nodeid, result=report.outcome)

    # The other files import libraries that a rented machine may lack.
    tests = [str(path) for path in ROOT.glob("tests/**/*.py") if "mark.cuda" in path.read_text()]
    sys.exit(pytest.main([*sorted(tests), "-v", "-m", "cuda", "--durations", "5"], [Recorder()]))


def epoch(job: Job, contender: str) -> None:
    network, steps, warm_up = ("five-layer", 1, 1) if job.small else ("resnet18", 210, 10)
    work = Work(job.split("train"), network, steps, warm_up, pick_device(job.device))
    if job.small:
        work = replace(work, projector=(8, 8, 8))
    if contender == "lightly":
        speed = time_lightly(work, workers=len(os.sched_getaffinity(0)) - 1, tuned=True)
    else:
        speed = time_ours(work, compiled=contender == "compiled", replayed=contender != "plain")
    job.record(seconds_an_epoch=2 * IMAGES / speed)


def embed(job: Job) -> None:
    """Random weights take as long as published ones."""
    os.environ["HARMONICS_FEATURES_GB"] = "0"  # The feature cache would answer for the network.
    name = "test_vit" if job.small else "vit_small_patch16_224"
    pixels = decoded(job.split("test"))[0]
    with tempfile.TemporaryDirectory() as folder:
        save_for_hf(timm.create_model(name), folder, safe_serialization=True)
        encoder = nh.load(folder, device=job.device)
    encoder.embed(pixels[:64])
    start = time.perf_counter()
    encoder.embed(pixels)
    job.record(model=name, images_a_second=len(pixels) / (time.perf_counter() - start))


def classify(job: Job) -> None:
    """`fit` on 2,000 images with 100 random labels, and then `predict`, with a cold cache."""
    (pixels, labels), (tests, answers) = (decoded(job.split(name)) for name in ("train", "test"))
    images, known = (36, 18) if job.small else (2000, 100)
    rows = np.random.default_rng(0).permutation(len(pixels))[:images]
    given = [*labels[rows[:known]], *[None] * (images - known)]
    tests, answers = (x[:images] if job.small else x for x in (tests, answers))
    fit, predict = nh.fit, nh.predict  # Importing is not timed.
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as run:
        os.environ["HARMONICS_CACHE"] = cache
        start = time.perf_counter()
        found = fit(
            pixels[rows], run, labels=given, encoder=job.model, adapt=True, device=job.device
        )
        middle = time.perf_counter()
        predicted = predict(run, tests, device=job.device)["labels"]
        job.record(
            fit_seconds=middle - start,
            predict_seconds=time.perf_counter() - middle,
            quoted=asdict(found.evaluation_.accuracy),
            accuracy=float(np.mean(predicted == answers)),
        )


def distil(job: Job) -> None:
    course = Course.open(job.split("train"), job.split("test"))
    _timed_run(job, course, CANDIDATES[0], minutes=1.5, teacher=job.model)


def trial(job: Job, backbone: str) -> None:
    """On held-out training images, so that the test set has no say in the choice."""
    _timed_run(job, Course.open(job.split("train")), backbone, minutes=1.5)


def race(job: Job) -> None:
    trials = [each for each in job.results() if each["stage"].startswith("trial") and "knn" in each]
    backbone = max(trials, key=lambda each: each["knn"])["backbone"] if trials else CANDIDATES[0]
    _timed_run(job, Course.open(job.split("train"), job.split("test")), backbone, minutes=4.9)


def _timed_run(job: Job, course: Course, backbone: str, minutes: float, **others: Any) -> None:
    tiny = {"steps": 1, "batch_size": 16, "image_size": 8, "projector": [8], "optimizer": "adamw"}
    budget = tiny if job.small else {"minutes": minutes}
    seconds, knn = course.run_ours(backbone=backbone, device=job.device, **budget, **others)
    job.record(backbone=backbone, seconds=seconds, knn=knn)


def paper(job: Job) -> None:
    options: dict[str, Any] = {"scale": "paper", "seeds": 1, "device": job.device}
    if job.small:
        config = job.out / "small.yaml"
        config.write_text("{backbone: compact, steps: 1, image_size: 8, projector: [8, 8, 8]}")
        options |= {"config": config, "sgd_epochs": 1}
    data = {"data": job.split("train"), "test": job.split("test")}
    job.record(rows=nh.reproduce("table1", job.out / "paper", **data, **options)["rows"])


class Stage(NamedTuple):
    """One with no `seconds` takes whatever time is left, and keeps checkpoints to go on from."""

    work: Callable[[Job], None]
    seconds: float | None


STAGES = {
    "tests": Stage(cuda_tests, 300),
    "epoch-plain": Stage(partial(epoch, contender="plain"), 90),
    "epoch-replayed": Stage(partial(epoch, contender="replayed"), 90),
    "epoch-compiled": Stage(partial(epoch, contender="compiled"), 240),
    "epoch-lightly": Stage(partial(epoch, contender="lightly"), 120),
    "embed": Stage(embed, 90),
    "classify": Stage(classify, 120),
    **{f"trial-{name}": Stage(partial(trial, backbone=name), 150) for name in CANDIDATES},
    "race": Stage(race, 360),
    "distil": Stage(distil, 150),
    "paper": Stage(paper, None),
}
NEED_A_MODEL = ("classify", "distil")


def run_alone(work: Callable[[Job], None], job: Job, seconds: float) -> str:
    # A server that has imported torch, and never woken the GPU, starts each process at once.
    process = multiprocessing.get_context("forkserver").Process(target=_logged, args=(work, job))
    process.start()
    try:
        process.join(seconds)
        return {0: "done", None: "timed out"}.get(process.exitcode, "failed")
    finally:
        process.terminate()
        process.join(SECONDS_TO_CHECKPOINT)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With any workers that it started.


def _logged(work: Callable[[Job], None], job: Job) -> None:
    os.setsid()
    with (job.out / f"{job.stage}.log").open("a") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        work(job)


def run_stages(job: Job, stages: dict[str, Stage], seconds: float, retries: bool = False) -> None:
    end = time.monotonic() + seconds - SECONDS_TO_CHECKPOINT
    outcomes = {each["stage"]: each["outcome"] for each in job.results() if "outcome" in each}
    final = {"done"} if retries else {"done", "failed", "timed out"}
    for name, stage in stages.items():
        if outcomes.get(name) in final:
            continue
        start, own = time.monotonic(), replace(job, stage=name)
        if end - start < (stage.seconds or 60):
            print(f"{name} may not fit in the time that is left. Run this again to go on.")
            return
        outcome = run_alone(stage.work, own, stage.seconds or end - start)
        outcome = "paused" if outcome == "timed out" and not stage.seconds else outcome
        own.record(outcome=outcome, seconds=round(time.monotonic() - start, 1))
        print(f"{name}: {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder that holds train and test")
    parser.add_argument("--minutes", type=float, required=True, help="6.5 fit any one stage")
    parser.add_argument("--out", type=Path, required=True, help="for the results and the logs")
    parser.add_argument("--model", help=f"DINOv2-small's folder, for {' and '.join(NEED_A_MODEL)}")
    parser.add_argument("--skip", nargs="+", choices=STAGES, default=[], metavar="STAGE")
    parser.add_argument("--retry", action="store_true", help="stages that failed or timed out")
    parser.add_argument("--small", action="store_true", help="rehearse on the CPU")
    given = parser.parse_args()
    if missing := [name for name in ("train", "test") if not (given.data / name).exists()]:
        parser.error(f"{given.data} has no {missing[0]}.")
    device = "cpu" if given.small else "cuda"
    try:
        pick_device(device)
    except nh.HarmonicsError:
        parser.error("torch finds no GPU that it can use. To rehearse on the CPU, pass --small.")
    given.out.mkdir(parents=True, exist_ok=True)
    job = Job(given.data, given.out, device, given.small, model=given.model)
    multiprocessing.set_forkserver_preload(["neural_harmonics.paper.reproduce"])
    skipped = [*given.skip, *(() if given.model else NEED_A_MODEL)]
    stages = {name: stage for name, stage in STAGES.items() if name not in skipped}
    run_stages(job, stages, 60 * given.minutes, given.retry)
    print(*map(json.dumps, job.results()), sep="\n")


if __name__ == "__main__":
    main()
