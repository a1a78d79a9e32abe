"""Going on from a run that already has a classifier."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from neural_harmonics.classify.head import Head
from neural_harmonics.classify.rules import Rules
from neural_harmonics.classify.stored import header_in, holds_a_detector
from neural_harmonics.data.dataset import draw
from neural_harmonics.errors import HarmonicsError, abbreviate
from neural_harmonics.features.features import Features
from neural_harmonics.logs import logger, silenced
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.pipeline.predictor import Predictor, read_fitted
from neural_harmonics.runs.files import CLASSIFIER_FILE, DETECTION_FILE, read_record

if TYPE_CHECKING:
    from neural_harmonics.classify.assessment import Assessment
    from neural_harmonics.classify.side_scores import Comparison


def earlier_head(encoder: BaseEncoder) -> Head | None:
    """The classifier in the encoder's run, if it has one that still suits the encoder."""
    with suppress(HarmonicsError):
        if _has_classifier(encoder.run):
            return Head.of(read_fitted(encoder)[1])
    return None


def new_rows(earlier: Head | None, ids: Sequence[str], most: int, seed: int) -> list[int]:
    """Up to `most` of the images that came after the earlier fit."""
    if not (earlier and earlier.memory and len(earlier.memory.listed)):
        return []
    rows = np.flatnonzero(earlier.memory.are_new(ids))
    return rows[draw([ids[row] for row in rows.tolist()], most, seed)].tolist()


def kept_rules(encoder: BaseEncoder, stated: dict[str, Any]) -> dict[str, Any]:
    """The options `stated` for a fit that replaces the run's classifier, with that one's rules."""
    rules = head.rules.asked if (head := earlier_head(encoder)) else {}
    kept = {name: value for name, value in rules.items() if stated.get(name) is None}
    for name, value in kept.items():
        logger.warning(
            f"As in the run's classifier, --{name} is {value}. To drop it, pass --{name} none."
        )
    return stated | kept


def kept_false_alarms(run: Path) -> float | None:
    """The rate that was asked of the run's detector, if it has one."""
    with suppress(HarmonicsError):
        if record := read_record(run / DETECTION_FILE):
            logger.warning(f"As in the run's detector, --false-alarms is {record['asked']}.")
            return float(record["asked"])
    return None


def warn_of_losses(run: Path, staged: Path) -> None:
    """Name the rules and the classes that the run's classifier has, and the new one lacks."""
    with suppress(HarmonicsError):  # A damaged classifier may be replaced too.
        old, new = header_in(run), header_in(staged)
        before, now = (Rules(**each.get("rules", {})).asked for each in (old, new))
        lost = [f"--{name} {value}" for name, value in before.items() if name not in now]
        classes = sorted({*old.get("classes", ())} - {*new.get("classes", ())})
        if classes and old.get("target") != "number":
            lost.append(f"the class{'es' * (len(classes) > 1)} {abbreviate(classes)}")
        if lost:
            logger.warning(
                f"The earlier classifier had {' and '.join(lost)}, and the new one does not."
            )


def compared_with_earlier(
    encoder: BaseEncoder, assessment: "Assessment", scored: Features
) -> "Comparison | None":
    """`scored` has the task's last images. Only a classifier of the same task is compared."""
    from neural_harmonics.classify.side_scores import Comparison

    task, rows, head = assessment.task, assessment.rows, earlier_head(encoder)
    if not (head and len(rows) and head.target.kind == task.target.kind != "number"):
        return None
    with silenced():  # The notices have been given for these images.
        earlier = Predictor.read(encoder)
        is_alike = earlier.fingerprint.reading == scored.fingerprint.reading
        if not (is_alike and {*head.target.names} <= {*task.target.names}):
            return None
        try:
            found, outputs, _ = earlier.classify(
                earlier.encoder_for_use().extractor(), scored.source
            )
        except HarmonicsError:  # These images are not of its depth or bands.
            return None
    if found.index.rows != scored.index.rows:
        return None
    first = len(task.labels) - len(scored)
    is_fair = np.full(len(rows), task.has_test_set)
    if head.memory:
        taught = task.groups[first:][np.isin(found.index.digests, head.memory.taught)]
        is_fair = np.isin(task.groups[rows], taught, invert=True)
    if len(np.unique(groups := task.groups[rows][is_fair])) < 2:
        logger.info("The earlier classifier may have learned these labels, so it is not compared.")
        return None
    ours = task.target.spell(task.target.decide(assessment.outputs[is_fair]))
    theirs = head.target.spell(head.target.decide(outputs[rows[is_fair] - first]))
    return Comparison.of(ours, theirs, task.target.spell(task.labels[rows[is_fair]]), groups)


def _has_classifier(run: Path | None) -> bool:
    return bool(run and (run / CLASSIFIER_FILE).is_file() and not holds_a_detector(run))
