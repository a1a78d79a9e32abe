"""How often the interval that `fit` quotes holds the true accuracy.

    python benchmarks/intervals.py groups
    python benchmarks/intervals.py real DATA... --out FOLDER [--draws 200] [--image-size N]

`groups` simulates groups whose images err together. `real` simulates users of `fit` with its
defaults and no test set. `pools.py` says what DATA may be. The results gather in FOLDER.
"""

import argparse
import json
import logging
from collections import defaultdict
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
import torch
from pools import lay_out

import neural_harmonics as nh
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.selection import NO_LABELS, Labelled, Selector
from neural_harmonics.classify.suggesting import doubts_of, herd
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.classify.validation import Alternative
from neural_harmonics.logs import logger
from neural_harmonics.metrics.intervals import share_interval
from neural_harmonics.models.backbones.levelled import LevelledNet
from neural_harmonics.pipeline.adapting import Adapted
from neural_harmonics.training.monitor.sample import usable_classes

MODEL, OWN_IMAGES, COUNTS = "facebook/dinov2-small", 800, (30, 100)
SIZES = {
    "Ten groups of 10": lambda _: np.full(10, 10),
    "One of 100 and nine of 5": lambda _: np.r_[100, [5] * 9],
    "Ten of log-normal size": lambda rng: np.ceil(rng.lognormal(2, 1, 10)).astype(int),
    "Thirty, more uneven": lambda rng: np.ceil(rng.lognormal(2, 1.5, 30)).astype(int),
}
# The mean accuracy of a group, and how closely the groups keep to it.
POPULATIONS = (0.6, 10), (0.8, 5), (0.8, 2), (0.9, 3), (0.95, 2)


def groups() -> None:
    rng = np.random.default_rng(1)
    print("| Groups |", " | ".join(f"{mean:.0%}, Beta {k}" for mean, k in POPULATIONS), "|")
    for name, sizes in SIZES.items():
        cells = []
        for mean, closeness in POPULATIONS:
            found = []
            for _ in range(2000):
                counts = sizes(rng)
                owners = np.repeat(np.arange(len(counts)), counts)
                shares = rng.beta(mean * closeness, (1 - mean) * closeness, len(counts))
                said = share_interval(1.0 * (rng.random(len(owners)) < shares[owners]), owners)
                found.append([said.low <= mean <= said.high, said.width])
            cells.append("{:.0f}% ({:.0f})".format(*100 * np.mean(found, 0)))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def candidates_of(data: str, out: Path, size: int | None) -> tuple[np.ndarray, np.ndarray, int]:
    """Each adaptation's features of the pool and then the test set, their labels, and the cut."""
    parts = lay_out(data, out)
    if not (file := out / "candidates.npy").exists():
        model = nh.load(MODEL, image_size=size)
        adapted = Adapted.of(model, nh.Dataset(parts[0].folder), seed=0)
        matrices = [each.matrix for each in adapted.adaptation.candidates]
        wide = LevelledNet(adapted.adaptation.summaries.summariser, torch.hstack(matrices)).eval()
        encoder = adapted.encoder.with_backbone(wide, wide.backbone_config())
        features = np.vstack([encoder.embed(part.folder) for part in parts])
        np.save(file, np.stack(np.hsplit(features, len(matrices))))
    return np.load(file), np.concatenate([part.labels for part in parts]), len(parts[0].labels)


def labelled_rows(how: str, count: int, features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    if how == "random":
        return np.arange(count)
    first = herd(features, np.arange(0), count if how == "at once" else count // 2)
    if how == "at once":
        return first
    known = [label if row in first else None for row, label in enumerate(labels)]
    return np.append(first, herd(features, first, count // 2, doubts_of(features, known, 0)))


def real(data: str, given: argparse.Namespace) -> None:
    """Each user has some of the pool's images. All the other images give the true accuracy."""
    name = Path(data).name
    candidates, labels, pool = candidates_of(data, given.out / name, given.image_size)
    selector = Selector(candidates[:, :pool])
    unaided = candidates[selector.select(NO_LABELS, 0).choice]
    for draw, count, is_random in product(range(given.draws), COUNTS, (True, False)):
        how = "random" if is_random else ("at once", "in two rounds")[draw % 2]
        own = np.random.default_rng([draw, count, is_random]).permutation(pool)[:OWN_IMAGES]
        rows = labelled_rows(how, count, unaided[own], labels[own])
        order = own[np.append(rows, np.delete(np.arange(len(own)), rows))]
        usable, classes = usable_classes(labels[own[rows]].tolist())
        chosen = selector.select(Labelled(order[usable], classes, np.arange(len(usable))), 0)
        without = np.full(count, chosen.choice)
        without[usable] = chosen.without
        alternatives = [
            Alternative(candidates[other, order], without == other)
            for other in {*without} - {chosen.choice}
        ]
        task = make_task([Example(x, is_chosen=not is_random) for x in labels[own[rows]]], None, 0)
        features, others = candidates[chosen.choice], np.delete(np.arange(len(labels)), own)
        found = Assessment.of(task, features[order], None, 0, alternatives=alternatives)
        predicted = task.target.spell(found.head.outputs(features[others]).argmax(1))
        plain = share_interval(task.target.measure(found.outputs, task.labels), task.groups)
        record = {
            "data": name,
            "how": how,
            "count": count,
            "truth": np.mean(predicted == labels[others]),
            "quoted": asdict(found.evaluation.accuracy),
            "plain": asdict(plain),
        }
        with (given.out / name / "intervals.jsonl").open("a") as file:
            print(json.dumps(record), file=file)


def summarise(folder: Path) -> None:
    """Each cell has the coverage, the width and the bias."""
    table = defaultdict(list)
    for file in sorted(folder.glob("*/intervals.jsonl")):
        for user in map(json.loads, file.read_text().splitlines()):
            truth, how = user["truth"], "random" if user["how"] == "random" else "suggested"
            figures = [
                (x["low"] <= truth <= x["high"], x["high"] - x["low"], x["value"] - truth)
                for x in (user["quoted"], user["plain"])
            ]
            for key in ((user["data"], how), ("all", user["how"])):
                table[*key, user["count"]].append(figures)
    print("| Data | Labels | Count | Draws | Quoted | Plain cross-validation |")
    for key, users in sorted(table.items()):
        cells = ["{:.1f}%, {:.1f}, {:+.1f}".format(*each) for each in 100 * np.mean(users, 0)]
        print("|", " | ".join(map(str, [*key, len(users), *cells])), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=["groups", "real"])
    parser.add_argument("data", nargs="*")
    parser.add_argument("--out", type=Path, default=Path("intervals"))
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--image-size", type=int)
    arguments = parser.parse_args()
    logger.setLevel(logging.ERROR)
    if arguments.measure == "groups":
        groups()
    else:
        for each in arguments.data:
            real(each, arguments)
        summarise(arguments.out)
