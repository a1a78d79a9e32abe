"""`harmonics probe`."""

import copy
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.comparison import compare
from neural_harmonics.classify.head import Classifier
from neural_harmonics.classify.learners import MOST_FEW_LABELS
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.probes import Scores
from neural_harmonics.classify.targets import Kind
from neural_harmonics.classify.task import FeatureSets, make_task
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import Tables, open_labelled, table_paths
from neural_harmonics.data.opening import Data
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.resizing import Fit
from neural_harmonics.display.mistakes import gallery_of_mistakes
from neural_harmonics.display.page import write_report
from neural_harmonics.display.predictions import write_predictions
from neural_harmonics.errors import abbreviate, require
from neural_harmonics.features.cache import cache_for
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.features.precision import Precision
from neural_harmonics.features.writing import PREDICTION_SUFFIXES
from neural_harmonics.files import PathLike, atomic_write
from neural_harmonics.logs import logger, silenced, timed, warn_on_failure
from neural_harmonics.memory import release_memory
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.opening import (
    EncoderLike,
    as_encoders,
    claim_run,
    start_run,
)
from neural_harmonics.models.sets import Extractors, by_name, examples_of
from neural_harmonics.models.storage import load_untrained, run_of, save_encoder, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.paper.labelled_images import LabelledImages
from neural_harmonics.paper.sgd_probe import SgdProbe
from neural_harmonics.runs.files import (
    ADAPTATION_FILE,
    CLASSIFIER_FILE,
    CONFIG_FILE,
    ENCODER_FILE,
    MISTAKES_FILE,
    PROBE_FILE,
    REPORT_FILE,
    UNTRAINED_FILE,
    read_config,
    write_record,
)
from neural_harmonics.runs.folder import RunFolder, keep_replaced_classifier
from neural_harmonics.runs.history import RunHistory
from neural_harmonics.tables.numbers import Mark
from neural_harmonics.tables.writing import output_path


@validate_arguments
def probe(
    run: EncoderLike,
    data: Data,
    *,
    test: Data | None = None,
    labels: Tables | None = None,
    target: Kind | None = None,
    decimal: Mark | None = None,
    balanced: bool = False,
    against: EncoderLike | None = None,
    out: PathLike | None = None,
    predictions: PathLike | None = None,
    max_images: int = 5000,
    overwrite: bool = False,
    seed: int = 0,
    sgd_epochs: int | None = None,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
    image_size: int | None = None,
    fit: Fit | None = None,
    precision: Precision | None = None,
    **options: Annotated[Any, DataOptions],
) -> Scores:
    """Fit a classifier to some labels, score it with an interval, and save it.

    A few labels are completed over the images that have none. The encoder's scores stand beside
    those of raw pixels and, for a run, of the same network before training.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an encoder that is already open.
        data: Images, of which some have labels, in any form that train takes. From Python,
            arrays go in as `{"images": x, "labels": y}`.
        test: Labelled images to score on. By default the test split of `data`. With neither, the
            labels are cross-validated or, of more than 2,000, a fifth is held out.
        labels: A CSV, TSV, xlsx, Parquet or JSON table with a path and a label, and perhaps a
            group and a split. It may cover only some of the images, and may be repeated.
        target: What a label is: classes, tags or number. By default classes, unless the labels are
            clearly lists of tags.
        decimal: The decimal mark of numbers, . or , if the labels leave it in doubt.
        balanced: Decide as if every class were equally common, which finds more of a rare one.
        against: A published model or a run to compare with, such as facebook/dinov2-small.
        out: A folder for a new run that holds the encoder and its classifier. Without it, the
            classifier is saved in the encoder's own run, and that of a published model is not kept.
        predictions: A .csv or .parquet file for the predictions that the score comes from.
        max_images: Use the unlabelled images among a random sample of at most this many.
        overwrite: Replace a run that `out` already holds, and `predictions`.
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
        **options: `tile`, `exclude`, `label_column` and the other options that describe `data`.

    Returns:
        What `--json` prints. `["classifier"]["accuracy"]` has the `value`, `low` and `high` of the
            saved classifier, as fractions.
    """
    require(sgd_epochs is None or sgd_epochs >= 1, "sgd_epochs", sgd_epochs, "1 or more")
    require(seed >= 0, "seed", seed, "0 or more")
    require(max_images >= 0, "max_images", max_images, "0 or more")
    table = None
    if predictions is not None:
        inputs = data, test, *table_paths(labels)
        table = output_path(predictions, PREDICTION_SUFFIXES, overwrite, "--predictions", inputs)
    folder = None if out is None else claim_run(out, overwrite, run, against)
    names = [run] if against is None else [run, against]
    encoder, *rivals = as_encoders(names, device, image_size, fit)
    reading: dict[str, Any] = {"stack": stack, "max_megapixels": max_megapixels}
    stated, how = encoder.options_for(options, **reading)
    opened = open_labelled(data, labels, stated, how, test)
    opened.dataset.announced().require_apart(folder.path if folder else None)
    opened.dataset.require_apart(table, "--predictions")
    training, testing = opened.split()

    encoder = encoder.for_images(training, **reading)
    with cache_for(run) as cache, cache_for(against) as rival_cache:
        extractor = FeatureExtractor(encoder, precision=precision, cache=cache, **reading)
        untrained = theirs = None
        if encoder.run and (encoder.run / UNTRAINED_FILE).exists():
            untrained = FeatureExtractor(load_untrained(encoder), precision=precision, cache=cache)
        if rivals:
            rival = rivals[0].for_images(training, **reading)
            theirs = FeatureExtractor(rival, precision=precision, cache=rival_cache, **reading)
        extractors = Extractors(extractor, untrained, theirs)
        parts = [extractors.labelled(source) for source in (training, testing) if source]
        examples = [examples_of(part.source, part.index) for part in parts]
        task = make_task(examples[0], examples[1] if testing else None, seed, target, decimal)
        if (kind := task.target.kind) != "number":
            logger.info(f"The {kind} are: {abbreviate(task.target.names, 20)}.")
        require(kind == "classes" or not sgd_epochs, "target", kind, "classes for the SGD probe")
        require(kind != "number" or not balanced, "target", kind, "classes or tags with balanced")
        task = replace(task, is_balanced=balanced)
        wanted = max_images if len(examples[0]) <= MOST_FEW_LABELS else 0
        unlabelled, plain = extractors.unlabelled(training, wanted, seed, parts)

    sets = FeatureSets(*map(by_name, parts))
    with timed("Fitting the classifier"):
        assessment = Assessment.of(task, sets, unlabelled, seed)
    scores = compare(task, sets, seed, assessment.probe_outputs(task))
    release_memory()
    scores["classifier"] = assessment.summary
    scores["encoder_digest"] = weights_digest(encoder)
    if untrained:
        scores["baselines"]["untrained"] |= _describe_start(run_of(encoder))
    if theirs:
        scores["baselines"]["against"]["name"] = theirs.encoder.name
    if sgd_epochs:
        with silenced():  # The notices were given above.
            images = LabelledImages.prepare(extractor, training, testing, seed)
        found = SgdProbe(encoder, ["backbone"], sgd_epochs, seed).score(images)
        scores["sgd"] = {**found["backbone"], "epochs": sgd_epochs}
    if table:
        ids, rows = [example.id for part in examples for example in part], assessment.rows
        texts = {"id": [ids[row] for row in rows], "truth": task.target.spell(task.labels[rows])}
        write_predictions(table, task.target, texts, assessment.outputs)

    if folder is None and encoder.run is None:
        logger.info("No classifier was saved. To keep one for predict, add --out RUN.")
        return scores
    novelty = Novelty.fit(np.concatenate([parts[0].plain, plain]), seed)
    classifier = replace(
        assessment.classifier, novelty=novelty, remembered=stated.remembered(opened.dataset.bands)
    )
    with folder or nullcontext():
        if home := _save(folder, encoder, classifier):
            with warn_on_failure("Updating the report"):
                write_record(home / PROBE_FILE, scores)
                mistakes = gallery_of_mistakes(task, assessment, parts[-1], extractor)
                write_record(home / MISTAKES_FILE, mistakes)
                write_report(home / REPORT_FILE, RunHistory.read(home))
    return scores


def _describe_start(run: Path) -> dict[str, Any]:
    """What the "untrained" baseline is, if it is not a network with random weights."""
    init = read_config(run / CONFIG_FILE).get("init") if (run / CONFIG_FILE).exists() else None
    if not init:
        return {}
    return {"name": init} | ({"unadapted": True} if (run / ADAPTATION_FILE).exists() else {})


def _save(folder: RunFolder | None, encoder: Encoder, classifier: Classifier) -> Path | None:
    """Return the run that now holds the classifier, which is the encoder's unless `folder` is."""
    content = classifier.to_bytes(weights_digest(encoder))
    if folder:
        keep_replaced_classifier(folder.path, content)
        (encoder := copy.copy(encoder)).remembered = dict(classifier.remembered)
        save_encoder(encoder, (run := start_run(folder, encoder)) / ENCODER_FILE)
    else:
        run = run_of(encoder)
    try:
        keep_replaced_classifier(run, content)
        with atomic_write(run / CLASSIFIER_FILE) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        logger.warning(f"The classifier cannot be saved in {run}: {error.strerror}.")
        return None
    logger.info(f"Saved the classifier in {run}.")
    return run
