"""A GPU is seldom at hand, so benchmarks/gpu.py must work the first time."""

import json
import os
import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
FAULTS = """
import sys, time
from pathlib import Path
import gpu

def hang(job):
    job.record(before="the hang")
    time.sleep(600)

def fail(job):
    raise RuntimeError("broken")

def work(job):
    job.record(value=1)

if __name__ == "__main__":
    job = gpu.Job(Path(), Path(sys.argv[1]), "cpu", True)
    stages = {"work": gpu.Stage(work, 99), "hang": gpu.Stage(hang, 3), "fail": gpu.Stage(fail, 99)}
    stages["long"] = gpu.Stage(work, 999)
    gpu.multiprocessing.set_forkserver_preload(["gpu"])
    for seconds in (600, 6000):
        gpu.run_stages(job, stages, seconds)
        job.record(after=seconds)
"""


def results_of(out, *words):
    path = os.pathsep.join([str(BENCHMARKS), *sys.path])
    # Compiling would take minutes.
    variables = {**os.environ, "PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1"}
    subprocess.run([sys.executable, *map(str, words)], env=variables, check=True)
    return [*map(json.loads, (out / "results.jsonl").read_text().splitlines())]


def test_the_small_form_runs_every_stage_of_our_own(colours, tmp_path):
    options = ["--small", "--minutes", "60", "--skip", "epoch-lightly"]
    results = results_of(tmp_path, BENCHMARKS / "gpu.py", colours, "--out", tmp_path, *options)
    assert [each["outcome"] for each in results if "outcome" in each] == ["done"] * 9
    found = {each["stage"]: each for each in results if "outcome" not in each}
    assert "::test_" in found["tests"]["test"]
    assert found["epoch-replayed"]["seconds_an_epoch"] > 0 < found["embed"]["images_a_second"]
    trials = [found["trial-resnet18"], found["trial-twin_deep"]]
    assert found["race"]["backbone"] == max(trials, key=lambda each: each["knn"])["backbone"]
    assert {row["method"] for row in found["paper"]["rows"]} >= {"rqmin", "vicreg"}


def test_a_fault_loses_one_stage_and_a_second_call_goes_on(tmp_path):
    (script := tmp_path / "faults.py").write_text(FAULTS)
    results = results_of(tmp_path, script, tmp_path)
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
