"""What each part of swift's recipe is worth, at equal time, on a split of the training images.

python benchmarks/ablation.py TRAIN --seconds 60
"""

import argparse
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean
from typing import Any
from unittest.mock import patch

from judging import Course

from neural_harmonics.models.backbones.swift import design_swift


def reshaped(**changes: Any) -> AbstractContextManager[Any]:
    def design(*arguments: Any) -> dict[str, Any]:
        return design_swift(*arguments) | changes

    return patch("neural_harmonics.models.backbones.swift.design_swift", design)


# For each row, options of train, and a change to parts that have no option.
ROWS: dict[str, tuple[dict[str, Any], AbstractContextManager[Any]]] = {
    "The whole recipe": ({}, nullcontext()),
    "AdamW for Muon": ({"optimizer": "adamw", "learning_rate": 3e-3}, nullcontext()),
    "No levelling": ({}, patch("neural_harmonics.training.calibration.Calibrator.level")),
    "Direct convolutions": ({}, patch("neural_harmonics.models.backbones.fourier._SIDES", ())),
    "Two views": ({"views": 2}, nullcontext()),
    "No sphere": ({"loss": {"sphere": False}}, nullcontext()),
    "ReLU for GELU": ({}, reshaped(activation="relu")),
    "Full-size views throughout": ({"early_scale": 1}, nullcontext()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    given = parser.parse_args()
    course, budget = Course.open(given.train), {"minutes": given.seconds / 60, "device": "cpu"}
    budget["backbone"] = "swift"
    print("| Recipe | kNN accuracy | Each seed |\n|---|---|---|")
    for name, (options, change) in ROWS.items():
        with change:
            found = [course.run_ours(seed=seed, **budget, **options)[1] for seed in given.seeds]
        each = ", ".join(f"{accuracy:.1%}" for accuracy in found)
        print(f"| {name} | {fmean(found):.1%} | {each} |", flush=True)


if __name__ == "__main__":
    main()
