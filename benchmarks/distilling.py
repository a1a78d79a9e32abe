"""A student's speed and accuracy, beside its teacher's at several sizes.

    python benchmarks/distilling.py RUN facebook/dinov2-small DATA --sizes 98 112 140 224

They take turns on the same images, which are already decoded. The accuracy is that of each of those
few images among the others, so it serves only to compare the rows.
"""

import argparse
import os
import time
from statistics import median

import numpy as np
from judging import NEIGHBOURS
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.opening import open_contents
from neural_harmonics.logs import silenced

IMAGES, ROUNDS = 450, 3
# So that the student too works for seconds, and the fixed cost of a call matters to neither.
STUDENT_COPIES = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("run", "teacher", "data"):
        parser.add_argument(name)
    parser.add_argument("--sizes", type=int, nargs="+", required=True)
    given = parser.parse_args()
    os.environ["HARMONICS_FEATURES_GB"] = "0"  # The feature cache would answer for the network.
    encoders = {"Student": (student := nh.load(given.run))}
    for size in given.sizes:
        encoders[f"Teacher, {size} px"] = nh.load(given.teacher, image_size=size, fit="stretch")
    source = open_contents(given.data).whole()
    images = ImageCache(source).decode(student.preprocessing.decode_spec())
    rows = np.random.default_rng(0).permutation(len(images.pixels))[:IMAGES]
    labels = np.array(source.labels())[images.index.rows][rows]

    features, speeds = ({name: [] for name in encoders} for _ in range(2))
    for part in np.array_split(images.pixels[rows], ROUNDS):
        for name, encoder in encoders.items():
            batch = np.concatenate([part] * (STUDENT_COPIES if encoder is student else 1))
            with silenced():
                start = time.perf_counter()
                features[name].append(encoder.embed(batch)[: len(part)])
                speeds[name].append(len(batch) / (time.perf_counter() - start))

    print("| Encoder | Images a second | kNN (%) |\n|---|---|---|")
    for name, each in speeds.items():
        voters, found = KNeighborsClassifier(NEIGHBOURS), normalize(np.concatenate(features[name]))
        knn = 100 * cross_val_score(voters, found, labels, cv=LeaveOneOut()).mean()
        print(f"| {name} | {median(each):,.0f} ({min(each):,.0f}–{max(each):,.0f}) | {knn:.1f} |")


if __name__ == "__main__":
    main()
