"""Time and memory to index and cache a folder of small files, and to open it again.

    python benchmarks/indexing.py SCRATCH_FOLDER

It writes 32 px PNGs, a thousand to a folder, and removes them afterwards. Linux only.
"""

import argparse
import os
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from measuring import measured_alone
from PIL import Image

from neural_harmonics.data import passes
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import open_dataset
from neural_harmonics.data.decoding import Layout
from neural_harmonics.data.formats.common import Reading
from neural_harmonics.training.images import prepared, surveyed

SIZE = 32


def write_files(root: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for index in range(count):
        path = root / f"{index // 1000}" / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (SIZE, SIZE, 3), np.uint8)).save(
            path, compress_level=0
        )


def prepare(root: Path) -> int:
    """Do what `train` does before its first step, and return how many files were decoded."""
    decoded, decode = [], passes.decode

    def counted(stored, layout):
        decoded.append(None)
        return decode(stored, layout)

    with mock.patch.object(passes, "decode", counted):
        cache = ImageCache(open_dataset(root).for_training())
        prepared(cache, Layout(SIZE, surveyed(cache, Reading()).channels))
    return len(decoded)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path, help="a folder with 2 GB free")
    parser.add_argument("--files", type=int, nargs="+", default=[20_000, 200_000])
    given = parser.parse_args()
    print("| Files | Run | Seconds | Files decoded | Peak MB outside the mapped cache |")
    print("|---|---|---|---|---|")
    for count in given.files:
        with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
            os.environ["HARMONICS_CACHE"] = f"{folder}/cache"
            write_files(root := Path(folder) / "images", count)
            for run in ("first", "second"):
                decoded, seconds, megabytes = measured_alone(prepare, root)
                print(f"| {count:,} | {run} | {seconds:.1f} | {decoded:,} | {megabytes:,.0f} |")


if __name__ == "__main__":
    main()
