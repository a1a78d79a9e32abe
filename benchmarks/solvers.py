"""Our logistic regression and neighbour searches, beside scikit-learn's and faiss's.

    python benchmarks/solvers.py {logistic,graph,cosine} FEATURES.npz ROWS...

FEATURES is a file that `embed` wrote, with labels. Each time is CPU time on one thread: the least
of three runs, or one run if that takes over two seconds.
"""

import sys
import time

import faiss
import numpy as np
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from neural_harmonics.classify.layer import standardised
from neural_harmonics.classify.linear import LogisticSolver
from neural_harmonics.spectral.cosines import nearest_by_cosine
from neural_harmonics.spectral.neighbours import NeighbourIndex

PENALTY, NEIGHBOURS, VOTERS = 10.0, 11, 20


def timed(call):
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 2:
        start = time.process_time()
        result = call()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def by_faiss(points, queries, count):
    index = faiss.IndexFlatL2(points.shape[1])
    index.add(points)
    return index.search(queries, count)[1]


def by_scikit_learn(points, queries, count):
    return NearestNeighbors(algorithm="brute").fit(points).kneighbors(queries, count)[1]


def logistic(features, labels):
    features, labels = standardised(features), np.unique(labels, return_inverse=True)[1]

    def theirs():
        model = LogisticRegression(C=1 / PENALTY, max_iter=1000).fit(features, labels)
        return np.vstack([model.coef_.T, model.intercept_])

    def ours():
        return LogisticSolver(features, labels, labels.max() + 1).fit(PENALTY)

    for name, fit in {"ours": ours, "scikit-learn": theirs}.items():
        weights, seconds = timed(fit)
        logs = log_softmax(features @ weights[:-1] + weights[-1], axis=1)
        ridge = PENALTY / 2 * np.square(weights[:-1]).sum()
        objective = (ridge - logs[np.arange(len(labels)), labels].sum()) / len(labels)
        print(f"  {name}: {seconds:.3f} s, objective {objective:.5f}")


def graph(features, _):
    points = normalize(standardised(features))
    compare(
        {
            "ours": lambda: NeighbourIndex(points).nearest(points, NEIGHBOURS)[1],
            "scikit-learn": lambda: by_scikit_learn(points, points, NEIGHBOURS),
            "faiss": lambda: by_faiss(points, points, NEIGHBOURS),
        }
    )


def cosine(features, _):
    queries, table = np.split(features, [len(features) // 6])

    def directions():
        return (normalize(rows.astype(np.float32)) for rows in (table, queries))

    compare(
        {
            "ours": lambda: nearest_by_cosine(table, queries, VOTERS),
            "scikit-learn": lambda: by_scikit_learn(*directions(), VOTERS),
            "faiss": lambda: by_faiss(*directions(), VOTERS),
        }
    )


def compare(searches):
    found = {name: timed(search) for name, search in searches.items()}
    for name, (rows, seconds) in found.items():
        shared = (rows[:, :, None] == found["scikit-learn"][0][:, None]).any(2).mean()
        print(f"  {name}: {seconds:.3f} s, {shared:.2%} of scikit-learn's neighbours")


if __name__ == "__main__":
    task, file, *counts = sys.argv[1:]
    with np.load(file) as stored, threadpool_limits(1):
        features, labels = stored["embeddings"], stored["labels"]
        for count in map(int, counts):
            rows = np.random.default_rng(0).permutation(len(features))[:count]
            print(f"{task}, {len(rows):,} rows of {features.shape[1]:,}", flush=True)
            run = {"logistic": logistic, "graph": graph, "cosine": cosine}[task]
            run(features[rows], labels[rows])
