"""Data sets as a user with few labels has them: a flat folder of images, and labels held back."""

import csv
import gzip
import io
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from planting import subjects_of
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from neural_harmonics.classify.splits import hold_out
from neural_harmonics.data.opening import open_contents

POOL, TESTS = 2048, 1000
SPOTS = "spots"
C_VALUES = (0.001, 0.01, 0.1, 1.0, 10.0)


class Part(NamedTuple):
    """`labels` are in the order of the files' names."""

    folder: Path
    labels: np.ndarray

    def names(self) -> list[str]:
        return sorted(file.name for file in self.folder.iterdir())

    def draw(self, count: int, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).permutation(len(self.labels))[:count]

    def draw_labels(self, count: int, seed: int, table: Path) -> Path:
        """Write a table that labels the images that `draw` gives."""
        names = self.names()
        with table.open("w", newline="", encoding="utf-8") as file:
            cells = ((names[row], self.labels[row]) for row in self.draw(count, seed))
            csv.writer(file).writerows([("path", "label"), *cells])
        return table

    def hits(self, predictions: Path) -> np.ndarray:
        """Whether a table with an `id` and a `label` column has each image right."""
        with predictions.open(newline="", encoding="utf-8-sig") as file:
            found = {row["id"]: row["label"] for row in csv.DictReader(file)}
        return np.array([found[name] for name in self.names()]) == self.labels


def lay_out(
    data: str,
    folder: Path,
    is_uneven: bool = False,
    sizes: tuple[int, int] = (POOL, TESTS),
    keeps_files: bool = False,
) -> tuple[Part, Part]:
    """Write a random pool and test set, of at most these `sizes`.

    `data` is `spots`, a folder of Fashion-MNIST's files, a folder with train and test, or one with
    only classes, of which two fifths or more become the test set. The exposures of a magnetic tile
    stay on one side. If `is_uneven`, both are thinned so that the classes fall evenly in size, from
    20 to 1. The images become PNG files, but with `keeps_files` a file is copied as it is.
    """
    path, rng = Path(data), np.random.default_rng(0)
    if data == SPOTS:
        splits = [_spots(count, rng) for count in (600, 400)]
    elif (path / "t10k-images-idx3-ubyte.gz").exists():
        splits = [_idx(path, name) for name in ("train", "t10k")]
    elif (path / "test").exists():
        splits = [_stored(path / name) for name in ("train", "test")]
    else:
        images, labels = _stored(path)
        classes, share = np.unique(labels, return_inverse=True)[1], max(0.4, sizes[1] / sum(sizes))
        groups = np.array(subjects_of(images)) if isinstance(images[0], Path) else None
        halves = hold_out(classes, share, seed=0, groups=groups)
        splits = [([images[row] for row in rows], labels[rows]) for rows in halves]
    parts = []
    for (images, labels), name, most in zip(splits, ("pool", "test"), sizes, strict=True):
        rows = rng.permutation(len(labels))[:most]
        if is_uneven:
            names, classes = np.unique(labels[rows], return_inverse=True)
            chances = np.random.default_rng(2).permutation(np.geomspace(1, 1 / 20, len(names)))
            rows = rows[np.random.default_rng(3).random(len(rows)) < chances[classes]]
        parts.append(_write(images, labels, rows, folder / name, keeps_files))
    return parts[0], parts[1]


def tuned_regression(pool: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> object:
    """Fitted to the labelled `rows`, with the C that does best on the pool's other images."""
    scaler, others = StandardScaler().fit(pool), np.setdiff1d(np.arange(len(pool)), rows)
    standard = scaler.transform(pool)
    models = [
        LogisticRegression(C=c, max_iter=2000).fit(standard[rows], labels[rows]) for c in C_VALUES
    ]
    return make_pipeline(
        scaler, max(models, key=lambda x: x.score(standard[others], labels[others]))
    )


def _stored(path: Path) -> tuple[list, np.ndarray]:
    source = open_contents(path).whole()
    return list(source.images()), np.array(source.labels())


def _idx(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes()), np.uint8)
        for kind in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 28, 28), labels[8:].astype(str)


def _spots(count: int, rng: np.random.Generator) -> tuple[list, np.ndarray]:
    """Mottled backgrounds. The class is the kind of one spot, 6 px wide in an image of 96."""
    images, kinds = [], rng.choice(["none", "dark", "bright", "ring"], count)
    for kind in kinds:
        blotches = rng.normal(rng.uniform(100, 160, 3), 18, (*rng.integers(4, 12, 2), 3))
        image = Image.fromarray(blotches.astype(np.uint8)).resize((96, 96), Image.BICUBIC)
        left, top = rng.integers(6, 85, 2)
        colours = {
            "dark": {"fill": "#555"},
            "bright": {"fill": "#bbb"},
            "ring": {"outline": "#555"},
        }
        if kind in colours:
            ImageDraw.Draw(image).ellipse((left, top, left + 5, top + 5), **colours[kind])
        images.append((np.asarray(image) + rng.normal(0, 12, (96, 96, 3))).clip(0, 255).astype("B"))
    return images, kinds


def _write(
    images: Sequence, labels: np.ndarray, rows: np.ndarray, folder: Path, keeps_files: bool
) -> Part:
    folder.mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(rows):
        if isinstance(stored := images[row], Path) and keeps_files:
            shutil.copyfile(stored, folder / f"{number:05}{stored.suffix}")
            continue
        if isinstance(stored, np.ndarray):
            image = Image.fromarray(stored)
        else:
            image = Image.open(io.BytesIO(stored) if isinstance(stored, bytes) else stored)
        if not (path := folder / f"{number:05}.png").exists():
            image.save(path)
    return Part(folder, labels[rows])
