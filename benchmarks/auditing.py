"""`audit` on planted copies, junk frames and wrong labels, beside its peers.

    python benchmarks/auditing.py copies ENCODER SOURCE [--count 1000] [--peers] [--sheet FILE]
    python benchmarks/auditing.py junk ENCODER SOURCE [--count 155]
    python benchmarks/auditing.py labels EMBEDDINGS.npz
    python benchmarks/auditing.py few-labels EMBEDDINGS.npz
    python benchmarks/auditing.py scaling ENCODER CIFAR10

SOURCE is a folder of JPEG files, a file of Fashion-MNIST's images, "forms" or "cells". A copy is
found if it is in one set with its original. Each two subjects in one set are a false pair, and
--sheet draws those, since real data has copies of its own.
"""

import argparse
import csv
import os
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image
from planting import JUNK, Planted, originals, plant
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

import neural_harmonics as nh
from neural_harmonics.classify.near_copies import near_copy_pairs
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents
from neural_harmonics.features.findings import LabelFindings
from neural_harmonics.spectral.graphs import joined_sets

# The sizes of the classes, in each kind of small set.
FEW_LABELS = {
    "30, even": [6] * 5,
    "42, even": [7] * 6,
    "42, and 10 more of one class": [17] + [7] * 5,
    "89, most in one class": [60, 10, 6, 5, 4, 4],
    "30, in two classes": [15, 15],
}

Sets = list[list[str]]


def judged(sets: Sets, files: list[Planted]) -> tuple[list[Planted], list[tuple[str, str]]]:
    """Return the copies that were missed, and the false pairs."""
    subjects = {file.name: file.subject for file in files}
    homes = {name: number for number, names in enumerate(sets) for name in names}
    missed = [f for f in files if f.kind and homes.get(f.name, -1) != homes.get(f.original)]
    ones = ({subjects[name]: name for name in names}.values() for names in sets)
    return missed, [pair for names in ones for pair in combinations(names, 2)]


def report(name: str, sets: Sets, files: list[Planted], seconds: float) -> None:
    (missed, false), count = judged(sets, files), sum(bool(file.kind) for file in files)
    print(
        f"| {name} | {1 - len(missed) / count:.1%} of {count} | {len(false)} false in "
        f"{len(files):,} | {seconds:.1f} s | missed {dict(Counter(f.kind for f in missed))} |"
    )


def copies(given: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        files = plant(given.data, given.count or 1000, folder := Path(scratch), given.seed)
        nh.load(given.source)  # Importing the libraries is not timed.
        start = time.process_time()
        table = nh.audit(given.source, folder, folder / "out", image_size=given.image_size)["table"]
        seconds, groups = time.process_time() - start, defaultdict(list)
        for row in csv.DictReader(Path(table).read_text(encoding="utf-8").splitlines()):
            groups[row["duplicate_group"] or row["id"]].append(row["id"])
        shutil.rmtree(folder / "out")
        report("audit", sets := [*groups.values()], files, seconds)
        false = judged(sets, files)[1]
        if given.sheet and (shown := false[:60]):
            sheet = Image.new("RGB", (1200, 100 * -(-len(shown) // 6)), "white")
            for number, name in enumerate(np.ravel(shown)):
                place = number % 12 * 100, number // 12 * 100
                sheet.paste(Image.open(folder / name).resize((96, 96)), place)
            sheet.save(given.sheet)

        def rank(trial: tuple[str, Sets, float]) -> tuple[int, int]:
            """A peer may have as many false pairs as `audit`, or else one in 1,000 images."""
            missed, its_false = judged(trial[1], files)
            return max(len(its_false), len(false), len(files) // 1000), len(missed)

        for peer in (cleanvision, imagededup) if given.peers else ():
            name, sets, seconds = min(peer(folder), key=rank)
            report(name, sets, files, seconds)


def cleanvision(folder: Path) -> Iterator[tuple[str, Sets, float]]:
    from cleanvision import Imagelab

    for size in (4, 5, 6, 8):
        lab, start = Imagelab(str(folder), verbose=False), time.process_time()
        lab.find_issues({"near_duplicates": {"hash_size": size}}, n_jobs=1, verbose=False)
        sets = lab.info["near_duplicates"]["sets"] + lab.info["exact_duplicates"]["sets"]
        names = [[Path(file).name for file in group] for group in sets]
        yield f"cleanvision, hash of {size}", names, time.process_time() - start


def imagededup(folder: Path) -> Iterator[tuple[str, Sets, float]]:
    """Its hashes at every distance. The time is that of the hashing alone."""
    from imagededup.methods import AHash, DHash, PHash, WHash

    names = np.array(sorted(file.name for file in folder.iterdir()))
    for method in (PHash, DHash, WHash, AHash):
        hasher, start = method(verbose=False), time.process_time()
        hashes = np.array([int(hasher.encode_image(folder / n), 16) for n in names], np.uint64)
        seconds, distances = time.process_time() - start, np.bitwise_count(hashes[:, None] ^ hashes)
        for most in range(15):
            numbers = joined_sets(len(names), np.argwhere(distances <= most))
            sets = [names[numbers == n].tolist() for n in np.flatnonzero(np.bincount(numbers) > 1)]
            yield f"imagededup, {method.__name__} within {most}", sets, seconds


def junk(encoder: nh.Encoder, given: argparse.Namespace) -> None:
    """Add each kind of junk in turn, and count the real images that outrank its least odd frame."""
    rng = np.random.default_rng(given.seed)
    real = [image for image, _ in originals(given.data, given.count or 155, rng)]
    for name, draw in JUNK.items():
        images = [np.asarray(image.convert("RGB").resize((224, 224))) for image in real + draw(rng)]
        scores = encoder.features(np.stack(images)).audit().table["outlier_score"].to_numpy()
        print(f"| {name} | {(scores[: len(real)] > scores[len(real) :].min()).sum()} |")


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


def few_labels(file: Path, seed: int) -> None:
    """Over 100 draws with two wrong labels each: the shares of wrong and right labels doubted."""
    rng, features, truth = (
        np.random.default_rng(seed),
        np.load(file)["embeddings"],
        np.load(file)["labels"],
    )
    for name, sizes in FEW_LABELS.items():
        doubted, wrong = [], []
        for _ in range(100):
            classes = rng.permutation(np.unique(truth))[: len(sizes)]
            rows = np.concatenate(
                [
                    rng.choice(np.flatnonzero(truth == label), size, replace=False)
                    for label, size in zip(classes, sizes, strict=False)
                ]
            )
            given = truth[rows]
            for row in rng.choice(len(rows), 2, replace=False):
                given[row] = rng.choice(classes[classes != given[row]])
            suspects = LabelFindings.of(features[rows], given.tolist()).suspects
            doubted.extend(np.isin(np.arange(len(rows)), suspects))
            wrong.extend(given != truth[rows])
        shares = [np.compress(np.equal(wrong, kind), doubted).mean() for kind in (True, False)]
        print("| {} | {:.1%} | {:.1%} |".format(name, *shares))


def scaling(encoder: nh.Encoder, cifar: Path) -> None:
    """Seconds of CPU for the copies alone, and for all of an audit but the embedding."""
    source = open_contents(cifar).for_training()
    pixels, classes = ImageCache(source).decode(DecodeSpec(32, 3)).pixels, source.labels()
    for count in (500, 5000, 20_000, 50_000):
        features = encoder.features({"images": pixels[:count], "labels": classes[:count]})
        thumbnails, start = features.thumbnails, time.process_time()
        pairs, middle = near_copy_pairs(features.plain, thumbnails), time.process_time()
        features.audit()
        seconds = f"{middle - start:.1f} | {time.process_time() - middle:.1f}"
        print(f"| {count:,} | {len(pairs)} pairs | {seconds} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["copies", "junk", "labels", "few-labels", "scaling"])
    parser.add_argument("source", help="an encoder, or for labels a file that embed wrote")
    parser.add_argument("data", nargs="?")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", action="store_true")
    parser.add_argument("--sheet", type=Path)
    given = parser.parse_args()
    if given.job == "labels":
        labels(Path(given.source))
    elif given.job == "few-labels":
        few_labels(Path(given.source), given.seed)
    elif given.job == "copies":
        os.environ["HARMONICS_FEATURES_GB"] = "0"  # The feature cache would answer for the network.
        copies(given)
    else:
        encoder = nh.load(given.source, image_size=given.image_size, fit="stretch")
        junk(encoder, given) if given.job == "junk" else scaling(encoder, Path(given.data))
