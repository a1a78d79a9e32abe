"""`fit --normal` beside anomalib, and its false alarms beside the rate that was asked for.

    python benchmarks/detecting.py peers TILES COFFEE
    python benchmarks/detecting.py alarms TILES COFFEE

TILES holds the magnetic tiles' MT_* folders. Every other tile is used, since the rest served for
tuning. COFFEE is the folder of leaf symptoms. A tile's exposures stay on one side, and so do the
crops of a leaf. anomalib needs an older jsonargparse, so give it an environment of its own.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from networks import autocast
from PIL import Image
from sklearn.metrics import precision_recall_curve, roc_auc_score

import neural_harmonics as nh
from neural_harmonics.array_types import slices
from neural_harmonics.classify.bank import directions, scores_of
from neural_harmonics.classify.false_alarms import Calibrated, suspects_among, threshold_for
from neural_harmonics.logs import silenced
from neural_harmonics.pipeline.flagging import measure
from neural_harmonics.threads import in_threads

COUNTS, TESTED, MASK_SIDE, BATCH = (10, 50, 200), 120, 128, 8
CPU = torch.device("cpu")
DRAWS, RATES, NEW_IMAGES = 100, (0.05, 0.1), 40
# PatchCore keeps a tenth of its patches, which for 200 images would take a quarter of an hour.
MOST_IN_CORESET = 5120


class Part(NamedTuple):
    path: Path
    group: str
    is_bad: bool


class Found(NamedTuple):
    scores: np.ndarray
    maps: list[np.ndarray]
    seconds_to_fit: float
    seconds_to_predict: float


def tiles(root: Path, every: bool = False) -> Iterator[Part]:
    """In the order of their numbers, a tile's exposures count up."""
    group = -1
    for folder in sorted(root.glob("MT_*")):
        before = 99
        for path in sorted(folder.glob("Imgs/*.jpg"), key=lambda p: int(p.stem.split("_")[2])):
            group, before = group + (int(path.stem[3]) <= before), int(path.stem[3])
            if every or group % 2:
                yield Part(path, str(group), folder.name != "MT_Free")


def leaves(root: Path) -> Iterator[Part]:
    for path in sorted(root.glob("*/*/*.jpg")):
        yield Part(path, path.stem.split("_")[0], "health" not in path.parent.name)


def divided(parts: list[Part], count: int, rng: np.random.Generator) -> tuple[list, list]:
    """Whole groups with at least `count` good images in all, and the images of the other groups."""
    good, chosen = [each for each in parts if not each.is_bad], set()
    for group in rng.permutation(sorted({each.group for each in good})):
        if sum(each.group in chosen for each in good) < count:
            chosen.add(group)
    shuffled = [parts[row] for row in rng.permutation(len(parts))]
    pool = [each for each in shuffled if each.group in chosen and not each.is_bad]
    return pool, [each for each in shuffled if each.group not in chosen]


def masks_of(images: list[Path]) -> list[Path]:
    return [mask for path in images if (mask := path.with_suffix(".png")).exists()]


def ours(good: list[Part], test: list[Path]) -> Found:
    with tempfile.TemporaryDirectory() as scratch, silenced():
        os.environ["HARMONICS_CACHE"] = scratch
        run, start = Path(scratch, "run"), time.perf_counter()
        data = nh.Dataset([each.path for each in good], groups=[each.group for each in good])
        nh.fit(data, run, normal=True)
        fitted = time.perf_counter()
        scores = nh.predict(run, test)["scores"]
        plain = time.perf_counter()
        maps = []
        if masks_of(test):
            nh.predict(run, test, heatmaps=scratch)
            print(f"Heat maps add {(time.perf_counter() - plain) / (plain - fitted) - 1:.0%}.")
            maps = [np.load(f"{scratch}{path}.npy") for path in test]
    return Found(scores, maps, fitted - start, plain - fitted)


@torch.no_grad()
def theirs(name: str, good: list[Part], test: list[Path]) -> Found:
    """In bfloat16 where that is native, with threaded decoding, and without Lightning's loop."""
    from anomalib import models
    from torchvision.transforms.v2.functional import to_image

    def batches(paths: list[Path]) -> Iterator[torch.Tensor]:
        def read(path: Path) -> torch.Tensor:
            return wrapper.pre_processor.transform(to_image(Image.open(path).convert("RGB")) / 255)

        with ThreadPoolExecutor(2) as pool:
            images = [*pool.map(read, paths)]
        for part in slices(len(images), BATCH):
            yield torch.stack(images[part]).contiguous(memory_format=torch.channels_last)

    torch.manual_seed(0)
    start = time.perf_counter()
    model = (wrapper := getattr(models, name)()).model.train()
    with autocast(CPU):
        for batch in batches([each.path for each in good]):
            model(batch)
    model.embedding_store[:] = [each.float() for each in model.embedding_store]
    if name == "Patchcore":
        model.subsample_embedding(min(0.1, MOST_IN_CORESET / sum(map(len, model.embedding_store))))
    else:
        model.fit()
    fitted = time.perf_counter()
    with autocast(CPU):
        results = [*map(model.eval(), batches(test))]
    seconds = time.perf_counter() - fitted
    scores = torch.cat([each.pred_score.flatten() for each in results]).float().numpy()
    maps = torch.cat([each.anomaly_map[:, 0] for each in results]).float().numpy()
    return Found(scores, [*maps], fitted - start, seconds)


def pixel_f1(maps: list[np.ndarray], test: list[Path]) -> str:
    """At the best threshold, as anomalib reports it."""
    if not (masks := masks_of(test)):
        return ""

    def small(image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((MASK_SIDE,) * 2, Image.Resampling.BILINEAR)).ravel()

    truth = np.concatenate([small(Image.open(mask).convert("L")) >= 128 for mask in masks])
    heat = np.concatenate([small(Image.fromarray(each)) for each in maps])
    precision, recall, _ = precision_recall_curve(truth, heat)
    return f"{100 * (2 * precision * recall / (precision + recall + 1e-12)).max():.1f}"


def peers(name: str, parts: list[Part], only: list[str]) -> None:
    pool, rest = divided(parts, max(COUNTS), np.random.default_rng(0))
    test = [each for bad in (0, 1) for each in [x for x in rest if x.is_bad == bad][:TESTED]]
    paths, is_bad = [each.path for each in test], [each.is_bad for each in test]
    contenders: dict[str, Callable[[list[Part], list[Path]], Found]] = {
        "ours": ours,
        **{peer: partial(theirs, peer) for peer in ("AnomalyDINO", "Patchcore")},
    }
    print(f"{name}: {len(test)} test images, of which {sum(is_bad)} are bad.")
    print("| Good images | Contender | AUC | Pixel F1 | Seconds to fit | Images a second |")
    for count in COUNTS:
        for contender, run in contenders.items():
            if not {name, str(count), contender} >= {*only}:
                continue
            found = run(pool[:count], paths)
            quality = (
                f"{100 * roc_auc_score(is_bad, found.scores):.1f} | {pixel_f1(found.maps, paths)}"
            )
            speed = f"{found.seconds_to_fit:.1f} | {len(test) / found.seconds_to_predict:.0f}"
            print(f"| {count} | {contender} | {quality} | {speed} |", flush=True)


def alarms(name: str, parts: list[Part]) -> None:
    rng = np.random.default_rng(0)
    bad = rng.permutation([row for row, each in enumerate(parts) if each.is_bad])[:DRAWS]
    parts = [each for each in parts if not each.is_bad] + [parts[row] for row in bad]
    with silenced():
        data = nh.Dataset([each.path for each in parts])
        encoder = nh.Detector(max_images=50).fit(data).predictor().encoder_for_use()
        grids = measure(encoder.extractor(), data.open().contents.whole(), directions).values
    groups = np.unique([each.group for each in parts[:-DRAWS]], return_inverse=True)[1]
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]

    def drawn(count: int, is_whole: bool, seed: int) -> list[float]:
        rng = np.random.default_rng(seed)
        order = [rng.permutation(members[group]) for group in rng.permutation(len(members))]
        rows = np.concatenate([each[: None if is_whole else 1] for each in order[:count]])
        new = [*(each[0] for each in order[count:][:NEW_IMAGES]), len(groups) + seed]
        fitted = Calibrated.of(grids[rows].astype(np.float16), groups[rows], RATES[0], seed)
        own = scores_of(fitted.distances)
        scores = scores_of(np.stack([fitted.bank.distances(grids[row]) for row in new]))
        flagged = [np.mean(scores[:-1] > threshold_for(own, groups[rows], x)[0]) for x in RATES]
        is_named = len(own) in suspects_among(np.append(own, scores[-1]))
        return [*flagged, len(suspects_among(own)) > 0, is_named]

    print(f"| {name} | At 5% | At 10% | A good image is suspected | A bad one is named |")
    for count, is_whole in [(50, False), (25, True)]:
        found = 100 * np.array(in_threads(partial(drawn, count, is_whole), range(DRAWS)))
        cells = [f"{x.mean():.1f} ± {x.std() / DRAWS**0.5:.1f}" for x in found.T]
        title = f"{count} whole groups" if is_whole else f"One image each of {count} groups"
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=["peers", "alarms"])
    parser.add_argument("tiles", type=Path)
    parser.add_argument("coffee", type=Path)
    parser.add_argument("--only", nargs="+", default=[], help="a set, a count or a contender")
    given = parser.parse_args()
    run = partial(peers, only=given.only) if given.mode == "peers" else alarms
    run("Magnetic tiles", [*tiles(given.tiles.resolve())])
    run("Coffee", [*leaves(given.coffee.resolve())])


if __name__ == "__main__":
    main()
