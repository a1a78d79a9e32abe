"""Peak memory of train and embed, outside mapped files, as the data grows tenfold.

    python benchmarks/memory.py [--images 10000] [--kinds npy folder parquet]

The images are noise of 24 px. Memory is Linux's RssAnon, read every 10 ms.
"""

import argparse
import io
import logging
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measuring import measured_alone
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.logs import logger

BLOCK, SHAPE = 1000, (24, 24, 3)
TRAIN = {"backbone": "compact", "steps": 20, "batch_size": 32, "image_size": 16}


def encoded(image: np.ndarray) -> bytes:
    Image.fromarray(image).save(file := io.BytesIO(), "BMP")
    return file.getvalue()


def write_data(kind: str, folder: Path, count: int) -> Path:
    rng = np.random.default_rng(0)
    blocks = (rng.integers(0, 256, (BLOCK, *SHAPE), np.uint8) for _ in range(count // BLOCK))
    path = folder / f"images.{kind}"
    if kind == "npy":
        np.save(path, np.concatenate(list(blocks)))
    elif kind == "parquet":
        with pq.ParquetWriter(path, pa.schema({"image": pa.binary()})) as writer:
            for block in blocks:
                writer.write(pa.table({"image": list(map(encoded, block))}))
    else:
        for number, block in enumerate(blocks):
            (part := path / f"{number:04}").mkdir(parents=True)
            for row, image in enumerate(block):
                (part / f"{row:04}.bmp").write_bytes(encoded(image))
    return path


def peak_megabytes(command: Callable[..., object], *arguments: object, **options: object) -> int:
    return round(measured_alone(partial(quietly, command, **options), *arguments)[2])


def quietly(command: Callable[..., object], *arguments: object, **options: object) -> None:
    logger.setLevel(logging.ERROR)
    command(*arguments, overwrite=True, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--kinds", nargs="+", default=["npy", "folder", "parquet"])
    given = parser.parse_args()
    print("| Data | Images | train | train --stream | embed |\n|---|---|---|---|---|")
    for kind in given.kinds:
        for count in (given.images, 10 * given.images):
            with tempfile.TemporaryDirectory() as name:
                data, run = write_data(kind, folder := Path(name), count), Path(name, "run")
                os.environ["HARMONICS_CACHE"] = str(folder / "cache")
                peaks = [
                    peak_megabytes(nh.train, data, run, **TRAIN),
                    peak_megabytes(nh.train, data, run, **TRAIN, stream=True),
                    peak_megabytes(nh.embed, run, data, folder / "features.npz"),
                ]
            print(f"| {kind} | {count:,} | {' | '.join(f'{mb} MB' for mb in peaks)} |", flush=True)


if __name__ == "__main__":
    main()
