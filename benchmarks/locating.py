"""Whether a classifier's heat maps lie on the defect, and how much finer its patches make a map.

    python benchmarks/locating.py heat SETS --out runs
    python benchmarks/locating.py maps|points|rare SETS --out runs

`masked_sets.py` describes SETS. Each classifier is `fit`'s default from 100 random labels among at
most 300 images or tiles. It is kept in --out, and used again if it is there.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import masked_sets
import numpy as np
import rasterio
import torch
from masked_sets import VOID, MaskedSet, colours_of
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.formats.gdal import without_coordinates_allowed
from neural_harmonics.data.index import ImageIndex
from neural_harmonics.data.placing import placed
from neural_harmonics.data.scan import scan_pixels
from neural_harmonics.data.sources.tiles import Grid
from neural_harmonics.logs import silenced
from neural_harmonics.pipeline.rare_pooling import _pooling_rare

LABELS, IMAGES, SCORED, POINTS = 100, 300, 120, 20
COVERED, GREY = 0.1, 128


def fitted(run: Path, images: list, labels: list[str]) -> Path:
    rows = np.random.default_rng(0).permutation(len(images))[:IMAGES]
    known = [labels[row] if place < LABELS else None for place, row in enumerate(rows)]
    if not (run / "probe.json").exists():
        nh.fit([images[row] for row in rows], run, labels=known)
    return run


def tile_classifier(data: MaskedSet, run: Path) -> Path:
    """A tile's label is its commonest class."""
    tiles, labels = [], []
    for path in data.fitting:
        image, mask = colours_of(path), data.mask(path)
        for top, left, *_ in map((grid := Grid(*mask.shape, data.tile)).window, range(grid.size)):
            window = slice(top, top + data.tile), slice(left, left + data.tile)
            if (known := mask[window][mask[window] != VOID]).size:
                tiles.append(image[window])
                labels.append(f"class {np.bincount(known).argmax()}")
    return fitted(run, tiles, labels)


def image_classifier(data: MaskedSet, run: Path) -> Path:
    return fitted(run, data.fitting, [data.labels[path] for path in data.fitting])


def pixel_error(data: MaskedSet, run: Path, folder: Path, grain: str) -> list[str]:
    """Also the seconds that the maps took."""
    folder.mkdir()
    start, wrong, known = time.perf_counter(), 0, 0
    found = [
        nh.predict(run, path, map=folder / f"{number}.tif", grain=grain, tile=data.tile)
        for number, path in enumerate(data.scoring)
    ]
    seconds = time.perf_counter() - start
    classes = np.array([VOID, *(int(name.split()[1]) for name in found[0]["classes"])])
    for number, mask in enumerate(map(data.mask, data.scoring)):
        with without_coordinates_allowed(), rasterio.open(folder / f"{number}.tif") as drawn:
            wrong += (classes[drawn.read(1)] != mask)[mask != VOID].sum()
        known += (mask != VOID).sum()
    return [f"{100 * wrong / known:.1f}", f"{seconds:.0f}"]


def maps(data: MaskedSet, run: Path, scratch: Path) -> list[str]:
    run = tile_classifier(data, run)
    return [
        x for grain in ("tile", "patch") for x in pixel_error(data, run, scratch / grain, grain)
    ]


def points(data: MaskedSet, _: Path, scratch: Path) -> list[str]:
    """Each class gets the same number of random points, from all of its pixels."""
    rng, masks, features = np.random.default_rng(0), [*map(data.mask, data.fitting)], []
    for number in range(max(mask.max() for mask in masks) + 1):
        areas = np.array([np.sum(mask == number) for mask in masks])
        for image in rng.choice(len(masks), POINTS, p=areas / areas.sum()):
            y, x = rng.choice(np.argwhere(masks[image] == number)) + 0.5
            about = {"class": f"class {number}", "path": str(data.fitting[image])[1:]}
            features.append(
                {"geometry": {"type": "Point", "coordinates": [x, y]}, "properties": about}
            )
    (labels := scratch / "points.geojson").write_text(json.dumps({"features": features}))
    score = nh.fit(data.fitting, scratch / "run", labels=labels, tile=data.tile).evaluation_
    return [
        f"{100 * score.accuracy.value:.0f}",
        *pixel_error(data, scratch / "run", scratch / "maps", "patch"),
    ]


def rare(data: MaskedSet, _: Path, __: Path) -> list[str]:
    """The mean over some draws of the labels. The model is not adapted, and no image lacks one."""
    encoder, found = nh.load("facebook/dinov2-small", fit="stretch"), []
    test = nh.Dataset(data.scoring[:IMAGES], [data.labels[x] for x in data.scoring[:IMAGES]])
    os.environ.pop("HARMONICS_FEATURES_GB")
    for seed in range(3):
        paths = [
            data.fitting[i] for i in np.random.default_rng(seed).permutation(len(data.fitting))
        ]
        given = nh.Dataset(paths[:LABELS], [data.labels[path] for path in paths[:LABELS]])
        usual = nh.Classifier(encoder).fit(given)
        other = _pooling_rare(usual.encoder_, usual.encoder_.features(given), seed)
        found.append([usual.score(test), nh.Classifier(other).fit(given).score(test)])
    return [f"{100 * share:.1f}" for share in np.mean(found, 0)]


def grad_cam(run: Path) -> Callable[[Path, int], np.ndarray]:
    """At the last block's first norm, as pytorch-grad-cam advises for a transformer."""
    predictor = nh.Classifier.load(run, device="cpu").predictor()
    encoder, seen = predictor.encoder.loaded().eval().requires_grad_(False), []
    slopes, spec = (
        torch.tensor(predictor.head.layer[:-1]).float(),
        encoder.preprocessing.decode_spec(),
    )
    norm = [module for name, module in encoder.named_modules() if name.endswith("norm1")][-1]
    norm.register_forward_hook(lambda _, __, tokens: seen.append(tokens.requires_grad_()))

    def heat(path: Path, predicted: int) -> np.ndarray:
        source = nh.Dataset([path]).open().contents.whole()
        pixels = torch.from_numpy(np.stack([*scan_pixels(source, spec, ImageIndex(), "")]))
        logit = encoder(encoder.resize(encoder.to_unit(pixels)))[0] @ slopes[:, predicted]
        (gradient,) = torch.autograd.grad(logit, tokens := seen.pop())
        grid = (tokens[0, 1:] @ gradient[0, 1:].mean(0)).detach().numpy()
        return placed(grid.reshape(16, 16), *Image.open(path).size[::-1], spec)

    return heat


def heat(data: MaskedSet, run: Path, scratch: Path) -> list[str]:
    run, rng = image_classifier(data, run), np.random.default_rng(0)
    paths = [path for path in data.scoring if data.mask(path).any()][:SCORED]
    start = time.perf_counter()
    found = nh.predict(run, paths)
    plain = time.perf_counter()
    nh.predict(run, paths, heatmaps=scratch)
    ratio = (time.perf_counter() - plain) / (plain - start)

    rival, hits, covered = grad_cam(run), [], {"hottest": [], "random": []}
    rows = [row for row, path in enumerate(paths) if found["labels"][row] == data.labels[path]]
    predicted = found["probabilities"][rows].argmax(1)
    for path, number in zip((paths[row] for row in rows), predicted, strict=True):
        mask, ours = data.mask(path).ravel(), np.load(f"{scratch}{path}.npy")
        hits.append([mask[ours.argmax()], mask[rival(path, number).argmax()], mask.mean()])
        # The random tenth is as smooth as a heat map.
        noise = Image.fromarray(rng.random((16, 16), np.float32)).resize(ours.shape[::-1])
        for name, values in {"hottest": ours, "random": np.asarray(noise)}.items():
            image = colours_of(path).copy()
            image[values >= np.quantile(values, 1 - COVERED)] = GREY
            covered[name].append(image)
    after = [nh.predict(run, images)["probabilities"] for images in covered.values()]
    chances = [
        each[range(len(rows)), predicted].mean() for each in (found["probabilities"][rows], *after)
    ]
    shares = [f"{100 * share:.0f}" for share in (*np.mean(hits, 0), *chances)]
    return [f"{len(rows)} of {len(paths)}", *shares, f"{ratio:.1f}"]


MODES = {
    "heat": (
        heat,
        [masked_sets.diseased_leaves, masked_sets.defective_tiles],
        "Right | Peak on it | Grad-CAM | Chance | Confidence | Hottest covered | Random | Time",
    ),
    "maps": (
        maps,
        [masked_sets.dubai, masked_sets.camvid, masked_sets.coffee],
        "Error by tile | Seconds | Error by patch | Seconds",
    ),
    "points": (points, [masked_sets.dubai, masked_sets.coffee], "Quoted | Error | Seconds"),
    "rare": (rare, [masked_sets.defective_tiles], "Usual | With rare patches"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="for the runs")
    given = parser.parse_args()
    os.environ["HARMONICS_FEATURES_GB"] = "0"  # Every contender pays for its features.
    measure, sets, columns = MODES[given.mode]
    print(f"| Data | {columns} |")
    for each in sets:
        with tempfile.TemporaryDirectory() as scratch, silenced():
            cells = measure(each(given.sets.resolve()), given.out / each.__name__, Path(scratch))
        print(f"| {each.__name__} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
