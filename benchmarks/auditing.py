"""`audit` on planted near copies beside cleanvision, and on flipped labels beside cleanlab.

    python benchmarks/auditing.py copies ENCODER FOLDER [--image-size N]
    python benchmarks/auditing.py labels EMBEDDINGS.npz
    python benchmarks/auditing.py scaling RUN CIFAR10

A pair counts as found if both images are in one group. Any other pair in a group counts as false.
"""

import argparse
import csv
import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents
from neural_harmonics.features.findings import LabelFindings

KINDS = ("saved again", "resized", "cropped", "mirrored")
SHARE_COPIED, MOST_ORIGINALS = 0.4, 1000


def plant(folder: Path, into: Path, seed: int) -> dict[frozenset[str], tuple[str, str]]:
    """Return each planted pair, with its kind and its class."""
    rng, planted = np.random.default_rng(seed), {}
    files = rng.permutation(sorted(folder.rglob("*.jpg")))[:MOST_ORIGINALS]
    for number, file in enumerate(files):
        shutil.copy(file, original := into / f"{number}.jpg")
        if number >= SHARE_COPIED * len(files):
            continue
        image, kind = Image.open(file).convert("RGB"), KINDS[number % len(KINDS)]
        if kind == "resized":
            image = ImageOps.scale(image, rng.choice([0.5, 0.75, 1.5]))
        elif kind == "cropped":
            margins = rng.uniform(0, 0.08, 4) * (2 * image.size)
            image = ImageOps.crop(image, tuple(margins.round().astype(int).tolist()))
        elif kind == "mirrored":
            image = ImageOps.mirror(image)
        image.save(copy := into / f"{number}-copy.jpg", quality=75 if kind == "saved again" else 95)
        planted[frozenset([original.name, copy.name])] = kind, file.parent.name
    return planted


def report(name: str, groups: list[list[str]], planted: dict, seconds: float) -> None:
    found = {frozenset(pair) for group in groups for pair in combinations(group, 2)}
    right = found & planted.keys()
    recall, precision = len(right) / len(planted), len(right) / max(1, len(found))
    print(f"| {name} | {recall:.1%} | {precision:.1%} | {seconds:.0f} |")
    for place in (0, 1):
        totals, hits = (Counter(planted[pair][place] for pair in part) for part in (planted, right))
        print("   ", ", ".join(f"{key} {hits[key]}/{totals[key]}" for key in sorted(totals)))


def copies(encoder: str, folder: Path, image_size: int | None) -> None:
    from cleanvision import Imagelab

    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        planted, start = plant(folder, images, seed=0), time.perf_counter()
        table, groups = (
            nh.audit(encoder, images, scratch, image_size=image_size)["table"],
            defaultdict(list),
        )
        seconds = time.perf_counter() - start
        with Path(table).open(newline="") as file:
            for row in csv.DictReader(file):
                groups[row["duplicate_group"] or row["id"]].append(row["id"])
        report("audit", [*groups.values()], planted, seconds)
        for size in (3, 4, 5, 6, 8):
            lab, start = Imagelab(str(images)), time.perf_counter()
            lab.find_issues({"near_duplicates": {"hash_size": size}}, n_jobs=1, verbose=False)
            sets = lab.info["near_duplicates"]["sets"] + lab.info["exact_duplicates"]["sets"]
            names = [[Path(file).name for file in group] for group in sets]
            report(f"cleanvision, hash of {size}", names, planted, time.perf_counter() - start)


def labels(file: Path) -> None:
    """cleanlab gets the best of its scores and of four penalties, and is timed with that one."""
    from cleanlab.rank import get_label_quality_scores

    features, truth = (
        np.load(file)["embeddings"],
        np.unique(np.load(file)["labels"], return_inverse=True)[1],
    )
    results, classes = defaultdict(list), truth.max() + 1
    for seed in range(1, 6):
        rng = np.random.default_rng(seed)
        is_flipped = rng.permutation(len(truth)) < len(truth) // 10
        given = (truth + is_flipped * rng.integers(1, classes, len(truth))) % classes
        names, start = [f"class {label}" for label in given], time.perf_counter()
        doubts = LabelFindings.of(features, names).doubts
        seconds = time.perf_counter() - start
        results["audit"].append((average_precision_score(is_flipped, doubts), seconds))
        for c in (0.001, 0.003, 0.01, 0.1):
            model, start = LogisticRegression(C=c, max_iter=1000), time.perf_counter()
            outputs = cross_val_predict(model, scale(features), given, cv=5, method="predict_proba")
            seconds = time.perf_counter() - start
            for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
                quality = get_label_quality_scores(given, outputs, method=method)
                results[f"cleanlab, C = {c}, {method}"].append(
                    (average_precision_score(is_flipped, -quality), seconds)
                )
    means = {name: (np.mean(rows, 0)[0], np.median(rows, 0)[1]) for name, rows in results.items()}
    for name in ("audit", max(means.keys() - {"audit"}, key=means.get)):
        print("| {} | {:.4f} | {:.3f} |".format(name, *means[name]))


def scaling(run: str, cifar: Path) -> None:
    source = open_contents(cifar).for_training()
    pixels, classes = ImageCache(source).decode(DecodeSpec(32, 3)).pixels, source.labels()
    encoder = nh.load(run)
    for count in (500, 5000, 50_000):
        with tempfile.TemporaryDirectory() as scratch:
            start = time.perf_counter()
            nh.audit(encoder, {"images": pixels[:count], "labels": classes[:count]}, scratch)
            print(f"| {count:,} | {time.perf_counter() - start:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["copies", "labels", "scaling"])
    parser.add_argument("source", help="an encoder, or for labels a file that embed wrote")
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--image-size", type=int)
    given = parser.parse_args()
    os.environ["HARMONICS_FEATURES_GB"] = "0"  # The feature cache would answer for the network.
    if given.job == "copies":
        copies(given.source, given.folder, given.image_size)
    elif given.job == "labels":
        labels(Path(given.source))
    else:
        scaling(given.source, given.folder)
