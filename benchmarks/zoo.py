"""Many different encoders for one pool of images, whose features `ranking.py` then scores.

    python benchmarks/zoo.py DATA --out FOLDER [--augment PRESET]

`pools.py` says what DATA may be. No encoder sees a label or a test image. Those whose
features FOLDER already holds are not made again.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pools import lay_out

import neural_harmonics as nh
from neural_harmonics.augment import Views
from neural_harmonics.augment.presets import PRESETS
from neural_harmonics.logs import logger
from neural_harmonics.runs.history import RunHistory

DINOV2, RESNET18, RESNET50 = "facebook/dinov2-small", "resnet18.a1_in1k", "resnet50.a1_in1k"
PUBLISHED = {
    "dinov2 98": (DINOV2, 98),
    "dinov2 56": (DINOV2, 56),
    "resnet18 128": (RESNET18, 128),
    "resnet18 64": (RESNET18, 64),
    "resnet18 32": (RESNET18, 32),
    "resnet50 64": (RESNET50, 64),
}
COMMON = {"image_size": 32, "batch_size": 64, "views": 2, "steps": 80}
NO_CROPS = {"preset": "overhead", "crop_area": 1.0, "quarter_turns": 0.0}
HARSH = {"crop_area": 0.05, "grey": 0.8, "solarise": 0.3, "blur": 0.5}
TRAINED = {
    "nothing": {"steps": 1, "learning_rate": 0},
    "rqmin": {},
    "rqmin briefly": {"steps": 20},
    "rqmin for longer": {"steps": 250},
    "rqmin on compact": {"backbone": "compact"},
    "rqmin on compact briefly": {"backbone": "compact", "steps": 10},
    "rqmin on resnet10t": {"backbone": "resnet10t", "steps": 40},
    "rqmin with no crops": {"augment": NO_CROPS},
    "rqmin with harsh views": {"augment": HARSH},
    "rqmin with views for digits": {"augment": "digits"},
    "simclr with no colour jitter": {"method": "simclr", "augment": {"jitter": 0.0, "grey": 0.0}},
    **{name: {"method": name} for name in ("vicreg", "simclr", "barlow_twins", "byol", "dino")},
}
VIEWED = 256


class Zoo:
    """It keeps each encoder's features in a file, whose name begins with the encoder's family."""

    def __init__(self, data: str, out: Path, augment: str) -> None:
        pool, _ = lay_out(data, out)
        self.pool, self.out, self.augment = pool.folder, out, augment
        np.save(out / "labels.npy", pool.labels)
        first = [Image.open(path).convert("RGB") for path in sorted(self.pool.iterdir())[:VIEWED]]
        views = Views(augment, seed=0)(torch.from_numpy(np.stack(first)).movedim(-1, 1))
        self.views = (255 * views.movedim(2, -1)).round().byte().numpy()

    def lacks(self, name: str) -> bool:
        return not (self.out / f"{name}.npz").exists()

    def keep(self, name: str, encoder: str | Path, **options: object) -> None:
        features, *views = (nh.embed(encoder, x, **options) for x in (self.pool, *self.views))
        np.savez(self.out / f"{name}.npz", features=features, views=views)
        print(name, flush=True)

    def add_published(self, name: str, model: str, size: int) -> None:
        if self.lacks(f"published {name}"):
            nh.adapt(model, self.pool, run := self.out / name, image_size=size, overwrite=True)
            if RunHistory.read(run).adaptation["choice"]:  # Otherwise it is the same encoder.
                self.keep(f"adapted {name}", run)
            self.keep(f"published {name}", model, image_size=size)

    def add_trained(self, name: str, **options: object) -> None:
        if self.lacks(name):
            settings = {"augment": self.augment, "overwrite": True, **COMMON, **options}
            nh.train(self.pool, self.out / name, **settings)
            self.keep(name, self.out / name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--augment", default="photos", choices=PRESETS)
    given = parser.parse_args()
    logger.setLevel(logging.ERROR)
    zoo = Zoo(given.data, given.out, given.augment)
    for name, (model, size) in PUBLISHED.items():
        zoo.add_published(name, model, size)
    for name, options in TRAINED.items():
        zoo.add_trained(f"trained {name}", **options)
    teachers = {
        "dinov2": {"teacher": DINOV2, "teacher_size": 98},
        "adapted dinov2": {"teacher": str(given.out / "dinov2 56")},
        "resnet18": {"teacher": RESNET18, "teacher_size": 128},
    }
    for name, teacher in teachers.items():
        # A budget in minutes lets the teacher's cached features cover every image.
        zoo.add_trained(f"distilled from {name}", steps=None, minutes=0.7, **teacher)


if __name__ == "__main__":
    main()
