"""Equal tuning of RQMin and VICReg at the small scale of `harmonics reproduce`.

    python benchmarks/tuning.py DATA

Each method gets five runs: three weights of the term that keeps outputs apart, then the best of
those at half and at twice the learning rate. Runs are scored on a part of the training split.
"""

import argparse
import logging

import numpy as np

import neural_harmonics as nh
from neural_harmonics.classify.layer import scaling
from neural_harmonics.classify.linear import fit_linear, predict
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.logs import logger
from neural_harmonics.paper.scales import SMALL

WEIGHTS = {"rqmin": ("gamma", 0.3), "vicreg": ("covariance", 1.0)}
RATE, PROBED = 0.06, 10_000


def validation_accuracy(data: str, **options: object) -> float:
    encoder = nh.train(data, **{**SMALL, **options})
    source = Subset.of_rows(open_contents(data).for_training(), range(PROBED))
    features = encoder.extractor().extract(source).values
    labels = np.unique(source.labels(), return_inverse=True)[1]
    mean, std = scaling(features[::2])
    standard = (features - mean) / std
    weights = fit_linear(standard[::2], labels[::2], labels.max() + 1, seed=0)
    return np.mean(predict(weights, standard[1::2]).argmax(1) == labels[1::2])


def tune(data: str, method: str) -> None:
    name, usual = WEIGHTS[method]

    def trial(weight: float, rate: float) -> float:
        accuracy = validation_accuracy(data, method=method, loss={name: weight}, learning_rate=rate)
        print(f"{method}, {name} {weight:.3g}, rate {rate:g}: {accuracy:.1%}", flush=True)
        return accuracy

    best = max((usual / 3, usual, usual * 3), key=lambda weight: trial(weight, RATE))
    for rate in (RATE / 2, RATE * 2):
        trial(best, rate)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    data = parser.parse_args().data
    logger.setLevel(logging.ERROR)
    for method in WEIGHTS:
        tune(data, method)
