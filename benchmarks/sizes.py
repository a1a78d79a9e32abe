"""A published model's kNN accuracy at each image size, which should rise with no dip.

    python benchmarks/sizes.py CIFAR10 [--images N] [--model NAME] [--sizes PIXELS ...]

CIFAR10 has the folders train and test, with Parquet files as Hugging Face lays them out. The same
random images of each are seen whole at every size. A test image takes the vote of its 20 nearest
training images, weighted as in DINO. Each gain is over the size before, with the standard error of
that paired difference.
"""

import argparse
import io
import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from PIL import Image
from scipy.stats import sem
from sklearn.neighbors import KNeighborsClassifier

import neural_harmonics as nh
from neural_harmonics.logs import logger

NEIGHBOURS, TEMPERATURE = 20, 0.07


class Sample(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


def sample_of(folder: Path, count: int) -> Sample:
    table = pq.read_table(sorted(folder.glob("*.parquet")))
    rows = table.take(np.random.default_rng(0).permutation(len(table))[:count]).to_pydict()
    images = [Image.open(io.BytesIO(image["bytes"])).convert("RGB") for image in rows["img"]]
    return Sample(np.stack(images), np.array(rows["label"]))


def are_right(encoder: nh.Encoder, train: Sample, test: Sample) -> np.ndarray:
    """Return whether each test image is given its own class."""
    voters = KNeighborsClassifier(
        NEIGHBOURS, metric="cosine", weights=lambda distances: np.exp(-distances / TEMPERATURE)
    ).fit(encoder.embed(train.images), train.labels)
    return voters.predict(encoder.embed(test.images)) == test.labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=2000, help="of train, and as many of test")
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--sizes", type=int, nargs="+", default=range(84, 225, 14))
    given = parser.parse_args()
    logger.setLevel(logging.ERROR)
    train, test = (sample_of(given.data / part, given.images) for part in ("train", "test"))
    print("| Pixels | kNN accuracy (%) | Gain |\n|---|---|---|")
    before = None
    for size in given.sizes:
        encoder = nh.load(given.model, image_size=size, fit="stretch")
        scores = 100.0 * are_right(encoder, train, test)
        gains = None if before is None else scores - before
        gain = "" if gains is None else f"{gains.mean():+.1f} ± {sem(gains):.1f}"
        print(f"| {size} | {scores.mean():.1f} | {gain} |", flush=True)
        before = scores


if __name__ == "__main__":
    main()
