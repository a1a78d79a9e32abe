"""DINOv2-small at 224 px, as a careful user would run it with transformers or with OpenVINO.

    python benchmarks/rivals.py tune IMAGES SETTINGS.json
    python benchmarks/rivals.py transformers IMAGES FEATURES.npy --using SETTINGS.json
    python benchmarks/rivals.py quantise IMAGES FOLDER
    python benchmarks/rivals.py openvino IMAGES FEATURES.npy --using FOLDER
    python benchmarks/rivals.py classify IMAGES PREDICTIONS.csv --using FOLDER

`peers.py` times these. Each imports only what it needs, since that time counts against it.
`classify` needs a pickled classifier of scikit-learn in FOLDER.
"""

import argparse
import csv
import json
import os
import pickle
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

# OpenVINO and NNCF report their use to their maker, unless this module cannot be imported.
sys.modules["openvino_telemetry"] = None

MODEL = "facebook/dinov2-small"
SHORTER_SIDE, SIDE, WIDTH = 256, 224, 384
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
NETWORK_FILE, CLASSIFIER_FILE = "int8.xml", "classifier.pickle"
BATCH_SIZES, TRIAL_IMAGES = (1, 4, 8, 16, 32), 32
OPENVINO_BATCH, CALIBRATION_IMAGES, READ_AHEAD = 4, 128, 64


def in_threads(read: Callable[[Path], Any], paths: list[Path], batch: int) -> Iterator[list]:
    """Give batches in order, while threads decode those that follow."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        jobs = (threads.submit(read, path) for path in paths)
        waiting = deque(islice(jobs, READ_AHEAD))
        while waiting:
            waiting.extend(islice(jobs, batch))
            yield [waiting.popleft().result() for _ in range(min(batch, len(waiting)))]


def decode(path: Path) -> Image.Image:
    image = Image.open(path)
    image.draft("RGB", (SHORTER_SIDE, SHORTER_SIDE))
    return image.convert("RGB")


def centre_crop(path: Path) -> np.ndarray:
    """The makers' resizing and cropping, in one step."""
    image = decode(path)
    x, y, half = image.width / 2, image.height / 2, min(image.size) * SIDE / SHORTER_SIDE / 2
    box = x - half, y - half, x + half, y + half
    return np.asarray(image.resize((SIDE, SIDE), Image.BICUBIC, box))


def transformers_loop(precision: str) -> Callable[[list[Path], int], np.ndarray]:
    import torch
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(MODEL, backend="torchvision")
    model = AutoModel.from_pretrained(MODEL, dtype=precision, attn_implementation="sdpa")

    @torch.inference_mode()
    def loop(paths: list[Path], batch: int) -> np.ndarray:
        inputs = (processor(x, return_tensors="pt") for x in in_threads(decode, paths, batch))
        # A copy lets go of the other tokens, of which the pooled output is only a view.
        rows = [model(**x.to(model.dtype)).pooler_output.float().numpy().copy() for x in inputs]
        return np.concatenate(rows)

    return loop


def tune(paths: list[Path], out: Path, _: None) -> None:
    """Find the fastest precision on this processor, and then the fastest batch size."""
    loops = {name: transformers_loop(name) for name in ("bfloat16", "float32")}

    def seconds(precision: str, batch: int, count: int) -> float:
        loops[precision](paths[:batch], batch)
        start = time.perf_counter()
        loops[precision](paths[:count], batch)
        return time.perf_counter() - start

    precision = min(loops, key=lambda name: seconds(name, 2, 4))
    batch = min(BATCH_SIZES, key=lambda size: seconds(precision, size, TRIAL_IMAGES))
    out.write_text(json.dumps({"precision": precision, "batch": batch}))


def transformers(paths: list[Path], out: Path, settings: Path) -> None:
    best = json.loads(settings.read_text())
    np.save(out, transformers_loop(best["precision"])(paths, best["batch"]))


def quantise(paths: list[Path], out: Path, _: None) -> None:
    """The network takes bytes, and gives only the class token."""
    import nncf
    import openvino as ov
    import torch
    from transformers import AutoModel

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(MODEL, attn_implementation="sdpa")

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self.model(pixels).pooler_output

    example = torch.zeros(OPENVINO_BATCH, 3, SIDE, SIDE)
    network = ov.convert_model(Pooled().eval(), example_input=example, input=[*example.shape])
    steps = ov.preprocess.PrePostProcessor(network)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type().mean([*255 * MEAN]).scale([*255 * STD])
    sample = [*map(filled, in_threads(centre_crop, paths[:CALIBRATION_IMAGES], OPENVINO_BATCH))]
    network = nncf.quantize(
        steps.build(),
        nncf.Dataset(sample),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(sample),
    )
    ov.save_model(network, out / NETWORK_FILE)


def filled(images: list[np.ndarray]) -> np.ndarray:
    """The network's shape is fixed, so a last, short batch repeats its images."""
    return np.resize(images, (OPENVINO_BATCH, SIDE, SIDE, 3))


def openvino_features(paths: list[Path], folder: Path) -> np.ndarray:
    import openvino as ov

    settings = {"PERFORMANCE_HINT": "THROUGHPUT", "CACHE_DIR": str(folder / "compiled")}
    queue = ov.AsyncInferQueue(ov.Core().compile_model(folder / NETWORK_FILE, "CPU", settings))
    features = np.empty((-(-len(paths) // OPENVINO_BATCH), OPENVINO_BATCH, WIDTH), np.float32)
    queue.set_callback(lambda request, rows: np.copyto(rows, request.get_output_tensor().data))
    for rows, images in zip(features, in_threads(centre_crop, paths, OPENVINO_BATCH), strict=True):
        queue.start_async([filled(images)], rows)
    queue.wait_all()
    return features.reshape(-1, WIDTH)[: len(paths)]


def openvino(paths: list[Path], out: Path, folder: Path) -> None:
    np.save(out, openvino_features(paths, folder))


def classify(paths: list[Path], out: Path, folder: Path) -> None:
    classifier = pickle.loads((folder / CLASSIFIER_FILE).read_bytes())
    labels = classifier.predict(openvino_features(paths, folder))
    with out.open("w", newline="", encoding="utf-8") as table:
        rows = zip((path.name for path in paths), labels, strict=True)
        csv.writer(table).writerows([("id", "label"), *rows])


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (tune, transformers, quantise, openvino, classify)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=jobs)
    parser.add_argument("images", type=Path, help="a flat folder")
    parser.add_argument("out", type=Path)
    parser.add_argument("--using", type=Path)
    given = parser.parse_args()
    jobs[given.job](sorted(given.images.iterdir()), given.out, given.using)
