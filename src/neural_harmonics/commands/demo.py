"""`harmonics demo`."""

import tempfile
from typing import Any

from sklearn.datasets import load_digits

from neural_harmonics.commands.probe import probe
from neural_harmonics.commands.train import train
from neural_harmonics.console import say
from neural_harmonics.evaluation.probes import Scores
from neural_harmonics.evaluation.splits import hold_out
from neural_harmonics.files import PathLike

_RECIPE: dict[str, Any] = {
    "augment": "digits",
    "steps": 500,
    "batch_size": 64,
    "projector": (256, 32),
    "compile": False,
}


def demo(out: PathLike | None = None, *, overwrite: bool = False) -> Scores:
    """Train on scikit-learn's handwritten digits without their labels, then probe. Works offline.

    Args:
        out: A folder to keep the run in. By default it is not kept.
        overwrite: Replace a run that `out` already holds.

    Returns:
        What `probe` returns, on digits that training never saw.
    """
    digits = load_digits()
    seen, unseen = hold_out(digits.target, 0.25, seed=0)
    say(f"Learning from {len(seen):,} handwritten digits, without their labels.")
    with tempfile.TemporaryDirectory() as scratch:
        encoder = train(digits.images[seen], out or scratch, overwrite=overwrite, **_RECIPE)
        return probe(
            encoder,
            {"images": digits.images[seen], "labels": digits.target[seen]},
            test={"images": digits.images[unseen], "labels": digits.target[unseen]},
        )
