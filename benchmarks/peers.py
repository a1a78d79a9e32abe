"""`embed`, `fit` and `predict`, beside transformers, OpenVINO and another checkout.

    git worktree add ../other COMMIT
    python benchmarks/peers.py PHOTOS --out FOLDER --other ../other [--many CIFAR10]
    python benchmarks/peers.py PHOTOS --out FOLDER --only embed --avx2 --sizes 200 1

PHOTOS has a folder for each class, and 6,000 images or more. Each contender is timed from the start
of a fresh process to its end, with empty caches and the weights already downloaded. `rivals.py` has
the other libraries' programs. Tuning, quantising and compiling those is not counted.

    embed    From 2,000 files to features, at 224 px.
    fit      A classifier from those files and 100 labels.
    predict  4,000 other files.
    one      A single file, with empty caches and with those that another file has left.
    many     The training split of --many, for its memory.

FOLDER keeps the classifiers, so that a part can be run alone. Only `fit` makes them afresh.

With --avx2, no library uses bfloat16. But OpenVINO's float32 matrix products ignore the limit, and
use AVX-512 where there is any, so a processor with only AVX2 would gain less from OpenVINO.
"""

import argparse
import json
import pickle
import shutil
import statistics
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import rivals
from measuring import (
    HARMONICS,
    THIS,
    Cost,
    describe_machine,
    environment,
    measure_program,
    print_header,
)
from pools import Part, lay_out, tuned_regression
from sklearn.metrics.pairwise import paired_cosine_distances

import neural_harmonics as nh

LABELS, ROUNDS = 100, 3
PARTS = ("embed", "fit", "predict", "one", "many")
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OV_CPU_MAX_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


@dataclass
class Contest:
    """`checkouts` has this one first, under the name "ours"."""

    pool: Part
    tests: Part
    out: Path
    scratch: Path
    checkouts: dict[str, Path]
    is_avx2: bool
    large_data: Path | None

    def embed(self) -> None:
        contenders = {"ours": ()}
        if self.is_avx2:
            # torch still reports bfloat16, so the precision of a processor without it is stated.
            exact = "--precision", "float32"
            contenders = {"ours": exact, "ours, with torch": (*exact, "--runtime", "torch")}
        results = {}
        for name, options in contenders.items():
            out = self.fresh() / "features.npz"
            cost = self.harmonics(
                "ours", "embed", rivals.MODEL, self.pool.folder, "--out", out, *options
            )
            results[name] = cost, np.load(out)["embeddings"]
        rival, cost, theirs = self.transformers
        results[rival] = cost, theirs
        rows = {
            name: (cost, f"{1 - paired_cosine_distances(features, theirs).max():.4f}")
            for name, (cost, features) in results.items()
        }
        report("embed", len(theirs), "Least cosine with transformers", rows)

    def fit(self) -> None:
        rows = {side: (self.make_classifier(side), "") for side in self.checkouts}
        rival, cost, _ = self.transformers
        report("fit", len(self.pool.labels), "", rows | {f"{rival}, only embedding": (cost, "")})

    def predict(self) -> None:
        tables = {name: self.fresh() / "classes.csv" for name in [*self.checkouts, "OpenVINO int8"]}
        costs = {
            side: self.harmonics(
                side, "predict", self.classifier(side), self.tests.folder, "--out", tables[side]
            )
            for side in self.checkouts
        }
        costs["OpenVINO int8"] = self.rival(
            "classify", self.tests.folder, tables["OpenVINO int8"], "--using", self.quantised()
        )
        hits, rows = {name: 100.0 * self.tests.hits(x) for name, x in tables.items()}, {}
        for name, cost in costs.items():
            leads, text = hits[name] - hits["ours"], f"{hits[name].mean():.2f}"
            if name != "ours":
                text += f" ({leads.mean():+.2f} ± {leads.std() / len(leads) ** 0.5:.2f})"
            rows[name] = cost, text
        report("predict", len(self.tests.labels), "Accuracy (%), and its lead over ours", rows)

    def one(self) -> None:
        files, found = iter(sorted(self.tests.folder.iterdir())), {}
        for _ in range(ROUNDS):
            for side in self.checkouts:
                cache = self.fresh()
                for state in ("cold", "warm"):
                    words = self.classifier(side), next(files), "--out", self.fresh() / "class.csv"
                    cost = self.harmonics(side, "predict", *words, cache=cache)
                    found.setdefault(f"{side}, {state}", []).append(cost)
        rows = {}
        for name, costs in found.items():
            seconds, sizes = zip(*costs, strict=True)
            spread = f"{min(seconds):.2f}–{max(seconds):.2f}"
            rows[name] = Cost(statistics.median(seconds), max(sizes)), spread
        report("predict", 1, "Range of seconds", rows)

    def many(self) -> None:
        """The classifier is fitted to the same kind of image, which may decide how it runs."""
        folder, data = self.fresh(), self.large_data / "train"
        pool, _ = lay_out(str(self.large_data), folder, sizes=(min(1000, len(self.pool.labels)), 1))
        labels = pool.draw_labels(LABELS, 0, folder / "labels.csv")
        self.harmonics("ours", "fit", pool.folder, "--labels", labels, "--out", folder / "run")
        cost = self.harmonics("ours", "predict", folder / "run", data, "--out", folder / "all.csv")
        report("predict", len(nh.Dataset(data).ids), "", {"ours": (cost, "")})

    @cached_property
    def transformers(self) -> tuple[str, Cost, np.ndarray]:
        settings, out = self.fresh() / "settings.json", self.fresh() / "features.npy"
        self.rival("tune", self.pool.folder, settings)
        cost = self.rival("transformers", self.pool.folder, out, "--using", settings)
        name = "transformers in {precision}, batch {batch}".format(
            **json.loads(settings.read_text())
        )
        return name, cost, np.load(out)

    @cached_property
    def labels(self) -> Path:
        return self.pool.draw_labels(LABELS, 0, self.out / "labels.csv")

    def make_classifier(self, side: str) -> Cost:
        """As the checkout's own manual says. Before there was `fit`, that took two commands."""
        run, data = self.fresh() / "run", (self.pool.folder, "--labels", self.labels)
        commands = [("adapt", rivals.MODEL, *data, "--out", run), ("probe", run, *data)]
        if (self.checkouts[side] / "src/neural_harmonics/commands/fit.py").exists():
            commands = [("fit", *data, "--out", run)]
        cache = self.fresh()
        costs = [self.harmonics(side, *words, cache=cache) for words in commands]
        shutil.rmtree(self.out / side, ignore_errors=True)
        shutil.move(run, self.out / side)
        return Cost(sum(x.seconds for x in costs), max(x.gigabytes for x in costs))

    def classifier(self, side: str) -> Path:
        if not (self.out / side).exists():
            self.make_classifier(side)
        return self.out / side

    def quantised(self) -> Path:
        """The penalty is tuned on the labels of the whole pool, which no user would have."""
        folder = self.out / "openvino"
        if not (file := folder / rivals.CLASSIFIER_FILE).exists():
            folder.mkdir(exist_ok=True)
            self.rival("quantise", self.pool.folder, folder)
            self.rival("openvino", self.pool.folder, folder / "pool.npy", "--using", folder)
            rows = self.pool.draw(LABELS, 0)
            model = tuned_regression(np.load(folder / "pool.npy"), rows, self.pool.labels)
            file.write_bytes(pickle.dumps(model))
        return folder

    def harmonics(self, side: str, *words: object, cache: Path | None = None) -> Cost:
        return self.run(
            [*HARMONICS, *words], environment(self.checkouts[side], cache or self.fresh())
        )

    def rival(self, *words: object) -> Cost:
        return self.run([rivals.__file__, *words], environment(THIS, self.fresh()))

    def run(self, words: list[object], variables: dict[str, str]) -> Cost:
        """Nobody waits for the hub, and every library may use every core."""
        variables = variables | {"HF_HUB_OFFLINE": "1"} | (AVX2 if self.is_avx2 else {})
        variables.pop("OMP_NUM_THREADS", None)
        return measure_program(words, variables)

    def fresh(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def report(task: str, images: int, remark: str, rows: dict[str, tuple[Cost, str]]) -> None:
    """Each time is also given as a multiple of the first."""
    columns = "Seconds", "Times ours", "Images a second", "Peak (GB)"
    print_header(f"{task}, {images:,} image{'s' * (images > 1)}", *columns, *filter(None, [remark]))
    ours = next(iter(rows.values()))[0].seconds
    for name, ((seconds, size), text) in rows.items():
        cells = f"{seconds:.2f} | {seconds / ours:.2f} | {images / seconds:.1f} | {size:.2f}"
        print(f"| {name} | {cells} |" + f" {text} |" * bool(remark), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--other", type=Path, help="the root of another checkout")
    parser.add_argument("--many", type=Path, help="a large set with a train and a test split")
    parser.add_argument("--only", nargs="+", choices=PARTS)
    parser.add_argument("--avx2", action="store_true", help="as on a processor without bfloat16")
    parser.add_argument(
        "--sizes", type=int, nargs=2, default=[2000, 4000], help="images to fit, and to predict"
    )
    given = parser.parse_args()
    parts = given.only or [part for part in PARTS if part != "many" or given.many]
    if "many" in parts and not given.many:
        parser.error("the part `many` needs --many")
    if given.avx2 and parts != ["embed"]:
        parser.error("--avx2 needs --only embed")
    out = given.out / "{}-{}-{}".format(Path(given.photos).name, *given.sizes)
    pool, tests = lay_out(given.photos, out, sizes=given.sizes, keeps_files=True)
    checkouts = {"ours": THIS} | ({"other": given.other} if given.other else {})
    print(describe_machine() + ", limited to AVX2" * given.avx2)
    with tempfile.TemporaryDirectory() as scratch:
        contest = Contest(pool, tests, out, Path(scratch), checkouts, given.avx2, given.many)
        for part in parts:
            getattr(contest, part)()


if __name__ == "__main__":
    main()
