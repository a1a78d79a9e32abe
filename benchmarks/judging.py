"""The images of a race, and the one kNN that scores every contender."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from sklearn.neighbors import KNeighborsClassifier

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents
from neural_harmonics.logs import silenced

SIZE, NEIGHBOURS, HELD_OUT_SHARE = 32, 10, 0.2


def decoded(data: str) -> tuple[np.ndarray, np.ndarray]:
    source = open_contents(data).whole()
    found = ImageCache(source).decode(DecodeSpec(SIZE, 3))
    return np.array(found.pixels), np.array(source.labels())[found.index.rows]


@dataclass(frozen=True)
class Course:
    """Contenders train on `seen` without its labels, and are scored on `unseen`."""

    seen: np.ndarray
    seen_labels: np.ndarray
    unseen: np.ndarray
    unseen_labels: np.ndarray

    @classmethod
    def open(cls, train: str, test: str | None = None) -> Self:
        """With no test set, a fixed fifth of the training images is held out."""
        pixels, labels = decoded(train)
        if test:
            return cls(pixels, labels, *decoded(test))
        order = np.random.default_rng(0).permutation(len(pixels))
        unseen, seen = np.split(order, [int(HELD_OUT_SHARE * len(order))])
        return cls(pixels[seen], labels[seen], pixels[unseen], labels[unseen])

    def accuracy(self, embed: Callable[[np.ndarray], np.ndarray]) -> float:
        return self.vote(embed(self.seen), embed(self.unseen))

    def vote(self, seen: np.ndarray, unseen: np.ndarray) -> float:
        voters = KNeighborsClassifier(NEIGHBOURS, metric="cosine").fit(seen, self.seen_labels)
        return voters.score(unseen, self.unseen_labels)

    def run_ours(self, out: Path | None = None, **options: object) -> tuple[float, float]:
        """The seconds that a whole call of `train` takes, and its encoder's accuracy."""
        train = nh.train  # Importing is no part of either library's time.
        with tempfile.TemporaryDirectory() as scratch, silenced():
            start = time.perf_counter()
            encoder = train(self.seen, out or scratch, overwrite=True, **options)
            seconds = time.perf_counter() - start
        return seconds, self.accuracy(encoder.embed)
