"""A published model through `embed`, beside its makers' documented pipeline.

    python benchmarks/published.py agreement PHOTOS
    python benchmarks/published.py speed PHOTOS
    python benchmarks/published.py runtimes PHOTOS
    python benchmarks/published.py own DATA --run RUN

PHOTOS is a folder of JPEG files. Opening a model is never timed, and contenders take turns.
"""

import argparse
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import timm
import torch
import transformers
from neural_harmonics.features.precision import CheckedForward
from onnxruntime.quantization import QuantType, quantize_dynamic
from PIL import Image
from torch import Tensor
from torch.nn import functional

import neural_harmonics as nh
from neural_harmonics.data.decoding import decode
from neural_harmonics.data.opening import open_contents
from neural_harmonics.distributed import SINGLE_PROCESS
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.hardware import tuned_for_throughput
from neural_harmonics.logs import logger

DINO = "facebook/dinov2-small"
MODELS = (DINO, "resnet18.a1_in1k", "google/vit-base-patch16-224")
ROUNDS, BATCH = 3, 8


def documented(name: str) -> Callable[[list[Path], int], np.ndarray]:
    """The loop that the model's card shows, at any batch size."""
    if "/" in name:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name)

        def embed(images: list[Image.Image]) -> Tensor:
            return model(**processor(images, return_tensors="pt")).last_hidden_state[:, 0]
    else:
        model = timm.create_model(name, pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

        def embed(images: list[Image.Image]) -> Tensor:
            return model(torch.stack([*map(transform, images)]))

    @torch.inference_mode()
    def loop(paths: list[Path], batch: int) -> np.ndarray:
        parts = (paths[start : start + batch] for start in range(0, len(paths), batch))
        return torch.cat(
            [embed([Image.open(p).convert("RGB") for p in part]) for part in parts]
        ).numpy()

    return loop


def least_cosine(first: np.ndarray, second: np.ndarray) -> float:
    return functional.cosine_similarity(torch.tensor(first), torch.tensor(second)).min().item()


def race(contenders: dict[str, Callable[[], object]], images: int) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, work in contenders.items():
            start = time.perf_counter()
            work()
            speeds[name].append(images / (time.perf_counter() - start))
    print("| Contender | Images a second | Range |\n|---|---|---|")
    for name, found in speeds.items():
        print(f"| {name} | {statistics.median(found):,.1f} | {min(found):,.1f}–{max(found):,.1f} |")


def bare(encoder: nh.Encoder, images: int, batch: int) -> Callable[[], None]:
    """The network alone, on one ready batch, at the precision that `embed` gives it."""
    size, forward = encoder.preprocessing.size, CheckedForward(encoder, "backbone", None)
    ready = torch.rand(batch, 3, size, size)

    def work() -> None:
        with tuned_for_throughput(encoder.device):
            for part in range(0, images, batch):
                forward(ready[: images - part])

    return work


def through_the_cache(encoder: nh.Encoder, data: object, scratch: Path, is_warm: bool) -> None:
    """What `embed` does once the model is open."""
    os.environ["HARMONICS_CACHE"] = (
        str(scratch / "warm") if is_warm else tempfile.mkdtemp(dir=scratch)
    )
    source = open_contents(data).whole()
    with FeatureCache() as cache:
        extractor = FeatureExtractor(encoder.for_images(source), cache=cache)
        extractor.extract_to_disk(source, scratch, SINGLE_PROCESS)


def agreement(paths: list[Path]) -> None:
    print("| Model | Least cosine |\n|---|---|")
    for name in MODELS:
        ours = nh.load(name, device="cpu").embed(paths)
        print(f"| {name} | {least_cosine(ours, documented(name)(paths, BATCH)):.5f} |", flush=True)


def speed(paths: list[Path], scratch: Path) -> None:
    encoder, theirs = nh.load(DINO, device="cpu"), documented(DINO)
    through_the_cache(encoder, paths, scratch, is_warm=True)
    contenders = {
        "embed": partial(through_the_cache, encoder, paths, scratch, False),
        "embed, a second time": partial(through_the_cache, encoder, paths, scratch, True),
        "The bare network": bare(encoder, len(paths), BATCH),
        **{f"transformers, batch {n}": partial(theirs, paths, n) for n in (1, 8, 32)},
    }
    race(contenders, len(paths))


def own(data: str, run: Path, scratch: Path) -> None:
    encoder, source = nh.load(run, device="cpu"), open_contents(data).whole()
    spec, images = encoder.preprocessing.decode_spec(), len(source.ids)
    decoded = np.stack([decode(image, spec)[0].pixels for image in source.images()])
    contenders = {
        "embed, from files": partial(through_the_cache, encoder, data, scratch, False),
        "embed, from an array": partial(encoder.embed, decoded),
        "The bare network": bare(encoder, images, 256 * 32 * 32 // encoder.preprocessing.size**2),
    }
    race(contenders, images)


def runtimes(paths: list[Path], scratch: Path) -> None:
    """Other ways to run the network alone, and how far each moves the features."""
    encoder = nh.load(DINO, device="cpu")
    spec, plain = (
        encoder.preprocessing.decode_spec(),
        nh.export(encoder, scratch / "plain.onnx", format="onnx"),
    )
    pixels = np.stack([decode(path, spec)[0].pixels for path in paths])
    batches = encoder.to_unit(torch.from_numpy(pixels)).split(BATCH)
    graph = onnx.load(plain)
    del graph.graph.value_info[:]  # The quantiser infers the shapes again, and trips on these.
    settings = {"op_types_to_quantize": ["MatMul"], "per_channel": True, "reduce_range": True}
    quantize_dynamic(graph, scratch / "int8.onnx", weight_type=QuantType.QInt8, **settings)

    def in_onnx(file: Path) -> Callable[[Tensor], np.ndarray]:
        session = onnxruntime.InferenceSession(file)
        return lambda images: session.run(None, {"images": images.numpy()})[0]

    def run(forward: Callable[[Tensor], object]) -> np.ndarray:
        with tuned_for_throughput(encoder.device):
            return np.concatenate([forward(batch) for batch in batches])

    forwards = {
        "torch, float32": CheckedForward(encoder, "backbone", "float32"),
        "onnxruntime, float32": in_onnx(plain),
        "onnxruntime, int8": in_onnx(scratch / "int8.onnx"),
    }
    found = {name: run(forward) for name, forward in forwards.items()}
    for name, features in found.items():
        print(f"{name}: least cosine {least_cosine(features, found['torch, float32']):.4f}")
    race({name: partial(run, forward) for name, forward in forwards.items()}, len(paths))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["agreement", "speed", "runtimes", "own"])
    parser.add_argument("data")
    parser.add_argument("--run", type=Path)
    parser.add_argument("--images", type=int, help="time only this many of the photographs")
    given = parser.parse_args()
    logger.setLevel(logging.WARNING)
    photos = sorted(Path(given.data).rglob("*.jpg"))[: given.images]
    with tempfile.TemporaryDirectory() as folder:
        {
            "agreement": partial(agreement, photos),
            "speed": partial(speed, photos, Path(folder)),
            "runtimes": partial(runtimes, photos, Path(folder)),
            "own": partial(own, given.data, given.run, Path(folder)),
        }[given.measure]()
