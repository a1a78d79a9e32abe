"""What follows a fit: a threshold, the exported file, a small classifier, and next month's images.

    python benchmarks/deploying.py update EUROSAT COFFEE --out work
    python benchmarks/deploying.py recall|drift|export|distil EUROSAT COFFEE --out work

EUROSAT has the folders train and test. COFFEE is the folder of leaf symptoms, whose crops of one
leaf are a group. --out keeps the runs and the feature cache, so run `update` first, in a new one.
"""

import argparse
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
from detecting import leaves
from PIL import Image, ImageEnhance, ImageFilter
from scipy.stats import spearmanr

import neural_harmonics as nh
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.drift import has_drifted
from neural_harmonics.classify.rules import Rules
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.classify.thresholds import HeldOut, Thresholds
from neural_harmonics.logs import silenced

DRAWS, LABELS, UNLABELLED, RECALL, ACCURACY = 100, 100, 1000, 0.95, 0.98
OLD, NEW, OF_NEW_CLASS = 4000, 500, 25
CHANGED, BATCH, EXPORTED = 200, 100, 300
CHANGES = {
    "blurred a little": lambda image: image.filter(ImageFilter.GaussianBlur(min(image.size) / 80)),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(min(image.size) / 30)),
    "darkened to 40%": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "darkened to 15%": lambda image: ImageEnhance.Brightness(image).enhance(0.15),
}


class Set(NamedTuple):
    """The images are in a random order, and `hard` is the class that is watched."""

    name: str
    paths: np.ndarray
    groups: np.ndarray
    is_test: np.ndarray
    hard: str

    @property
    def labels(self) -> np.ndarray:
        return np.array([path.parent.name for path in self.paths])

    def part(self, is_test: bool, labelled: int | None = None) -> nh.Dataset:
        rows = np.flatnonzero(self.is_test == is_test)
        labels = [*self.labels[rows[:labelled]]]
        labels += [None] * (len(rows) - len(labels))
        return nh.Dataset([*self.paths[rows]], labels, groups=self.groups[rows])

    def fitted(self, work: Path) -> Path:
        """The default classifier, from random labels."""
        if not (run := work / self.name).exists():
            nh.fit(self.part(False, LABELS), run, test=self.part(True))
        return run


def eurosat(root: Path) -> Set:
    paths = np.random.default_rng(0).permutation(sorted(root.glob("*/*/*.jpg")))
    is_test = np.array([path.parents[1].name == "test" for path in paths])
    return Set("EuroSAT", paths, np.arange(len(paths)), is_test, "Highway")


def coffee(root: Path) -> Set:
    parts, rng = [*leaves(root)], np.random.default_rng(0)
    paths, groups = np.array([[each.path, each.group] for each in parts])[
        rng.permutation(len(parts))
    ].T
    names = np.unique(groups)
    is_test = np.isin(groups, rng.permutation(names)[: len(names) // 4])
    hard = next(path.parent.name for path in paths if "cercospora" in path.parent.name.lower())
    return Set("Coffee", paths, groups, is_test, hard)


def recall(data: Set, work: Path) -> Iterator[list[object]]:
    """The labels are whole random groups, and the new images are of groups that the fit lacks."""
    features = nh.load(data.fitted(work)).features([*data.paths]).plain  # No label swayed those.
    labels, groups = data.labels, np.unique(data.groups, return_inverse=True)[1]
    for count in (500, 100):
        found = []
        for seed in range(DRAWS):
            order = np.argsort(
                np.random.default_rng([seed, 1]).permutation(groups.max() + 1)[groups]
            )
            own, seen = order[:count], order[: count + UNLABELLED]
            new = np.flatnonzero(~np.isin(groups, groups[seen]))
            task = make_task([Example(labels[i], group=str(groups[i])) for i in own], None, seed)
            rules = Rules(f"{data.hard}={RECALL}")
            fitted = Assessment.of(task, features[seen], None, seed)
            held, target = HeldOut(fitted.outputs, task.labels, task.groups), task.target
            head = Thresholds.of(target, rules, held).applied_to(fitted.head)
            called = np.equal(target.spell(head.outputs(features[new]).argmax(1)), data.hard)
            outputs, is_member = fitted.head.outputs(features[new]), labels[new] == data.hard
            kept = ~Thresholds.of(target, Rules(accuracy=ACCURACY), held).decide(outputs).to_review
            hits = np.equal(target.spell(outputs.argmax(1)), labels[new])
            rest = hits[kept].mean() if kept.any() else np.nan
            found.append(
                [called[is_member].mean(), 1 - called[~is_member].mean(), 1 - kept.mean(), rest]
            )
        means, error = 100 * np.nanmean(found, 0), 100 * np.std(found, 0)[0] / DRAWS**0.5
        yield [count, f"{means[0]:.1f} ± {error:.1f}", *means[1:].round(1)]


def drift(data: Set, work: Path) -> Iterator[list[object]]:
    """Each batch is a random part of the same test images, or for the unchanged ones of all."""
    run, rng = data.fitted(work), np.random.default_rng(0)
    references = len(nh.Classifier.load(run).head.novelty.scores)
    paths, labels = data.paths[data.is_test], data.labels[data.is_test]
    found = nh.predict(run, [*paths])
    before = np.equal(found["labels"], labels)[:CHANGED].mean()
    for name, change in {"unchanged": None, **CHANGES}.items():
        if change:
            found = nh.predict(run, [change(Image.open(path)) for path in paths[:CHANGED]])
        loss = before - np.equal(found["labels"][:CHANGED], labels[:CHANGED]).mean()
        batches = (rng.choice(found["novelty"], BATCH, replace=False) for _ in range(1000))
        fires = np.mean([has_drifted(batch, references) for batch in batches])
        yield [name, f"{100 * loss:.1f}", f"{found['novelty'].mean():.2f}", f"{100 * fires:.1f}"]


def as_input(path: Path) -> dict[str, np.ndarray]:
    pixels = np.asarray(Image.open(path).convert("RGB"), np.float32)
    return {"images": pixels.transpose(2, 0, 1)[None] / 255}


def exported(run: Path) -> Path:
    if not (file := run.with_suffix(".onnx")).exists():
        nh.export(run, file, format="onnx", classifier=True)
    return file


def export(data: Set, work: Path) -> Iterator[list[object]]:
    paths, runs = (
        data.paths[data.is_test][:EXPORTED],
        [data.fitted(work), work / f"{data.name}-small"],
    )
    for run in filter(Path.exists, runs):
        session, ours = onnxruntime.InferenceSession(exported(run)), nh.predict(run, [*paths])
        answers = [session.run(["probabilities", "novelty"], as_input(path)) for path in paths]
        chances, novelty = map(np.concatenate, zip(*answers, strict=True))
        agreement = np.mean(chances.argmax(1) == ours["probabilities"].argmax(1))
        sizes = len({Image.open(path).size for path in paths})
        correlation = spearmanr(novelty, ours["novelty"]).statistic
        yield [run.name, sizes, f"{100 * agreement:.1f}", f"{correlation:.4f}"]


def distil(data: Set, work: Path) -> Iterator[list[object]]:
    """The speeds are for one image at a time, as a camera gives them."""

    def speed(file: Path) -> float:
        session = onnxruntime.InferenceSession(file)
        inputs = [*map(as_input, data.paths[:50])]
        session.run(None, inputs[0])
        start = time.perf_counter()
        for each in inputs:
            session.run(None, each)
        return len(inputs) / (time.perf_counter() - start)

    run, small = data.fitted(work), work / f"{data.name}-small"
    start = time.perf_counter()
    score = nh.distil(run, data.part(False, 0), small, test=data.part(True)).evaluation_
    seconds, shares = time.perf_counter() - start, (score.accuracy, score.teacher.accuracy)
    speeds = [round(speed(exported(each))) for each in (small, run)]
    size = exported(small).stat().st_size / 1e6
    yield [round(seconds), *(f"{100 * each.value:.1f}" for each in shares), f"{size:.1f}", *speeds]


def update(data: Set, work: Path) -> Iterator[list[object]]:
    """The update is `suggest` for 30 images, and then `fit` with their labels too."""
    folder, run, labels = work / "months", work / "monthly", data.labels
    usual, strange = np.flatnonzero(labels != data.hard), np.flatnonzero(labels == data.hard)

    def add(month: str, rows: np.ndarray) -> dict[str, str]:
        folder.mkdir(exist_ok=True)
        for row in rows:
            shutil.copyfile(data.paths[row], folder / f"{month}-{row}.jpg")
        return {f"{month}-{row}.jpg": labels[row] for row in rows}

    known = dict([*add("may", usual[:OLD]).items()][:LABELS])
    start = time.perf_counter()
    nh.fit(folder, run, labels=known)
    first = time.perf_counter() - start
    truths = add("june", np.append(usual[OLD:][: NEW - OF_NEW_CLASS], strange[:OF_NEW_CLASS]))
    truths |= {f"may-{row}.jpg": labels[row] for row in usual[:OLD]}
    shutil.copytree(run, work / "may")
    start = time.perf_counter()
    offered = nh.suggest(run, folder, count=30, labels=known)
    nh.fit(folder, run, labels=known | {name: truths[name] for name in offered}, encoder=run)
    places = [place for place, name in enumerate(offered, 1) if truths[name] == data.hard]
    yield [round(first), round(time.perf_counter() - start), places]


MODES = {
    "recall": (recall, "Labels | Recall | Specificity | Left to a person | Accuracy on the rest"),
    "drift": (drift, "Images | Points lost | Mean novelty | The notice fires"),
    "export": (export, "Run | Different sizes | Same class | Novelty's rank correlation"),
    "distil": (distil, "Seconds | Accuracy | Teacher's | MB | Images a second | Teacher's"),
    "update": (update, "First fit (s) | Update (s) | The new class's places among the offers"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("eurosat", type=Path)
    parser.add_argument("coffee", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="for the runs and the cache")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    os.environ["HARMONICS_CACHE"] = str(given.out.resolve() / "cache")
    measure, columns = MODES[given.mode]
    sets = [eurosat(given.eurosat.resolve()), coffee(given.coffee.resolve())]
    print(f"| Data | {columns} |")
    for data in sets[: 1 if given.mode == "update" else None]:
        with silenced():
            for cells in measure(data, given.out):
                print(f"| {data.name} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
