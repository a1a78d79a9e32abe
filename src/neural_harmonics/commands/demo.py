"""`harmonics demo`."""

from typing import Any

from sklearn.datasets import load_digits

from neural_harmonics.classify.probes import Scores
from neural_harmonics.classify.splits import hold_out
from neural_harmonics.commands.probe import probe
from neural_harmonics.commands.train import train
from neural_harmonics.files import PathLike, cache_root
from neural_harmonics.logs import logger

_RECIPE: dict[str, Any] = {
    "backbone": "compact",
    "augment": "digits",
    "steps": 250,
    "batch_size": 32,
    "projector": (256, 16),
    "compile": False,
}


def demo(out: PathLike | None = None, *, overwrite: bool = False) -> Scores:
    """Train and probe on handwritten digits, offline.

    Args:
        out: A folder to keep the run in. By default it replaces the last demo, in the cache folder.
        overwrite: Replace a run that `out` already holds.

    Returns:
        What `probe` returns, on digits that training never saw.
    """
    digits = load_digits()
    seen, unseen = hold_out(digits.target, 0.25, seed=0)
    logger.info(f"Learning from {len(seen):,} handwritten digits, without their labels.")
    training, testing = (
        {"images": digits.images[rows], "labels": digits.target[rows]} for rows in (seen, unseen)
    )
    run = out or cache_root() / "demo"
    encoder = train(training, run, overwrite=overwrite or not out, **_RECIPE)
    return probe(encoder, training, test=testing)
