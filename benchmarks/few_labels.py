"""From a few labels to a classifier, beside frozen DINOv2 and logistic regression.

    python benchmarks/few_labels.py path DATA... --out FOLDER [--uneven] [--run RUN]
    python benchmarks/few_labels.py plot --out FOLDER
    python benchmarks/few_labels.py novelty DATA --out FOLDER --strangers PHOTOS [--run RUN]

`pools.py` says what DATA may be. The later measures use what `path` leaves in FOLDER.
"""

import argparse
import json
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np
from pools import Part, lay_out, tuned_regression
from sklearn.metrics import roc_auc_score

import neural_harmonics as nh
from neural_harmonics.display.charts import figure
from neural_harmonics.logs import logger

MODEL = "facebook/dinov2-small"
RIVAL_DRAWS, OUR_DRAWS = 10, 3
# `suggest` is deterministic, so each of our draws shows it another sample of the pool.
SHARE_SEEN = 0.9


def encoder_for(pool: Part, out: Path, run: Path | None) -> Path:
    if not run and not (out / "adapted").exists():
        nh.adapt(MODEL, pool.folder, out / "adapted")
    return run or out / "adapted"


def path(parts: tuple[Part, Part], out: Path, given: argparse.Namespace) -> None:
    pool, tests = parts
    encoder, ours, theirs = encoder_for(pool, out, given.run), defaultdict(list), defaultdict(list)
    for seed in range(OUR_DRAWS):
        sample = {"seed": seed, "max_images": round(SHARE_SEEN * len(pool.labels))}
        # The choice is greedy, so the start of a long list is the short list.
        ids = nh.suggest(encoder, pool.folder, count=max(given.counts), **sample)
        for count in given.counts:
            labels = {name: pool.labels[int(Path(name).stem)] for name in ids[:count]}
            classifier = nh.Classifier(encoder, **sample).fit(pool.folder, labels)
            ours[count].append(classifier.score(tests.folder, tests.labels))
    classifier.save(encoder)
    frozen, unseen = (nh.embed(MODEL, part.folder) for part in parts)
    for count in given.counts:
        for seed in range(RIVAL_DRAWS):
            rows = np.random.default_rng(seed).permutation(len(frozen))[:count]
            model = tuned_regression(frozen, rows, pool.labels)
            theirs[count].append(model.score(unseen, tests.labels))
        cells = [
            f"{100 * np.mean(x[count]):.1f} ± {100 * np.std(x[count], ddof=1):.1f}"
            for x in (theirs, ours)
        ]
        cut = 1 - (1 - np.mean(ours[count])) / (1 - np.mean(theirs[count]))
        print(f"| {out.name} | {count:,} | {' | '.join(cells)} | {cut:.0%} |", flush=True)
    result = out / ("own.json" if given.run else "path.json")
    result.write_text(json.dumps({"ours": ours, "theirs": theirs}))


def plot(folder: Path) -> None:
    results = [file for file in sorted(folder.glob("*/path.json")) if "uneven" not in str(file)]
    with figure(3.2 * len(results), 3.4) as drawn:
        (panels,) = drawn.subplots(1, len(results), sharey=True, squeeze=False)
        for axes, file in zip(panels, results, strict=True):
            found = json.loads(file.read_text())
            curves = {
                "adapt, suggest and fit": found["ours"],
                "Frozen DINOv2, random labels, logistic regression": found["theirs"],
            }
            if (own := file.with_name("own.json")).exists():
                curves["train, suggest and fit"] = json.loads(own.read_text())["ours"]
            for name, curve in curves.items():
                counts, values = [*map(int, curve)], 100 * np.array([*curve.values()])
                means, spreads = values.mean(1), values.std(1, ddof=1)
                axes.plot(counts, means, "o-", markersize=4, label=name)
                axes.fill_between(counts, means - spreads, means + spreads, alpha=0.15, linewidth=0)
            axes.set(title=file.parent.name, xscale="log", xlabel="labels in all")
            axes.set_xticks(counts, [f"{count:,}" for count in counts])
            axes.minorticks_off()
        drawn.axes[0].set_ylabel("test accuracy (%)")
        legends = (axes.get_legend_handles_labels() for axes in drawn.axes)
        drawn.legend(*max(legends, key=lambda x: len(x[0])), loc="outside lower center", ncols=3)
        drawn.savefig(folder / "labels.png", dpi=130)


def novelty(parts: tuple[Part, Part], out: Path, given: argparse.Namespace) -> None:
    """With the classifier that `path` left."""
    run, rng = encoder_for(parts[0], out, given.run), np.random.default_rng(1)
    colours = np.vstack([np.linspace([0] * 3, [255] * 3, 25), rng.integers(0, 256, (25, 3))])
    blanks = np.tile(colours.astype(np.uint8)[:, None, None], (1, 64, 64, 1))
    own, *others = (
        nh.predict(run, x)["novelty"] for x in (parts[1].folder, given.strangers, blanks)
    )
    areas = [roc_auc_score(np.arange(len(own) + len(x)) >= len(own), [*own, *x]) for x in others]
    print(f"| {run.name} | {areas[0]:.3f} | {areas[1]:.3f} | {np.mean(own > 0.95):.1%} |")


if __name__ == "__main__":
    measures = {function.__name__: function for function in (path, novelty)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=[*measures, "plot"])
    parser.add_argument("data", nargs="*")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--run", type=Path, help="a trained run, in place of the adapted model")
    parser.add_argument("--counts", type=int, nargs="+", default=[10, 30, 100, 1000])
    parser.add_argument("--uneven", action="store_true", help="classes from 20 to 1 in size")
    parser.add_argument("--strangers", type=Path)
    given = parser.parse_args()
    logger.setLevel(logging.ERROR)
    for each in given.data:
        folder = given.out / (Path(each).name + "-uneven" * given.uneven)
        measures[given.measure](lay_out(each, folder, given.uneven), folder, given)
    if given.measure == "plot":
        plot(given.out)
