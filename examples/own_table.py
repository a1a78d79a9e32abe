"""Set your own loss beside RQMin in the paper's Table 1, with the same views, batch and steps."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import neural_harmonics as nh


def floor_only(views):
    return {
        "edges": (views - views.mean(0)).square().mean(),
        "spread": (1 - views.std(1)).relu().mean(),
    }


with tempfile.TemporaryDirectory() as name:
    folder, digits = Path(name), load_digits()
    np.savez(data := folder / "digits.npz", images=digits.images[:300], labels=digits.target[:300])
    # Without this file, each run would take the small scale's 150 steps at 32 px.
    config = folder / "quick.yaml"
    config.write_text("{augment: digits, image_size: 8, batch_size: 32, steps: 10}")

    out = folder / "results"
    nh.reproduce("table1", out, data=data, methods=["rqmin", floor_only], seeds=1, config=config)
    print((out / "table1.md").read_text(encoding="utf-8"))
