"""kNN accuracy from a run's first harmonics, beside PCA of its backbone's features.

python benchmarks/short_codes.py RUN TRAIN TEST
"""

import argparse

import torch
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

import neural_harmonics as nh
from neural_harmonics.data.opening import open_contents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("run", "train", "test"):
        parser.add_argument(name)
    given = parser.parse_args()
    encoder, splits = nh.load(given.run, device="cpu"), (given.train, given.test)
    labels = [open_contents(split).whole().labels() for split in splits]
    features = [encoder.embed(split) for split in splits]
    with torch.no_grad():  # From the features, which saves a second pass of the backbone.
        harmonics = [
            encoder.harmonics(encoder.projector(torch.tensor(f)).numpy()) for f in features
        ]
    pca = PCA(64, random_state=0).fit(features[0])

    def accuracy(codes, width) -> str:
        votes = KNeighborsClassifier(10, metric="cosine").fit(codes[0][:, :width], labels[0])
        return f"{votes.score(codes[1][:, :width], labels[1]):.1%}"

    print("| Width | Harmonics | PCA of the features |\n|---|---|---|")
    for width in (16, 64):
        components = [pca.transform(part) for part in features]
        print(f"| {width} | {accuracy(harmonics, width)} | {accuracy(components, width)} |")
    print(f"All the features: {accuracy(features, None)}")


if __name__ == "__main__":
    main()
