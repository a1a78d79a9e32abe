"""Sets of images with planted copies and junk, for auditing.py."""

import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy.ndimage import gaussian_filter

KINDS = ("saved again", "resized", "cropped", "brightened", "mirrored")
SHARE_COPIED = 0.4


class Planted(NamedTuple):
    """One file. Those of one `subject` show the same thing, so they are never a false pair."""

    name: str
    subject: int
    original: str | None = None
    kind: str | None = None


def plant(source: str, count: int, into: Path, seed: int) -> list[Planted]:
    """Write `count` images of `source`, and a copy each of some of them."""
    rng, files = np.random.default_rng(seed), []
    for number, (image, subject) in enumerate(originals(source, count, rng)):
        image.save(into / (name := f"{number}.png"), compress_level=1)
        files.append(Planted(name, subject))
        if rng.random() < SHARE_COPIED:
            kind = KINDS[(len(files) - number) % len(KINDS)]
            (into / f"{number}-copy.jpg").write_bytes(copied(image, kind, rng))
            files.append(Planted(f"{number}-copy.jpg", subject, name, kind))
    return files


def copied(image: Image.Image, kind: str, rng: np.random.Generator) -> bytes:
    if kind == "resized":
        image = ImageOps.scale(image, rng.choice([0.5, 0.75, 1.5]))
    elif kind == "cropped":
        margins = rng.uniform(0, 0.08, 4) * (2 * image.size)
        image = ImageOps.crop(image, tuple(margins.round().astype(int).tolist()))
    elif kind == "brightened":
        image = ImageEnhance.Brightness(image).enhance(rng.uniform(1.1, 1.3))
    elif kind == "mirrored":
        image = ImageOps.mirror(image)
    image.save(file := io.BytesIO(), "JPEG", quality=75 if kind == "saved again" else 95)
    return file.getvalue()


def originals(
    source: str, count: int, rng: np.random.Generator
) -> Iterator[tuple[Image.Image, int]]:
    """`source` is "forms", "cells", a folder of JPEG files, or a file of Fashion-MNIST's images."""
    if draw := {"forms": form, "cells": cell}.get(source):
        yield from ((draw(rng), number) for number in range(count))
    elif Path(source).is_file():
        pixels = np.frombuffer(gzip.decompress(Path(source).read_bytes()), np.uint8, offset=16)
        images = pixels.reshape(-1, 28, 28)
        yield from ((Image.fromarray(images[n]), n) for n in rng.permutation(len(images))[:count])
    else:
        files = sorted(Path(source).glob("*/**/*.jpg"))
        subjects = subjects_of(files)
        for row in rng.permutation(len(files))[:count]:
            yield Image.open(files[row]), subjects[row]


def subjects_of(files: list[Path]) -> list[int]:
    """Magnetic tiles are named expE_num_N. As N rises, E goes from 1 to 6 for each tile."""
    found = [re.fullmatch(r"exp(\d)_num_(\d+)", file.stem) for file in files]
    if not all(found):
        return list(range(len(files)))
    exposures, numbers = np.array([match.groups() for match in found], int).T
    order = np.argsort(numbers)
    is_next = (np.diff(exposures[order]) < 0) | (np.diff(numbers[order]) > 1000)
    return np.append(0, is_next.cumsum())[np.argsort(order)].tolist()


def form(rng: np.random.Generator) -> Image.Image:
    """One of three ruled templates, filled in with random text."""
    page, kind = Image.new("L", (256, 256), 250), int(rng.integers(3))
    draw = ImageDraw.Draw(page)
    draw.rectangle((16 + 70 * kind, 10, 90 + 70 * kind, 36), fill=40)
    for top in range(50 + 6 * kind, 240, 22 + 8 * kind):
        draw.line((14, top, 242, top), fill=60, width=2)
        letters = rng.choice(list("abcdefghik mnoprstu 0123456789"), rng.integers(6, 36))
        draw.text((20, top + 4), "".join(letters), fill=20)
    return page


def cell(rng: np.random.Generator) -> Image.Image:
    """A stained, faintly mottled blob on black, as in a blood smear. Half have a dark spot."""
    y, x = np.mgrid[-1:1:96j, -1:1:96j]
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    waves = sum(rng.normal(0, 0.08 / k) * np.cos(k * angle + rng.uniform(0, 7)) for k in (2, 3, 4))
    shade = 1 + 0.3 * gaussian_filter(rng.normal(size=x.shape), 4)
    if rng.random() < 0.5:
        spot = np.hypot(x - rng.uniform(-0.5, 0.5), y - rng.uniform(-0.5, 0.5))
        shade -= 0.4 * np.exp(-((spot / 0.1) ** 2))
    colour = rng.normal([200, 150, 160], 8)
    pixels = (shade * (radius < 0.85 + waves))[..., None] * colour
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def notice(text: str) -> Image.Image:
    frame = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(frame).text((40, 90), text, fill="black", font_size=16)
    return frame


def plain(colour: str) -> Image.Image:
    return Image.new("RGB", (200, 200), colour)


def noise(rng: np.random.Generator, mean: float, deviation: float) -> Image.Image:
    return Image.fromarray(rng.normal(mean, deviation, (96, 96)).clip(0, 255).astype(np.uint8))


JUNK = {
    "black, NO SIGNAL and red": lambda rng: [plain("black"), notice("NO SIGNAL"), plain("red")],
    "grey": lambda rng: [plain("gray")],
    "static": lambda rng: [noise(rng, 128, 70)],
    "a form": lambda rng: [form(rng)],
    "20 equal black frames": lambda rng: [plain("black")] * 20,
    "10 dark, noisy frames": lambda rng: [noise(rng, 4, 2) for _ in range(10)],
    "6 notices with a clock": lambda rng: [notice(f"NO SIGNAL 12:0{n}") for n in range(6)],
}
