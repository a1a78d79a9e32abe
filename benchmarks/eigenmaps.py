"""LaplacianEigenmaps beside scikit-learn's SpectralEmbedding, and on ten times the points.

    python benchmarks/eigenmaps.py FASHION_MNIST/train-images-idx3-ubyte.gz

One set of points is a noisy ring in 40 dimensions. The other is the images' first 50 principal
components. Past the file's 60,000 images, they are the same images moved by one pixel. Linux only.
"""

import argparse
import gzip
import statistics
import tempfile
import warnings
from pathlib import Path

import numpy as np
from measuring import measured_alone
from scipy import linalg
from sklearn.decomposition import PCA
from sklearn.manifold import SpectralEmbedding
from sklearn.neighbors import NearestNeighbors

from neural_harmonics import LaplacianEigenmaps

COMPONENTS, NEIGHBOURS, RING, SMALL, LARGE = 10, 15, 12_000, 20_000, 200_000


def fashion_points(file: Path, count: int) -> np.ndarray:
    images = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16)
    images = images.reshape(-1, 28, 28)
    moved = [np.roll(images, shift, (1, 2)) for shift in [(0, 0), (0, 1), (1, 0), (0, -1)]]
    pixels = np.concatenate(moved)[:count].reshape(count, -1).astype(np.float32)
    return PCA(50, random_state=0).fit(pixels[:SMALL]).transform(pixels).astype(np.float64)


def fitted(model, file: Path):
    return model.fit(np.load(file))


def theirs(**settings) -> SpectralEmbedding:
    # scikit-learn counts a point among its own neighbours.
    return SpectralEmbedding(
        COMPONENTS, n_neighbors=NEIGHBOURS + 1, n_jobs=-1, random_state=0, **settings
    )


def least_cosine(first: np.ndarray, second: np.ndarray) -> float:
    return np.cos(linalg.subspace_angles(first, second).max())


def recall(model: LaplacianEigenmaps, points: np.ndarray) -> float:
    """The share of 1,000 points' true neighbours that the graph holds."""
    distinct = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
    rows = np.random.default_rng(0).choice(len(distinct), 1000, replace=False)
    true = NearestNeighbors().fit(distinct).kneighbors(distinct[rows], NEIGHBOURS + 1)[1][:, 1:]
    return (model.affinity_matrix_[np.repeat(rows, NEIGHBOURS), true.ravel()] > 0).mean()


def noisy_ring() -> np.ndarray:
    rng = np.random.default_rng(0)
    angles, points = rng.uniform(0, 2 * np.pi, RING), rng.normal(0, 0.05, (RING, 40))
    points[:, :2] += np.column_stack([np.cos(angles), np.sin(angles)])
    return points


def compare(name: str, points: np.ndarray, contenders: dict, rounds: int) -> list:
    """Print each contender's time, and return the fitted models."""
    runs = {contender: [] for contender in contenders}
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "points.npy", points)
        for _ in range(rounds):
            for contender, model in contenders.items():
                runs[contender].append(measured_alone(fitted, model, file))
    print(f"\n| {name}, {len(points):,} points | Seconds, median | Range | Peak MB |")
    print("|---|---|---|---|")
    for contender, measured in runs.items():
        _, seconds, megabytes = zip(*measured, strict=True)
        times = f"{statistics.median(seconds):.2f} | {min(seconds):.2f}–{max(seconds):.2f}"
        print(f"| {contender} | {times} | {max(megabytes):,.0f} |", flush=True)
    return [measured[0][0] for measured in runs.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="Fashion-MNIST's training images, gzipped IDX")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--large", action="store_true", help="also time ours on 200,000 points")
    given = parser.parse_args()
    fashion = fashion_points(given.images, LARGE if given.large else SMALL)
    ours = {"LaplacianEigenmaps": LaplacianEigenmaps(COMPONENTS)}
    peers = {f"SpectralEmbedding, {s}": theirs(eigen_solver=s) for s in ("arpack", "amg")}
    for name, points in {"The ring": noisy_ring(), "Fashion-MNIST": fashion[:SMALL]}.items():
        model, reference, _ = compare(name, points, ours | peers, given.rounds)
        with warnings.catch_warnings(action="ignore"):
            on_ours = theirs(affinity="precomputed").fit_transform(model.affinity_matrix_)
        print(f"Least cosine on our graph: {least_cosine(model.embedding_, on_ours):.6f}")
        print(f"Each on its own graph: {least_cosine(model.embedding_, reference.embedding_):.4f}")
    if given.large:
        (large,) = compare("Fashion-MNIST", fashion, ours, given.rounds)
        print(f"True neighbours found: {recall(large, fashion):.1%}")


if __name__ == "__main__":
    main()
