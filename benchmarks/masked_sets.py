"""Images with a class for each pixel, divided into those for fitting, for tuning and for scoring.

SETS is a folder that holds `dubai`, `camvid`, `coffee` and `tiles`, as their authors lay them out.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from detecting import tiles
from PIL import Image

VOID = -1
DUBAI = [(60, 16, 152), (132, 41, 246), (110, 193, 228), (254, 221, 58), (226, 169, 41)]
COFFEE = "coffee/segmentation/dataset"


class MaskedSet(NamedTuple):
    fitting: list[Path]
    tuning: list[Path]
    scoring: list[Path]
    mask: Callable[[Path], np.ndarray]
    tile: int = 0
    labels: dict[Path, str] | None = None


def colours_of(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB"))


def dubai(sets: Path) -> MaskedSet:
    def mask(image: Path) -> np.ndarray:
        colours = colours_of(image.parents[1] / "masks" / f"{image.stem}.png")
        return np.select([(colours == each).all(2) for each in DUBAI], range(len(DUBAI)), VOID)

    def scenes(parts: str) -> list[Path]:
        return sorted(sets.glob(f"dubai/*/images/*00[{parts}].jpg"))

    return MaskedSet(scenes("15"), scenes("3"), scenes("7"), mask, 128)


def camvid(sets: Path) -> MaskedSet:
    def mask(image: Path) -> np.ndarray:
        classes = np.asarray(Image.open(f"{image.parent}annot/{image.name}")).astype(int)
        return np.where(classes == 11, VOID, classes)

    train, val, test = (sorted(sets.glob(f"camvid/{x}/*.png")) for x in ("train", "val", "test"))
    return MaskedSet(train[::6], val[::4], test[::4], mask, 120)


def coffee(sets: Path) -> MaskedSet:
    """The classes are the background, the leaf and a lesion."""

    def mask(image: Path) -> np.ndarray:
        path = sets / COFFEE / "annotations" / image.parent.name / f"{image.stem}_mask.png"
        red, green, _ = np.moveaxis(colours_of(path) > 127, 2, 0)
        return np.select([red, green], [2, 1])

    parts = (sorted(sets.glob(f"{COFFEE}/images/{x}/*.jpg")) for x in ("train", "val", "test"))
    train, val, test = parts
    return MaskedSet(train[::16], val[::4], test[::2], mask, 256)


def diseased_leaves(sets: Path) -> MaskedSet:
    """A leaf's label is its main disease, and its mask marks every lesion."""
    with (sets / COFFEE / "dataset.csv").open() as file:
        stresses = {row["id"]: row["predominant_stress"] for row in csv.DictReader(file)}
    paths = sorted(sets.glob(f"{COFFEE}/images/*/*.jpg"))
    labels = {path: stresses[path.stem] for path in paths if stresses[path.stem] != "5"}
    order = [[*labels][row] for row in np.random.default_rng(0).permutation(len(labels))]
    classes = coffee(sets).mask
    parts = order[:250], order[250:330], order[330:]
    return MaskedSet(*parts, lambda image: classes(image) == 2, labels=labels)


def defective_tiles(sets: Path) -> MaskedSet:
    """A tile's label is its folder, and as many are good as bad. Its exposures stay together."""
    parts = [*tiles(sets / "tiles", every=True)]
    good = {each.path for each in parts if not each.is_bad}

    def share(*remainders: int) -> list[Path]:
        paths = [each.path for each in parts if int(each.group) % 5 in remainders]
        paths = [paths[row] for row in np.random.default_rng(0).permutation(len(paths))]
        bad = [path for path in paths if path not in good]
        return bad + [path for path in paths if path in good][: len(bad)]

    def mask(image: Path) -> np.ndarray:
        return colours_of(image.with_suffix(".png"))[..., 0] >= 128

    labels = {each.path: each.path.parents[1].name for each in parts}
    return MaskedSet(share(0, 3), share(2), share(1, 4), mask, labels=labels)
