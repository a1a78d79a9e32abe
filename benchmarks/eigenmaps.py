"""LaplacianEigenmaps beside scikit-learn's SpectralEmbedding, and on ten times the points.

    python benchmarks/eigenmaps.py FASHION_MNIST/train-images-idx3-ubyte.gz

The points are the images' first 50 principal components. Past the file's 60,000 images, they are
the same images moved by one pixel. Linux only.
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

COMPONENTS, NEIGHBOURS, SMALL, LARGE = 10, 15, 20_000, 200_000


def fashion_points(file: Path) -> np.ndarray:
    images = np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=16)
    images = images.reshape(-1, 28, 28)
    moved = [np.roll(images, shift, (1, 2)) for shift in [(0, 0), (0, 1), (1, 0), (0, -1)]]
    pixels = np.concatenate(moved)[:LARGE].reshape(LARGE, -1).astype(np.float32)
    return PCA(50, random_state=0).fit(pixels[:SMALL]).transform(pixels).astype(np.float64)


def fitted(model, file: Path, count: int):
    return model.fit(np.load(file)[:count])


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", type=Path, help="Fashion-MNIST's training images, gzipped IDX")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    points, ours = fashion_points(given.images), LaplacianEigenmaps(COMPONENTS)
    contenders = {
        "LaplacianEigenmaps": (ours, SMALL),
        "SpectralEmbedding, default (arpack)": (theirs(), SMALL),
        "SpectralEmbedding, amg": (theirs(eigen_solver="amg"), SMALL),
        "SpectralEmbedding, lobpcg": (theirs(eigen_solver="lobpcg"), SMALL),
        "LaplacianEigenmaps, large": (ours, LARGE),
    }
    runs = {name: [] for name in contenders}
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder) / "points.npy", points)
        for _ in range(given.rounds):
            for name, (model, count) in contenders.items():
                runs[name].append(measured_alone(fitted, model, file, count))

    print("| Contender | Points | Seconds, median | Range | Peak MB |\n|---|---|---|---|---|")
    for name, (_, count) in contenders.items():
        _, seconds, megabytes = zip(*runs[name], strict=True)
        times = f"{statistics.median(seconds):.1f} | {min(seconds):.1f}–{max(seconds):.1f}"
        print(f"| {name} | {count:,} | {times} | {max(megabytes):,.0f} |")

    model, reference, *_, large = (measured[0][0] for measured in runs.values())
    with warnings.catch_warnings(action="ignore"):
        on_ours = theirs(affinity="precomputed").fit_transform(model.affinity_matrix_)
    print(f"Least cosine on our graph: {least_cosine(model.embedding_, on_ours):.6f}")
    print(f"Each on its own graph: {least_cosine(model.embedding_, reference.embedding_):.4f}")
    print(f"True neighbours found among {LARGE:,} points: {recall(large, points):.1%}")


if __name__ == "__main__":
    main()
