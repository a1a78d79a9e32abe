"""`harmonics rank`."""

import os
from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from scipy.stats import sem

from neural_harmonics.array_types import Matrix
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.opening import Data, open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.data.sources.base import Subset
from neural_harmonics.display.page import write_report
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.precision import Precision
from neural_harmonics.logs import logger, warn_on_failure
from neural_harmonics.metrics.graphs import Reference, sample_for_agreement
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import EncoderLike, as_encoders, is_same_model
from neural_harmonics.models.sets import features_beside
from neural_harmonics.models.storage import load_untrained, run_of, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import AGREEMENT_FILE, REPORT_FILE, UNTRAINED_FILE, write_record
from neural_harmonics.runs.history import RunHistory


@validate_arguments
def rank(
    encoders: EncoderLike | Sequence[EncoderLike],
    data: Data,
    *,
    against: EncoderLike,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> list[dict[str, Any]]:
    """Put encoders in order of how well they suit your images, without labels.

    Each is scored by how well its nearest neighbours keep to the clusters that a published model
    finds. A run is also compared with its own start, and its verdict and report are updated.

    Args:
        encoders: Runs' folders and published models. From Python, also encoders that are open.
        data: At least 100 images, in any form that train takes. Of a large set, a fixed random
            2,048 are read, and none from a test split.
        against: The published model, such as facebook/dinov2-small. It cannot be ranked itself,
            and it favours encoders that were made from it.
        device: auto, cpu, cuda, cuda:N or mps.
        stack: What a file's pages or frames are: bands or images.
        max_megapixels: The largest image to read.
        image_size: The side of the images that every published model sees. By default, its own.
        fit: How images become square for every published model: stretch, crop or pad.
        precision: float32, or bfloat16 where the hardware has it. By default, each encoder's own.
        **options: `tile`, `exclude` and the other options that describe `data`.

    Returns:
        What `--json` prints, best first: each `encoder`, its `agreement`, and the standard `error`
            of its gap to the best.
    """
    given = [encoders] if isinstance(encoders, str | os.PathLike | Encoder) else [*encoders]
    require(bool(given), "encoders", given, "one or more")
    *opened, judge = as_encoders([*given, against], device, image_size, fit)
    if same := next((each for each in opened if is_same_model(each, judge)), None):
        raise HarmonicsError(
            f"{same.name} has the weights of the model that --against names, and would always "
            "agree with itself best. Leave it out, or rank it against another model."
        )
    if not (gives_verdicts := judge.is_published):
        logger.warning(
            f"{judge.name} is not a published model. The order is only as good as its clusters, so "
            "no run's verdict is updated."
        )
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    whole = open_contents(data, *opened[0].options_for(options, **reading)).announced()
    source = whole.for_training()
    source = Subset.of_rows(source, sample_for_agreement(len(source.ids)))
    settings = {"precision": precision, **reading}

    with cache_for(against) as cache:
        judge = judge.for_images(source, **reading)
        theirs = FeatureExtractor(judge, cache=cache, **settings).extract(source)
    reference, scores = Reference(theirs.features), []
    for name, encoder in zip(given, opened, strict=True):
        with cache_for(name) as cache:
            own = FeatureExtractor(encoder.for_images(source, **reading), cache=cache, **settings)
            scores.append(reference.scores(features_beside(theirs, own)))
            if gives_verdicts and (start := _start_of(encoder, judge)):
                before = features_beside(theirs, FeatureExtractor(start, cache=cache, **settings))
                _judge_run(encoder, judge, reference.scores(before), scores[-1])
    order = np.argsort([-each.mean() for each in scores], kind="stable")
    return [
        {
            "encoder": opened[index].name,
            "agreement": float(scores[index].mean()),
            "error": float(sem(scores[order[0]] - scores[index])),
        }
        for index in order
    ]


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
    return start


def _judge_run(encoder: Encoder, judge: Encoder, before: Matrix, after: Matrix) -> None:
    record = {
        "against": judge.name,
        "images": len(after),
        "before": float(before.mean()),
        "after": float(after.mean()),
        "error": float(sem(after - before)),
        "encoder_digest": weights_digest(encoder),
    }
    with warn_on_failure(f"Updating the verdict of {encoder.name}"):
        write_record((run := run_of(encoder)) / AGREEMENT_FILE, record)
        write_report(run / REPORT_FILE, history := RunHistory.read(run))
        logger.info("The verdict on {}: {}. {}".format(encoder.name, *history.verdict))
