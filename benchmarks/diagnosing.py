"""Time and memory to diagnose a file of embeddings, and one ten times as long.

    python benchmarks/diagnosing.py SCRATCH_FOLDER

It writes random float32 rows, and removes them afterwards. Linux only.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import measured_alone

from neural_harmonics import diagnose

WIDTH = 512


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scratch", type=Path, help="a folder with 3 GB free")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    given, rng = parser.parse_args(), np.random.default_rng(0)
    print("| Rows | Seconds | Peak MB outside the mapped file |\n|---|---|---|")
    for rows in given.rows:
        with tempfile.TemporaryDirectory(dir=given.scratch) as folder:
            values = rng.standard_normal((rows, WIDTH), np.float32)
            values /= np.sqrt(np.arange(1, WIDTH + 1))
            np.save(file := Path(folder) / "embeddings.npy", values)
            _, seconds, megabytes = measured_alone(diagnose, file)
            print(f"| {rows:,} | {seconds:.1f} | {megabytes:,.0f} |")


if __name__ == "__main__":
    main()
