"""`harmonics rank`."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from scipy.stats import sem

from neural_harmonics.array_types import Matrix
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.display.results import Ranked
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.logs import logger, silenced, warn_on_failure
from neural_harmonics.metrics.graphs import Reference, sample_for_agreement
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.identity import is_same_model
from neural_harmonics.models.loading import as_encoders
from neural_harmonics.models.opening import EncoderLike, EncoderOptions
from neural_harmonics.models.storage import load_untrained
from neural_harmonics.pipeline.opening import (
    divide_options,
    reading_like,
    require_same_images,
)
from neural_harmonics.pipeline.storing import store_agreement
from neural_harmonics.runs.files import UNTRAINED_FILE
from neural_harmonics.runs.history import RunHistory


def rank(
    encoders: EncoderLike | Sequence[EncoderLike],
    data: Data,
    *,
    against: EncoderLike,
    **options: Annotated[Any, EncoderOptions, DataOptions, ReadOptions],
) -> list[Ranked]:
    """Put encoders in order of how well they suit your images, without labels.

    Each is scored by how well its nearest neighbours keep to the clusters that a published model
    finds. A run is also compared with its own start, and its verdict and report are updated.

    Args:
        encoders: Runs' folders and published models. From Python, also `Encoder` objects.
        data: At least 100 images, in any form that fit takes. Of a large set, a fixed random
            2,048 are read, and none from a test split. Each run reads them in its own way.
        against: The published model, such as facebook/dinov2-small. It cannot be ranked itself,
            and it favours encoders that were made from it.
        **options: Those of the encoder, such as `image_size`, and those of `Dataset`.

    Returns:
        What `--json` prints, best first: each `encoder`, its `agreement`, and the standard `error`
            of its gap to the best.
    """
    given = [encoders] if isinstance(encoders, str | os.PathLike | BaseEncoder) else [*encoders]
    require(bool(given), "encoders", given, "one or more")
    dataset, of_encoders = divide_options(data, None, options)
    everyone = as_encoders([*given, against], of_encoders)
    *opened, judge = (reading_like(each, everyone) for each in everyone)
    _require_a_fair_judge(judge, opened)

    judge, theirs = judge.open(dataset, uses_labels=False)
    whole = theirs.contents.for_training()
    rows = sample_for_agreement(len(whole.ids))
    part = Subset.of_rows(whole, rows)
    found = judge.settled_on(part).extractor().extract(part)
    reference = Reference(found.values)

    def agreements(encoder: Encoder) -> Matrix:
        with silenced():  # The notices were given for the reference.
            encoder, own = encoder.open(dataset)
            source = own.contents.for_training()
        require_same_images(whole, source, encoder)
        source = Subset.of_rows(source, rows)
        return reference.scores(
            encoder.settled_on(source).extractor().rows_like(source, found.index)
        )

    scores = []
    for encoder in opened:
        scores.append(agreements(encoder))
        if judge.is_published and (start := _start_of(encoder, judge)):
            _judge_run(encoder, judge, agreements(start), scores[-1])
    order = np.argsort([-each.mean() for each in scores], kind="stable")
    return [
        {
            "encoder": opened[index].name,
            "agreement": float(scores[index].mean()),
            "error": float(sem(scores[order[0]] - scores[index])),
        }
        for index in order
    ]


def _require_a_fair_judge(judge: Encoder, encoders: Sequence[Encoder]) -> None:
    if same := next((each for each in encoders if is_same_model(each, judge)), None):
        raise HarmonicsError(
            f"{same.name} has the weights of the model that --against names, and would always "
            "agree with itself best. Leave it out, or rank it against another model."
        )
    if not judge.is_published:
        logger.warning(
            f"{judge.name} is not a published model. The order is only as good as its clusters, so "
            "no run's verdict is updated."
        )


def _start_of(encoder: Encoder, judge: Encoder) -> Encoder | None:
    """The network that a run began with, if there is one that `judge` can compare it with."""
    if not (encoder.run and (encoder.run / UNTRAINED_FILE).exists()):
        return None
    start, init = load_untrained(encoder), RunHistory.read(encoder.run).options.get("init")
    if init == judge.name or is_same_model(start, judge):
        logger.warning(
            f"{encoder.name} began as {judge.name}, which therefore favours it, and cannot say "
            "whether it has gained. Another model as --against can."
        )
        return None
    start.reading, start.arithmetic = encoder.reading, encoder.arithmetic
    return start


def _judge_run(encoder: Encoder, judge: Encoder, before: Matrix, after: Matrix) -> None:
    record = {
        "against": judge.name,
        "images": len(after),
        "before": float(before.mean()),
        "after": float(after.mean()),
        "error": float(sem(after - before)),
        "encoder_digest": encoder.weights_digest(),
    }
    with warn_on_failure(f"Updating the verdict of {encoder.name}"):
        history = store_agreement(encoder.own_run(), record)
        logger.info("The verdict on {}: {}. {}".format(encoder.name, *history.verdict))
