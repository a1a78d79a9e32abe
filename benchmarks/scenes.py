"""Large scenes: a land-cover map from 100 labelled tiles, and the cost of a very large TIFF.

    python benchmarks/scenes.py map EUROSAT FOLDER
    python benchmarks/scenes.py large RUN FOLDER

`map` lays 2,500 of EuroSAT's training images into a GeoTIFF of 3,200 px, with each class in
patches. Only the commands then see it, and the true classes stand in for a person who labels.
"""

import argparse
import csv
import os
import subprocess
import sys
import time
from pathlib import Path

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


def harmonics(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes."""
    command, start = [sys.executable, "-m", "neural_harmonics", *map(str, arguments)], time.time()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments[0]} failed")
    return time.time() - start, usage.ru_maxrss * 1024 / 1e9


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
    outputs = "--out", folder / "tiles.csv", "--map", folder / "map.tif", "--overwrite"
    seconds += harmonics("predict", run, scene, *outputs)[0]
    is_right = tifffile.imread(folder / "map.tif")[::TILE, ::TILE] == truth + 1
    print(
        f"{is_right[~is_labelled].mean():.1%} of the other tiles are right, after {seconds:.0f} s."
    )


def large(run: Path, folder: Path) -> None:
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 256, (512, 512, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)
    for side in (10_000, 20_000, 40_000):
        corners = rng.integers(0, len(coarse) - 512, (len(range(0, side, 512)) ** 2, 2))
        blocks = (coarse[top : top + 512, left : left + 512] for top, left in corners)
        layout = {"shape": (side, side, 3), "dtype": "u1", "tile": (512, 512), "bigtiff": True}
        tifffile.imwrite(scene := folder / "large.tif", blocks, compression="zlib", **layout)
        os.environ["HARMONICS_CACHE"] = str(folder / f"cache-{side}")
        out = "--out", folder / "large.npz", "--overwrite", "--quiet"
        seconds, peak = harmonics("embed", run, scene, "--tile", 128, *out)
        print(f"| {side:,} | {(-(-side // 128)) ** 2:,} | {seconds:.0f} | {peak:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job", choices=["map", "large"])
    parser.add_argument("source", type=Path, help="EuroSAT's folder, or a run")
    parser.add_argument("folder", type=Path, help="for the scenes and the results")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    (land_cover if given.job == "map" else large)(given.source, given.folder)
