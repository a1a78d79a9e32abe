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

from neural_harmonics.data import scan
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.opening import open_contents
from neural_harmonics.training.loader import decode_for_training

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
    decoded, decode = [], scan.decode

    def counted(stored, spec):
        decoded.append(None)
        return decode(stored, spec)

    with mock.patch.object(scan, "decode", counted):
        cache = ImageCache(open_contents(root).for_training())
        decode_for_training(cache, DecodeSpec(SIZE, cache.scan_headers(ReadOptions()).channels))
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
