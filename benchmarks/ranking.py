"""Which label-free measures rank different encoders as ten labels a class do.

    python benchmarks/ranking.py FOLDER...

Each FOLDER is one that `zoo.py` has filled, and gives one column of rank correlations.
"""

import argparse
from functools import cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
from label_free import measures
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import StratifiedShuffleSplit, cross_val_score
from sklearn.preprocessing import normalize

from neural_harmonics.metrics.graphs import agreement, graph_spectrum
from neural_harmonics.metrics.pairs import nearest_rows
from neural_harmonics.spectral.clustering import spectral_clusters

REFERENCES = {"DINOv2": "published dinov2 98", "ResNet-18": "published resnet18 128"}
LABELS_A_CLASS, DRAWS, CLUSTERS = 10, 20, 10


class Entry:
    def __init__(self, path: Path) -> None:
        with np.load(path) as stored:
            self.name, self.features, self.views = path.stem, stored["features"], stored["views"]
        self.directions = normalize(self.features - self.features.mean(0))

    def accuracy(self, labels: np.ndarray) -> float:
        count = LABELS_A_CLASS * len(set(labels))
        draws = StratifiedShuffleSplit(DRAWS, train_size=count, random_state=0)
        return cross_val_score(RidgeClassifier(0.3), self.directions, labels, cv=draws).mean()

    def stability(self) -> float:
        """Of its spectral clusters, between random halves of the images, where those overlap."""
        rng, count = np.random.default_rng(0), len(self.features)
        found = np.full((4, count), -1)
        for clusters in found:
            rows = rng.permutation(count)[: count // 2]
            embedding = graph_spectrum(self.features[rows]).vectors
            clusters[rows] = spectral_clusters(embedding, CLUSTERS)
        pairs = (np.stack(pair) for pair in combinations(found, 2))
        return np.mean([adjusted_rand_score(*pair[:, pair.min(0) >= 0]) for pair in pairs])

    @cached_property
    def neighbours(self) -> np.ndarray:
        return nearest_rows(self.directions, 10).copy()

    def overlap(self, other: "Entry") -> float:
        return (self.neighbours[:, :, None] == other.neighbours[:, None]).any(2).mean()


def scores(entry: Entry, zoo: dict[str, Entry]) -> dict[str, float]:
    """A reference would rank itself first, so it gets no score."""
    found, values = {}, graph_spectrum(entry.features, 20).values
    for title, name in REFERENCES.items():
        value = agreement(entry.features, zoo[name].features) if entry.name != name else np.nan
        found[f"Agreement with {title}"] = value
        is_relative = name.split()[1] in entry.name
        found[f"Agreement with {title}, its relatives left out"] = np.nan if is_relative else value
    others = [other for other in zoo.values() if other is not entry]
    return found | {
        "Neighbours shared with all the others": np.mean([*map(entry.overlap, others)]),
        "Leakage": values[:10].mean(),
        "Eigenvalues 11 to 20 over the first five": values[10:].mean() / values[:5].mean(),
        "Stability of clusters": entry.stability(),
        **measures(entry.features, entry.views),
    }


def correlations(folder: Path) -> dict[str, float]:
    zoo = {entry.name: entry for entry in map(Entry, sorted(folder.glob("*.npz")))}
    labels, accuracies, found = np.load(folder / "labels.npy"), [], []
    print(f"{folder.name} has {len(zoo)} encoders. The accuracy of each, and its agreements:")
    for entry in zoo.values():
        accuracies.append(entry.accuracy(labels))
        found.append(scores(entry, zoo))
        agreements = (f"{found[-1][f'Agreement with {title}']:.3f}" for title in REFERENCES)
        print(f"  {entry.name:40}{accuracies[-1]:.1%}", *agreements, flush=True)
    return {
        name: spearmanr([each[name] for each in found], accuracies, nan_policy="omit").statistic
        for name in found[0]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    columns = {folder.name: correlations(folder) for folder in parser.parse_args().folders}
    print("| Measure |", " | ".join(columns), "|\n|---|" + "---|" * len(columns))
    for name in next(iter(columns.values())):
        print(f"| {name} |", " | ".join(f"{each[name]:.2f}" for each in columns.values()), "|")


if __name__ == "__main__":
    main()
