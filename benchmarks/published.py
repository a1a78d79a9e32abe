"""A published model through `embed`, beside its makers' documented pipeline.

    python benchmarks/published.py agreement PHOTOS
    python benchmarks/published.py speed PHOTOS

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
import timm
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn import functional

import neural_harmonics as nh
from neural_harmonics.logs import logger

DINO = "facebook/dinov2-small"
MODELS = (
    DINO,
    "facebook/dinov2-with-registers-small",
    "google/siglip2-base-patch16-224",
    "google/vit-base-patch16-224",
    "resnet18.a1_in1k",
)
ROUNDS, BATCH = 3, 8


def documented(name: str) -> Callable[[list[Path], int], np.ndarray]:
    """The loop that the model's card shows, at any batch size."""
    if "/" in name:
        processor = transformers.AutoImageProcessor.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name)

        def embed(images: list[Image.Image]) -> Tensor:
            inputs = processor(images, return_tensors="pt")
            if "siglip" in name:
                return model.get_image_features(**inputs).pooler_output
            return model(**inputs).last_hidden_state[:, 0]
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
    size, runtime = encoder.preprocessing.size, encoder.extractor().runtime
    ready = np.random.default_rng(0).random((batch, 3, size, size), np.float32)

    def work() -> None:
        with runtime.running():
            for part in range(0, images, batch):
                runtime.summarise(ready[: images - part], are_views=True)

    return work


def through_the_cache(encoder: nh.Encoder, paths: list[Path], scratch: Path, is_warm: bool) -> None:
    os.environ["HARMONICS_CACHE"] = (
        str(scratch / "warm") if is_warm else tempfile.mkdtemp(dir=scratch)
    )
    encoder.embed(paths)


def agreement(paths: list[Path]) -> None:
    print("| Least cosine | float32 | bfloat16 |\n|---|---|---|")
    for name in MODELS:
        encoder, theirs = nh.load(name, device="cpu"), documented(name)(paths, BATCH)
        exact, reduced = (
            least_cosine(encoder.with_precision(precision).embed(paths), theirs)
            for precision in ("float32", "bfloat16")
        )
        print(f"| {name} | {exact:.5f} | {reduced:.5f} |", flush=True)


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


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["agreement", "speed"])
    parser.add_argument("data")
    parser.add_argument("--images", type=int, help="use only this many of the photographs")
    given = parser.parse_args()
    logger.setLevel(logging.WARNING)
    photos = sorted(Path(given.data).rglob("*.jpg"))
    photos = photos[:: len(photos) // (given.images or len(photos)) or 1][: given.images]
    with tempfile.TemporaryDirectory() as folder:
        if given.measure == "agreement":
            agreement(photos)
        else:
            speed(photos, Path(folder))
