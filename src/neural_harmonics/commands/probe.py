"""`harmonics probe`."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neural_harmonics.array_types import Features
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import split_sources
from neural_harmonics.data.resizing import Fit
from neural_harmonics.display.page import write_report
from neural_harmonics.embeddings.cache import cache_for
from neural_harmonics.embeddings.extraction import FeatureExtractor
from neural_harmonics.embeddings.precision import Precision
from neural_harmonics.errors import abbreviate, require
from neural_harmonics.evaluation.classifier import Classifier
from neural_harmonics.evaluation.comparison import compare
from neural_harmonics.evaluation.features import LabelledFeatures
from neural_harmonics.evaluation.labelled_images import LabelledImages
from neural_harmonics.evaluation.probes import Scores
from neural_harmonics.evaluation.sgd_probe import SgdProbe
from neural_harmonics.evaluation.task import make_task
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, silenced, warn_on_failure
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import (
    EncoderLike,
    as_encoder,
    claim_run,
    names_a_model,
    start_run,
)
from neural_harmonics.models.storage import load_untrained, run_of, save_encoder, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import (
    ADAPTATION_FILE,
    CONFIG_FILE,
    ENCODER_FILE,
    PROBE_FILE,
    REPORT_FILE,
    UNTRAINED_FILE,
    read_config,
    write_record,
)
from neural_harmonics.runs.history import RunHistory


@validate_arguments
def probe(
    run: EncoderLike,
    data: Data,
    *,
    test: Data | None = None,
    labels: PathLike | None = None,
    against: EncoderLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    sgd_epochs: int | None = None,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
) -> Scores:
    """Measure an encoder with labelled images, and save a classifier.

    Its scores stand beside those of raw pixels and, for a run, of the same network before training.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an encoder that is already open.
        data: Labelled images to fit the probes on, in any form that train takes. From Python,
            arrays go in as `{"images": x, "labels": y}`.
        test: Labelled images to score on. By default the test split of `data`, or else a fifth.
        labels: A CSV, TSV, xlsx or Parquet table with a path and a label column, and perhaps a
            group and a split column. It may cover only some of the images.
        against: A published model or a run to compare with, such as facebook/dinov2-small.
        out: A folder for a new run that holds the encoder and its classifier. Without it, the
            classifier is saved in the encoder's own run, and that of a published model is not kept.
        overwrite: Replace a run that `out` already holds.
        seed: Fixes which labels are drawn and held out.
        sgd_epochs: Also train the paper's SGD probe, for this many epochs. The paper's is 100.
        device: auto, cpu, cuda or cuda:N.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop or pad.
        precision: float32, or bfloat16 where the hardware has it and the features agree. By default
            a trained run has float32, and a published or adapted model bfloat16.

    Returns:
        What `--json` prints. `["linear"]["top1"]` and `["knn"]["top1"]` are fractions.
    """
    require(sgd_epochs is None or sgd_epochs >= 1, "sgd_epochs", sgd_epochs, "1 or more")
    require(seed >= 0, "seed", seed, "0 or more")
    folder = None if out is None else claim_run(out, overwrite, run, against)
    encoder, rival = _open(run, against, device, image_size, fit)
    training, testing = split_sources(data, test, labels)

    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    encoder = encoder.for_images(training, **reading)
    with cache_for(run) as cache, cache_for(against) as rival_cache:
        extractor = FeatureExtractor(encoder, precision=precision, cache=cache, **reading)
        untrained = theirs = None
        if encoder.run and (encoder.run / UNTRAINED_FILE).exists():
            untrained = FeatureExtractor(load_untrained(encoder), precision=precision, cache=cache)
        if rival:
            rival = rival.for_images(training, **reading)
            theirs = FeatureExtractor(rival, precision=precision, cache=rival_cache, **reading)
        sources = filter(None, (training, testing))
        parts = [
            LabelledFeatures.compute(source, extractor, untrained, theirs) for source in sources
        ]
    task = make_task(parts[0].examples, parts[1].examples if testing else None, seed)
    logger.info(f"The classes are: {abbreviate(task.classes, 20)}.")

    def joined(name: str) -> Features:
        return np.concatenate([part.features[name] for part in parts])

    scores = compare(task, {name: partial(joined, name) for name in parts[0].features}, seed)
    if untrained:
        scores["baselines"]["untrained"] |= _describe_start(run_of(encoder))
    if theirs:
        scores["baselines"]["against"]["name"] = theirs.encoder.name
    if sgd_epochs:
        with silenced():  # The notices were given above.
            images = LabelledImages.prepare(extractor, training, testing, seed)
        found = SgdProbe(encoder, ["backbone"], sgd_epochs, seed).score(images)
        scores["sgd"] = {**found["backbone"], "epochs": sgd_epochs}

    if folder is None and encoder.run is None:
        logger.info("No classifier was saved. To keep one for predict, add --out RUN.")
        return scores
    # Labels that were held out only to measure the probe go back into the classifier.
    count = len(parts[0].examples)
    classifier = Classifier.fit(
        parts[0].features["encoder"], task.labels[:count], task.groups[:count], task.classes, seed
    )
    with folder or nullcontext():
        home = start_run(folder, encoder) if folder else run_of(encoder)
        if folder:
            save_encoder(encoder, home / ENCODER_FILE)
        _save(home, encoder, classifier, count, scores)
    return scores


def _open(
    run: EncoderLike,
    against: EncoderLike | None,
    device: str,
    image_size: int | None,
    fit: Fit | None,
) -> tuple[Encoder, Encoder | None]:
    """The size and the fit are for whichever of the two is a published model."""
    if against is None or not names_a_model(against):
        encoder = as_encoder(run, device, image_size, fit)
        return encoder, None if against is None else as_encoder(against, device)
    encoder = (
        as_encoder(run, device, image_size, fit) if names_a_model(run) else as_encoder(run, device)
    )
    return encoder, as_encoder(against, device, image_size, fit)


def _describe_start(run: Path) -> dict[str, Any]:
    """What the "untrained" baseline is, if it is not a network with random weights."""
    init = read_config(run / CONFIG_FILE).get("init") if (run / CONFIG_FILE).exists() else None
    if not init:
        return {}
    return {"name": init} | ({"unadapted": True} if (run / ADAPTATION_FILE).exists() else {})


def _save(run: Path, encoder: Encoder, classifier: Classifier, labels: int, scores: Scores) -> None:
    try:
        classifier.save(run, weights_digest(encoder))
        logger.info(f"Saved a classifier, fitted to {labels:,} labels, in {run}.")
    except OSError as error:
        logger.warning(f"The classifier cannot be saved in {run}: {error.strerror}.")
        return
    with warn_on_failure("Updating the report"):
        write_record(run / PROBE_FILE, scores)
        write_report(run / REPORT_FILE, RunHistory.read(run))
