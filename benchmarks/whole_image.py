"""Few-label accuracy on whole images, beside the centre crop of DINOv2's makers.

    python benchmarks/whole_image.py crop DATA... --out FOLDER [--image-size 252]
    python benchmarks/whole_image.py strips DATA... --out FOLDER [--pieces 6]

`pools.py` says what DATA may be. `strips` sets each image at a random place in a row of images of
the first class, and compares the ways to make that row square. Each way gets the same labels, and
is scored on the images that were given none. Each lead over the first way has its standard error.
"""

import argparse
import logging
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image
from pools import lay_out
from scipy.stats import sem

import neural_harmonics as nh
from neural_harmonics.classify.learners import Learner
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.logs import logger

MODEL = "facebook/dinov2-small"
COUNTS, DRAWS, STRIP_HEIGHT = (30, 100), 50, 128


def crop(name: str, files: list[Path], labels: np.ndarray, given: argparse.Namespace) -> None:
    # A model that is already open keeps its makers' crop if that fit is asked for.
    ways = {
        "makers' crop": (nh.load(MODEL), "crop"),
        "whole": (nh.load(MODEL, image_size=given.image_size), None),
    }
    adapted = {
        way: nh.adapt(model, files, fit=fit).embed(files) for way, (model, fit) in ways.items()
    }
    frozen = {
        way: nh.fit(files, labels=labels, encoder=model, fit=fit).encoder_.embed(files)
        for way, (model, fit) in ways.items()
    }
    compare(f"{name}, frozen", frozen, labels)
    compare(f"{name}, adapted", adapted, labels)


def strips(name: str, files: list[Path], labels: np.ndarray, given: argparse.Namespace) -> None:
    shape, rng = (STRIP_HEIGHT, STRIP_HEIGHT), np.random.default_rng(0)
    squares = np.stack([Image.open(file).convert("RGB").resize(shape) for file in files])
    rows = rng.choice(np.flatnonzero(labels == min(labels)), (len(files), given.pieces))
    rows[range(len(files)), rng.integers(given.pieces, size=len(files))] = range(len(files))
    images = [np.hstack(squares[row]) for row in rows]
    fits = {"makers' crop": None, "stretch": "stretch", "pad": "pad", "fold": "fold"}
    features = {way: nh.embed(MODEL, images, fit=fit) for way, fit in fits.items()}
    compare(f"{name}, {given.pieces} to 1", features, labels)


def compare(name: str, features: Mapping[str, np.ndarray], labels: np.ndarray) -> None:
    for count in COUNTS:
        (way, first), *others = ((way, hits(x, labels, count)) for way, x in features.items())
        cells = [f"{way} {100 * np.nanmean(first):.1f}"]
        for way, found in others:
            # Both the draws and the images are samples.
            error = np.hypot(*(sem(np.nanmean(found - first, axis)) for axis in (0, 1)))
            lead = f"{100 * np.nanmean(found - first):+.1f} ± {100 * error:.1f}"
            cells.append(f"{way} {100 * np.nanmean(found):.1f} ({lead})")
        print(f"| {name} | {count} | {' | '.join(cells)} |", flush=True)


def hits(features: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """For each draw, whether each image is classed rightly. Those with a label are NaN."""
    found = np.full((DRAWS, len(labels)), np.nan)
    for draw, row in enumerate(found):
        order = np.random.default_rng(draw).permutation(len(labels))
        known, others = np.split(order, [count])
        task = make_task([Example(label) for label in labels[known]], None, draw)
        learner = Learner(features[order], task.target, task.labels, task.groups, draw, False)
        head = learner.head(learner.fit(np.arange(count))[learner.usual_method])
        row[others] = task.target.spell(head.outputs(features[others]).argmax(1)) == labels[others]
    return found


if __name__ == "__main__":
    measures = {function.__name__: function for function in (crop, strips)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--images", type=int, default=1000, help="the most to take of each set")
    parser.add_argument("--image-size", type=int, help="for whole images, in place of 224")
    parser.add_argument("--pieces", type=int, default=6, help="a strip's length over its height")
    given = parser.parse_args()
    logger.setLevel(logging.ERROR)
    for name, data in ((Path(data).name, data) for data in given.data):
        parts = lay_out(data, given.out / name)
        files = [file for part in parts for file in sorted(part.folder.iterdir())]
        labels = np.concatenate([part.labels for part in parts])
        measures[given.measure](name, files[: given.images], labels[: given.images], given)
