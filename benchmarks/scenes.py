"""Large scenes: a land-cover map from 100 labelled tiles, and the cost of a very large TIFF.

    python benchmarks/scenes.py map EUROSAT FOLDER
    python benchmarks/scenes.py large RUN FOLDER
    python benchmarks/scenes.py layouts RUN FOLDER [--against CHECKOUT]

`map` lays 2,500 of EuroSAT's training images into a GeoTIFF of 3,200 px, with each class in
patches. Only the commands then see it, and the true classes stand in for a person who labels.
`layouts` maps a scene of 20,000 px in each of several layouts, with a RUN that has a classifier.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from itertools import product, repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment

TILE, ACROSS = 64, 50
UTM_33N = [
    (33550, "d", 3, (10.0, 10.0, 0.0)),
    (33922, "d", 6, (0, 0, 0, 4e5, 56e5, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32633)),
]


TILED = {"tile": (512, 512), "compression": "zlib"}
LAYOUTS = {
    "tiled": {**TILED, "extratags": UTM_33N},
    "striped": {"rowsperstrip": 1, "compression": "zlib", "extratags": UTM_33N},
    "with a value for no data": {**TILED, "extratags": [*UTM_33N, (42113, "s", 0, "0")]},
    "with a mask": {**TILED, "extratags": UTM_33N},
    "a slide": {"tile": (256, 256), "compression": "jpeg", "description": "Aperio Image Library"},
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gigabytes: float


def harmonics(*arguments: object, **variables: str) -> Cost:
    command, start = [sys.executable, "-m", "neural_harmonics", *map(str, arguments)], time.time()
    with subprocess.Popen(command, env=os.environ | variables) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return Cost(time.time() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)


def write_mosaic(eurosat: Path, path: Path) -> tuple[list[str], np.ndarray]:
    rng, folders = np.random.default_rng(0), sorted((eurosat / "train").iterdir())
    fields = gaussian_filter(rng.normal(size=(ACROSS, ACROSS, len(folders))), (4, 4, 0))
    files = [
        file for folder in folders for file in sorted(folder.iterdir())[: ACROSS**2 // len(folders)]
    ]
    classes = np.array([folders.index(file.parent) for file in files])
    placed = linear_sum_assignment(fields.reshape(ACROSS**2, -1)[:, classes], maximize=True)[1]
    tiles = np.array([np.asarray(Image.open(files[n])) for n in placed])
    scene = (
        tiles.reshape(ACROSS, ACROSS, TILE, TILE, 3).swapaxes(1, 2).reshape(ACROSS * TILE, -1, 3)
    )
    tifffile.imwrite(path, scene, tile=(256, 256), compression="zlib", extratags=UTM_33N)
    return [folder.name for folder in folders], classes[placed].reshape(ACROSS, ACROSS)


def land_cover(eurosat: Path, folder: Path) -> None:
    scene, run, sheet = folder / "scene.tif", folder / "run", folder / "labels.csv"
    names, truth = write_mosaic(eurosat, scene)
    model = "facebook/dinov2-small", "--image-size", 112
    seconds = harmonics("adapt", *model, scene, "--tile", TILE, "--out", run, "--overwrite")[0]
    sheet.unlink(missing_ok=True)
    seconds += harmonics("suggest", run, scene, "--count", 100, "--out", sheet)[0]
    with sheet.open(newline="") as file:
        header, *rows = csv.reader(file)
    is_labelled = np.zeros(truth.shape, bool)
    for row in rows:
        place = tuple(int(pixel) // TILE for pixel in row[0].partition("@")[2].split(","))
        row[1], is_labelled[place] = names[truth[place]], True
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    seconds += harmonics("probe", run, scene, "--labels", sheet)[0]
    outputs = (
        "--out",
        folder / "tiles.csv",
        "--map",
        folder / "map.tif",
        "--grain=tile",
        "--overwrite",
    )
    seconds += harmonics("predict", run, scene, *outputs)[0]
    is_right = tifffile.imread(folder / "map.tif")[::TILE, ::TILE] == truth + 1
    print(
        f"{is_right[~is_labelled].mean():.1%} of the other tiles are right, after {seconds:.0f} s."
    )


def write_large(path: Path, side: int, layout: str) -> None:
    """Write random patches of colour, a block at a time."""
    rng, settings = np.random.default_rng(0), LAYOUTS[layout]
    coarse = rng.integers(0, 256, (512, 512, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    rows, columns = settings.get("tile", (1, side))

    def bands() -> Iterator[np.ndarray]:
        for _ in range(0, side, 512):
            corners = rng.integers(0, len(coarse) - 512, (-(-side // 512), 2))
            yield np.hstack([coarse[top : top + 512, left : left + 512] for top, left in corners])

    def segments() -> Iterator[np.ndarray | bytes]:
        for start, band in zip(range(0, side, 512), bands(), strict=True):
            for top, left in product(
                range(0, min(512, side - start), rows), range(0, side, columns)
            ):
                part = band[top : top + rows, left : left + columns]
                yield part if "tile" in settings else zlib.compress(part.tobytes())

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        tiff.write(segments(), shape=(side, side, 3), dtype="u1", metadata=None, **settings)
        if layout == "with a mask":
            valid = repeat(np.ones((rows, columns), bool), (-(-side // rows)) ** 2)
            mask = {"photometric": "mask", "subfiletype": 4, "metadata": None}
            tiff.write(valid, shape=(side, side), dtype=bool, **mask, **TILED)


def large(run: Path, folder: Path) -> None:
    for side in (10_000, 20_000, 40_000):
        write_large(scene := folder / "large.tif", side, "tiled")
        os.environ["HARMONICS_CACHE"] = str(folder / f"cache-{side}")
        out = "--out", folder / "large.npz", "--overwrite", "--quiet"
        seconds, _, peak = harmonics("embed", run, scene, "--tile", 128, *out)
        print(f"| {side:,} | {(-(-side // 128)) ** 2:,} | {seconds:.0f} | {peak:.2f} |", flush=True)


def layouts(run: Path, folder: Path, against: Path | None) -> None:
    scene, cache = folder / "large.tif", folder / "cache"
    out = "--out", folder / "tiles.csv", "--map", folder / "map.tif", "--overwrite", "--quiet"
    checkouts = {"this checkout": {}}
    if against:
        checkouts[str(against)] = {"PYTHONPATH": str(against / "src")}
    print("| Scene | Code | CPU seconds | Peak GB |")
    for layout in LAYOUTS:
        write_large(scene, 20_000, layout)
        for name, variables in checkouts.items():
            shutil.rmtree(cache, ignore_errors=True)
            arguments = "predict", run, scene, "--tile", 128, *out
            _, seconds, peak = harmonics(*arguments, HARMONICS_CACHE=str(cache), **variables)
            print(f"| {layout} | {name} | {seconds:.1f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["map", "large", "layouts"])
    parser.add_argument("source", type=Path, help="EuroSAT's folder, or a run")
    parser.add_argument("folder", type=Path, help="for the scenes and the results")
    parser.add_argument("--against", type=Path, help="another checkout, for layouts")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    if given.job == "layouts":
        layouts(given.source, given.folder, given.against)
    else:
        (land_cover if given.job == "map" else large)(given.source, given.folder)
