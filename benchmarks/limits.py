"""How quickly and cheaply each stated limit is refused, and what a large legal table costs.

    python benchmarks/limits.py

Each command runs in a process that has already imported it, so the figures are above idle.
"""

import os
import tarfile
import tempfile
import zipfile
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tifffile

import neural_harmonics
from neural_harmonics.cli import main

COMMANDS = {
    "Pixels in an image": "train pixels.tif --out run",
    "Pixels in a file": "train pages.tif --out run --stack images",
    "Bands": "train bands.npy --out run",
    "Tiles": "train pixels.tif --out run --tile 8",
    "A member of an archive": "train member.tar --out run",
    "Bytes of a table": "diagnose bytes.csv",
    "Cells of a CSV file": "diagnose cells.csv",
    "Cells of a Parquet file": "diagnose cells.parquet",
    "Unpacked bytes of a workbook": "diagnose bomb.xlsx",
    "Edges of a graph": "eigenmap rows.npy --out map.csv --neighbours 100000",
    "Width of a projector": "train tiny.npy --out run --projector [100000]",
    "Enlarging": "train tiny.npy --out run --image-size 1024",
    "Depth of YAML": "train tiny.npy --out run --config deep.yaml",
    "Aliases in YAML": "train tiny.npy --out run --config aliases.yaml",
    "Bytes of YAML": "train tiny.npy --out run --config bytes.csv",
    "(A legal CSV file of 20 million cells)": "diagnose legal.csv",
}


def write_inputs() -> None:
    rng = np.random.default_rng(0)
    tifffile.imwrite("pixels.tif", shape=(40_000, 40_000), dtype="u1")
    tifffile.imwrite("pages.tif", shape=(30, 10_000, 10_000), dtype="u1", bigtiff=True)
    np.save("bands.npy", np.zeros((2, 8, 8, 513), "u1"))
    np.save("tiny.npy", rng.integers(0, 256, (64, 16, 16, 3), dtype="u1"))
    np.save("rows.npy", rng.normal(size=(100_000, 4)))
    (member := tarfile.TarInfo("a.png")).size = 2**30
    Path("member.tar").write_bytes(member.tobuf())
    os.truncate("member.tar", 2**30 + 2048)
    Path("bytes.csv").touch()
    os.truncate("bytes.csv", 600_000_000)
    Path("cells.csv").write_text(("1.234567," * 99 + "1\n") * 510_000)
    pq.write_table(pa.table({"a": np.zeros(51_000_000, "u1")}), "cells.parquet")
    with zipfile.ZipFile("bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.write("bytes.csv")
    Path("deep.yaml").write_text("loss: " + "[" * 5000 + "]" * 5000)
    levels = (f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    Path("aliases.yaml").write_text("a0: &a0 [x]\n" + "".join(levels))
    np.savetxt("legal.csv", rng.normal(size=(100_000, 200)), "%.7g", ",")


def peak_megabytes() -> float:
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6


def measure(title: str, command: str) -> None:
    getattr(neural_harmonics, command.split()[0])
    idle, start = peak_megabytes(), perf_counter()
    with redirect_stdout(StringIO()), redirect_stderr(said := StringIO()):
        status = main(command.split())
    is_named = status == 2 and ("limit" in said.getvalue() or "at most" in said.getvalue())
    outcome = "refused" if is_named else f"exit status {status}"
    print(f"| {title} | {outcome} | {perf_counter() - start:.2f} | {peak_megabytes() - idle:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["HARMONICS_CACHE"] = "cache"
        write_inputs()
        for case in COMMANDS.items():
            (process := get_context("spawn").Process(target=measure, args=case)).start()
            process.join()
