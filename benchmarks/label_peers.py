"""LabelCompleter, the commands' classifier and suggest's choice, beside other libraries.

    python benchmarks/label_peers.py accuracy FEATURES.npz...
    python benchmarks/label_peers.py choosing FEATURES.npz...
    python benchmarks/label_peers.py speed FEATURES.npz
    python benchmarks/label_peers.py scaling FEATURES.npz

Each file is from `harmonics embed`, on images that have labels. Every contender gets the features
centred and scaled to unit length, and each peer gets its best setting, judged by the answers.
"""

import argparse
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import measured_alone
from sklearn.cluster import KMeans
from sklearn.preprocessing import normalize
from sklearn.semi_supervised import LabelSpreading

import neural_harmonics as nh
from neural_harmonics.classify.layer import logits_of
from neural_harmonics.classify.learners import Learner
from neural_harmonics.classify.suggesting import herd
from neural_harmonics.classify.targets import Classes

COUNTS, DRAWS = (30, 100), 5


def read(file: Path) -> tuple[np.ndarray, np.ndarray]:
    stored = np.load(file)
    return stored["embeddings"], np.unique(stored["labels"], return_inverse=True)[1]


def masked(labels: np.ndarray, count: int, seed: int) -> np.ndarray:
    return np.where(np.random.default_rng(seed).permutation(len(labels)) < count, labels, -1)


def ours(points: np.ndarray, given: np.ndarray) -> np.ndarray:
    return nh.LabelCompleter().fit(points, given).transduction_


def commands(points: np.ndarray, given: np.ndarray) -> np.ndarray:
    """The same votes, joined by logistic regression's and fitted by one linear layer."""
    rows = np.flatnonzero(given >= 0)
    return classify(points, rows, given[rows], points)


def classify(
    features: np.ndarray, rows: np.ndarray, labels: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Complete the `labels` of these `rows` as the commands do, and class the queries."""
    classes, answers = np.unique(labels, return_inverse=True)
    ordered, each = np.vstack([features[rows], np.delete(features, rows, 0)]), np.arange(len(rows))
    learner = Learner(ordered, Classes(list(classes)), answers, each, 0)
    logits = logits_of(learner.fit(each)["completion"], (queries - learner.mean) / learner.std)
    return classes[logits.argmax(1)]


def spreading(points: np.ndarray, given: np.ndarray, k: int = 10, alpha: float = 0.9) -> np.ndarray:
    model = LabelSpreading("knn", n_neighbors=k, alpha=alpha, max_iter=200, n_jobs=-1)
    return model.fit(points, given).transduction_


def poisson(
    points: np.ndarray, given: np.ndarray, k: int = 10, search: str = "annoy", is_even: bool = True
) -> np.ndarray:
    import graphlearning

    rows = np.flatnonzero(given >= 0)
    classes, labels = np.unique(given[rows], return_inverse=True)
    if search == "annoy":
        neighbours = graphlearning.weightmatrix.knnsearch(points, k + 1, method="annoy")
    else:  # Its own exact search is a loop in Python.
        distances = np.sqrt((2 - 2 * points @ points.T).clip(0), dtype=float)
        nearest = distances.argsort(1)[:, : k + 1]
        neighbours = nearest, np.take_along_axis(distances, nearest, 1)
    graph = graphlearning.weightmatrix.knn(None, k, knn_data=neighbours)
    priors = np.full(len(classes), 1 / len(classes)) if is_even else None
    return classes[graphlearning.ssl.poisson(graph, class_priors=priors).fit_predict(rows, labels)]


def accuracy(file: Path) -> None:
    features, labels = read(file)
    points = normalize(features - features.mean(0))
    settings = {
        ours: [()],
        commands: [()],
        poisson: [(k, "exact", is_even) for k in (10, 30) for is_even in (False, True)],
        spreading: [(k, alpha) for k in (10, 20) for alpha in (0.5, 0.8, 0.95)],
    }
    for count in COUNTS:
        draws = [masked(labels, count, seed) for seed in range(DRAWS)]
        best = [
            max(np.mean([(run(points, y, *s) == labels)[y < 0] for y in draws]) for s in tried)
            for run, tried in settings.items()
        ]
        print(f"| {file.stem} | {count} |", " | ".join(f"{100 * x:.1f}" for x in best), "|")


def choosing(file: Path) -> None:
    """Every choice is completed by our classifier, and scored on a quarter that none saw."""
    from skactiveml.pool import MaxHerding, TypiClust

    features, labels = read(file)
    found = defaultdict(list)
    for seed in range(DRAWS):
        tests, pool = np.split(
            np.random.default_rng(seed).permutation(len(labels)), [len(labels) // 4]
        )
        points = normalize(features[pool] - features[pool].mean(0))
        blank, most = np.full(len(pool), np.nan), max(COUNTS)
        greedy = herd(features[pool], pool[:0], most)
        herded = MaxHerding(random_state=seed).query(points, blank, batch_size=most)
        for count in COUNTS:
            choices = {
                "suggest": greedy[:count],
                "random": np.arange(count),
                "k-means": KMeans(count, random_state=seed).fit_transform(points).argmin(0),
                "MaxHerding": herded[:count],
                "TypiClust": TypiClust(random_state=seed).query(points, blank, batch_size=count),
            }
            for name, rows in choices.items():
                rows = np.unique(rows)
                predicted = classify(features[pool], rows, labels[pool[rows]], features[tests])
                found[count, name].append(np.mean(predicted == labels[tests]))
    for count in COUNTS:
        cells = [f"{100 * np.mean(found[count, name]):.1f}" for name in choices]
        print(f"| {file.stem} | {count} |", " | ".join(cells), "|")


def speed(file: Path) -> None:
    features, labels = read(file)
    points, given = normalize(features - features.mean(0)), masked(labels, 100, seed=1)
    for run in (ours, poisson, spreading):
        start, right = time.perf_counter(), np.mean(run(points, given) == labels)
        print(f"| {run.__name__} | {time.perf_counter() - start:.1f} s | {100 * right:.1f} |")


def scaling(file: Path) -> None:
    """More points are made by adding noise. The features are mapped, so are not counted."""
    features, labels = read(file)
    points, rng = normalize(features - features.mean(0)), np.random.default_rng(0)
    for copies in (1, 10):
        with tempfile.NamedTemporaryFile(suffix=".npy") as stored:
            noises = (rng.standard_normal(points.shape, np.float32) for _ in range(copies))
            np.save(stored.name, np.vstack([points + 0.2 * points.std() * x for x in noises]))
            given = masked(np.tile(labels, copies), 100, seed=1)
            found, seconds, peak = measured_alone(from_file, stored.name, given)
        right = np.mean(found == np.tile(labels, copies))
        print(f"| {len(found):,} | {seconds:.1f} s | {peak:,.0f} MB | {100 * right:.1f} |")


def from_file(name: str, given: np.ndarray) -> np.ndarray:
    return ours(np.load(name, mmap_mode="r"), given)


if __name__ == "__main__":
    measures = {function.__name__: function for function in (accuracy, choosing, speed, scaling)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("files", type=Path, nargs="+")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for each in given.files:
        measures[given.measure](each)
