"""What is loaded on the way from files to predictions. Each heavy library costs its user a wait."""

import csv
import subprocess
import sys

import numpy as np
from PIL import Image

HEAVY = {
    *("torch", "timm", "transformers", "sklearn", "scipy", "matplotlib", "pyarrow", "faiss"),
    *("openpyxl", "tifffile", "imagecodecs", "huggingface_hub", "jinja2"),
}

PREDICTING = """
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
import numpy as np
from neural_harmonics import cli
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.targets import Classes
from neural_harmonics.data import cache
from neural_harmonics.display import matches, pictures
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.display.predictions import predictions_path, write_predictions
from neural_harmonics.distributed import process_group
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.runs import files, replacing
from neural_harmonics.data.preprocessing import Preprocessing

cli.parser_for("predict").parse_args(["run", "images", "--out", "p.csv"])
statistics = [0] * 3, [255] * 3, [0.5] * 3, [0.5] * 3
preprocessing = Preprocessing(8, "stretch", ReadOptions(), {"8-bit": [0, 255]}, *statistics)
runtime = SimpleNamespace(
    preprocessing=preprocessing, advice="", plain_width=0, batch_size=4, cache_keys=("a", "a"),
    running=nullcontext, level=lambda summaries: summaries,
    summarise=lambda pixels, _: pixels.mean((1, 2), dtype=np.float32),
)
dataset = Dataset("images")
with process_group() as distributed:
    source = dataset.open().contents.whole()
    found = FeatureExtractor(runtime).extract_to_disk(source, Path(), distributed)
ones, fingerprint = np.ones(3, np.float32), Fingerprint(source.reading, preprocessing)
head = Head(Classes([*"rgb"]), 0 * ones, ones, np.eye(4, 3), Novelty.fit(found.values, 0))
Path(files.CLASSIFIER_FILE).write_bytes(head.to_bytes("digest", fingerprint))
head, _ = Head.read(Path(), "digest", fingerprint)
outputs, novelty = head.outputs(found.values), head.novelties(found.values)
path = predictions_path("p.csv", False, dataset)
write_predictions(path, head.target, {"id": found.ids}, outputs, novelty=novelty)
assert found.search("images/g.png", 1)[0].id == "g.png"
"""


def loaded_by(program, folder=None):
    program += "\nimport sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return set(done.stdout.decode().split())


def test_files_become_predictions_without_a_heavy_library(tmp_path):
    (tmp_path / "images").mkdir()
    for name, colour in zip(("r.jpg", "g.png", "b.jpg"), 200 * np.eye(3, dtype=int), strict=True):
        Image.new("RGB", (40, 30), tuple(colour)).save(tmp_path / "images" / name)
    assert not HEAVY & loaded_by(PREDICTING, tmp_path)
    rows = csv.DictReader((tmp_path / "p.csv").read_text().splitlines())
    assert {row["id"]: row["label"] for row in rows} == {"r.jpg": "r", "g.png": "g", "b.jpg": "b"}
