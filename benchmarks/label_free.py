"""Which label-free measures rank encoders as a linear probe does.

    python benchmarks/label_free.py DATA --out FOLDER [--augment PRESET]

It trains twenty short runs on DATA's training split, and probes each on a part of that split.
Runs that FOLDER already holds are reused.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

import neural_harmonics as nh
from neural_harmonics import metrics
from neural_harmonics.augment.presets import PRESETS
from neural_harmonics.augment.views import ViewMaker
from neural_harmonics.classify.layer import scaling
from neural_harmonics.classify.linear import fit_linear, predict
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents
from neural_harmonics.logs import logger
from neural_harmonics.metrics.cloud import Cloud
from neural_harmonics.metrics.pairs import partner_accuracy

SIZE, PROBED, WATCHED = 32, 5000, 1024
COMMON = {"backbone": "compact", "image_size": SIZE, "batch_size": 64, "views": 2}
RUNS = {
    "5 steps": {"steps": 5},
    "15 steps": {"steps": 15},
    "40 steps": {"steps": 40},
    "100 steps": {"steps": 100},
    "300 steps": {"steps": 300},
    "vicreg 30": {"method": "vicreg", "steps": 30},
    "vicreg 150": {"method": "vicreg", "steps": 150},
    "simclr 30": {"method": "simclr", "steps": 30},
    "simclr 150": {"method": "simclr", "steps": 150},
    "barlow 30": {"method": "barlow_twins", "steps": 30},
    "barlow 150": {"method": "barlow_twins", "steps": 150},
    "no penalty": {"loss": {"gamma": 0}, "steps": 80},
    "weak penalty": {"loss": {"gamma": 0.05}, "steps": 80},
    "strong penalty": {"loss": {"gamma": 10}, "steps": 80},
    "rate 0": {"learning_rate": 0, "steps": 1},
    "low rate": {"learning_rate": 0.002, "steps": 60},
    "high rate": {"learning_rate": 2, "steps": 60},
    "adamw": {"optimizer": "adamw", "steps": 80},
    "no projector": {"projector": [], "steps": 80},
    "batch 8": {"batch_size": 8, "steps": 150},
}


def measures(features: np.ndarray, views: np.ndarray) -> dict[str, float]:
    cloud = Cloud(features)
    return {
        "Partner accuracy": partner_accuracy(*views - views.mean((0, 1))),
        "LiDAR": metrics.lidar(views),
        "Effective rank": metrics.effective_rank(cloud),
        "Effective rank, centred": metrics.effective_rank(cloud, centre=True),
        "Stable rank": metrics.stable_rank(cloud),
        "NESum": metrics.nesum(cloud),
        "Condition number": metrics.condition_number(cloud),
        "α-ReQ": metrics.alpha_req(cloud),
        "Self-cluster": metrics.self_cluster(cloud),
        "Coherence": metrics.coherence(cloud),
    }


def probe_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    half = len(labels) // 2
    mean, std = scaling(features[:half])
    standard = (features - mean) / std
    weights = fit_linear(standard[:half], labels[:half], labels.max() + 1, seed=0)
    return np.mean(predict(weights, standard[half:]).argmax(1) == labels[half:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="labelled 8-bit colour images, in any form that train takes")
    parser.add_argument("--out", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--augment", default="photos", choices=PRESETS)
    given, rng = parser.parse_args(), np.random.default_rng(0)
    logger.setLevel(logging.ERROR)
    source = open_contents(given.data).for_training()
    decoded = ImageCache(source).decode(DecodeSpec(SIZE, 3))
    rows = rng.permutation(len(decoded.pixels))[:PROBED]
    labels = np.unique(source.labels(), return_inverse=True)[1][decoded.index.rows][rows]
    images = torch.from_numpy(decoded.pixels[rows[:WATCHED]]).movedim(-1, 1) / 255
    views = ViewMaker(PRESETS[given.augment], torch.device("cpu"))(images, 2, SIZE, rng)
    views = (255 * views.movedim(2, -1)).round().byte().numpy()

    accuracies, found = [], []
    for name, settings in RUNS.items():
        if not ((run := given.out / name) / "report.html").exists():
            options = {"augment": given.augment, "overwrite": True, **COMMON, **settings}
            nh.train(decoded.pixels, run, **options)
        encoder = nh.load(run)
        features = encoder.embed(decoded.pixels[rows])
        accuracies.append(probe_accuracy(features, labels))
        found.append(measures(features[:WATCHED], np.stack([encoder.embed(v) for v in views])))
        verdict = nh.report(run)[0]["verdict"]
        print(f"{name}: probe {accuracies[-1]:.1%}, verdict without labels {verdict}", flush=True)
    print("| Measure | Rank correlation |\n|---|---|")
    for name in found[0]:
        print(f"| {name} | {spearmanr([each[name] for each in found], accuracies).statistic:.2f} |")


if __name__ == "__main__":
    main()
