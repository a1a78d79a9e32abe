"""A published model's features through `embed`, beside its makers' documented pipeline.

    python benchmarks/published.py PHOTOS

PHOTOS is a folder of JPEG files.
"""

import argparse
import logging
from collections.abc import Callable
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

MODELS = (
    "facebook/dinov2-small",
    "facebook/dinov2-with-registers-small",
    "google/siglip2-base-patch16-224",
    "google/vit-base-patch16-224",
    "resnet18.a1_in1k",
)
BATCH = 8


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


def agreement(paths: list[Path]) -> None:
    print("| Least cosine | float32 | bfloat16 |\n|---|---|---|")
    for name in MODELS:
        encoder, theirs = nh.load(name, device="cpu"), documented(name)(paths, BATCH)
        exact, reduced = (
            least_cosine(encoder.with_arithmetic(precision=precision).embed(paths), theirs)
            for precision in ("float32", "bfloat16")
        )
        print(f"| {name} | {exact:.5f} | {reduced:.5f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--images", type=int, help="use only this many of the photographs")
    given = parser.parse_args()
    logger.setLevel(logging.WARNING)
    photos = sorted(Path(given.data).rglob("*.jpg"))
    photos = photos[:: len(photos) // (given.images or len(photos)) or 1][: given.images]
    agreement(photos)
