"""What is loaded on the way from files to answers. Each heavy library costs its user a wait."""

import csv
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import neural_harmonics as nh

NETWORKS = {"torch", "timm", "transformers"}
HEAVY = {
    *("sklearn", "scipy", "matplotlib", "pyarrow", "faiss", "openpyxl", "tifffile"),
    *("imagecodecs", "huggingface_hub", "jinja2", *NETWORKS),
}

PROGRAM = """
import sys
from neural_harmonics.cli import main

def refuse_the_network(event, arguments):
    if event == "subprocess.Popen" and arguments[0] == "lscpu":  # An older NumPy's own check.
        return
    if event.startswith(("socket.connect", "socket.getaddrinfo", "os.fork", "subprocess.Popen")):
        print("OUTSIDE", flush=True)
        raise OSError(event)

sys.addaudithook(refuse_the_network)
assert not any(main(command.split("|")) for command in sys.argv[1:])
print(*sys.modules)
"""

pytestmark = pytest.mark.usefixtures("no_report", "quick_scores")


def loaded_by(*commands, **variables):
    lines = ["|".join(map(str, [*command, "--device", "cpu"])) for command in commands]
    # OpenVINO is silent in CI, and this process has already told it to be.
    environment = {k: v for k, v in os.environ.items() if k != "CI" and "OPENVINO" not in k}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, *lines], env=environment | variables, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    assert b"OUTSIDE" not in done.stdout
    return set(done.stdout.decode().split())


@pytest.mark.usefixtures("with_graphs")
@pytest.mark.parametrize("kind", ["trained", "adapted", "int8"])
def test_a_moved_run_predicts_with_no_cache_no_heavy_library_and_no_telemetry(
    kind, run, vit_folder, colours, tmp_path
):
    options = {
        "trained": {"encoder": run, "out": run},
        "adapted": {"encoder": vit_folder, "adapt": True, "precision": "float32"},
        "int8": {"encoder": vit_folder, "precision": "int8"},
    }[kind]
    fitted = nh.fit(colours, **{"out": tmp_path / "run", "device": "cpu", **options})
    moved = shutil.copytree(fitted.encoder_.run, tmp_path / "moved")
    (home := tmp_path / "home").mkdir()
    command = ["predict", moved, colours / "test", "--out", tmp_path / "p.csv"]
    assert not HEAVY & loaded_by(command, HARMONICS_CACHE=tmp_path / "cache", HOME=home)
    assert not [*home.iterdir()]

    rows = [*csv.DictReader((tmp_path / "p.csv").read_text().splitlines())]
    expected = fitted.predict_proba([colours / "test" / row["id"] for row in rows])
    assert [row["label"] for row in rows] == fitted.classes_[expected.argmax(1)].tolist()
    np.testing.assert_allclose([float(x["confidence"]) for x in rows], expected.max(1), atol=1e-3)


@pytest.mark.parametrize("is_published", [True, False])
def test_cached_features_need_no_network(is_published, trained, vit_folder, colours, tmp_path):
    model, like = vit_folder if is_published else trained, colours / "test/red/00.png"
    first = nh.embed(model, colours, tmp_path / "first.npy", device="cpu")
    nh.search(model, colours, like="test/red/00.png", device="cpu")
    assert not NETWORKS & loaded_by(
        ["embed", model, colours, "--out", tmp_path / "second.npy"],
        ["search", model, colours, "--like", like.relative_to(colours)],
        ["audit", model, colours, "--out", tmp_path / "audit"],
        ["suggest", model, colours, "--count", 3, "--out", tmp_path / "sheet.csv"],
    )
    np.testing.assert_array_equal(np.load(tmp_path / "second.npy"), first)
