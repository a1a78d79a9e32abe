"""`harmonics demo`."""

from typing import Any

from sklearn.datasets import load_digits

from neural_harmonics.classify.comparison import Scores
from neural_harmonics.classify.splits import hold_out
from neural_harmonics.commands.probe import probe
from neural_harmonics.commands.train import train
from neural_harmonics.files import PathLike, cache_root
from neural_harmonics.logs import logger, silenced
from neural_harmonics.pipeline.classifier import Classifier

_LABELS = 30
# On these digits, compact is more accurate than the default network.
_RECIPE: dict[str, Any] = {
    "backbone": "compact",
    "augment": "digits",
    "steps": 250,
    "batch_size": 32,
    "projector": (256, 16),
    "compile": False,
}


def demo(out: PathLike | None = None, *, overwrite: bool = False) -> Scores:
    """Learn handwritten digits from 30 labels, offline.

    It trains a small encoder, fits a classifier, and then measures the encoder beside baselines.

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
    with silenced():
        chosen = encoder.features(training).suggest(_LABELS)
        labels = {image_id: training["labels"][int(image_id)] for image_id in chosen}
        classifier = Classifier(encoder).fit(training, labels, test=testing)
    logger.info(f"From {_LABELS} suggested labels: {str(classifier.evaluation_).splitlines()[0]}")
    return probe(encoder, training, test=testing)
