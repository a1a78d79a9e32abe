"""A GPU is seldom at hand, so benchmarks/gpu.py must work the first time."""

import importlib
import json
import sys
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import pytest

STAGES = """
import time

def hang(job):
    job.record(before="the hang")
    time.sleep(600)

def fail(job):
    raise RuntimeError("broken")

def work(job):
    job.record(value=1)
"""


@pytest.fixture
def gpu(fresh_interpreters, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("gpu")


def results_in(out):
    return [*map(json.loads, (out / "results.jsonl").read_text().splitlines())]


def test_the_small_form_runs_every_stage_of_our_own(
    gpu, colours, vit_folder, tmp_path, monkeypatch
):
    options = ["--small", "--minutes", "60", "--model", str(vit_folder), "--skip", "epoch-lightly"]
    monkeypatch.setattr(sys, "argv", ["gpu.py", str(colours), "--out", str(tmp_path), *options])
    gpu.main()
    results = results_in(tmp_path)
    assert [each["outcome"] for each in results if "outcome" in each] == ["done"] * 11
    found = {each["stage"]: each for each in results if "outcome" not in each}
    assert "::test_" in found["tests"]["test"]
    assert found["epoch-replayed"]["seconds_an_epoch"] > 0 < found["embed"]["images_a_second"]
    assert found["classify"]["accuracy"] == found["distil"]["knn"] == 1
    trials = [found["trial-resnet18"], found["trial-twin_deep"]]
    assert found["race"]["backbone"] == max(trials, key=lambda each: each["knn"])["backbone"]
    assert {row["method"] for row in found["paper"]["rows"]} >= {"rqmin", "vicreg"}


def test_a_fault_loses_one_stage_and_a_second_call_goes_on(gpu, tmp_path, monkeypatch):
    def join_once_it_hangs(process, seconds=None, join=BaseProcess.join):
        """However slowly the stage starts, its time runs out only after its record."""
        while seconds == 0.01 and process.is_alive() and len(results_in(tmp_path)) < 3:
            time.sleep(0.01)
        join(process, seconds)

    (tmp_path / "faulty_stages.py").write_text(STAGES)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(BaseProcess, "join", join_once_it_hangs)
    own, job = importlib.import_module("faulty_stages"), gpu.Job(Path(), tmp_path, "cpu", True)
    stages = {
        "work": gpu.Stage(own.work, 99),
        "hang": gpu.Stage(own.hang, 0.01),
        "fail": gpu.Stage(own.fail, 99),
        "long": gpu.Stage(own.work, 999),
    }
    for seconds in (600, 6000):
        gpu.run_stages(job, stages, seconds)
        job.record(after=seconds)
    results = results_in(tmp_path)
    assert [[*each.values()][:2] for each in results] == [
        ["work", 1],
        ["work", "done"],
        ["hang", "the hang"],
        ["hang", "timed out"],
        ["fail", "failed"],
        ["", 600],
        ["long", 1],
        ["long", "done"],
        ["", 6000],
    ]
    assert "RuntimeError: broken" in (tmp_path / "fail.log").read_text()
