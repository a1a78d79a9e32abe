"""`harmonics probe`."""

from functools import partial

import numpy as np

from neural_harmonics.array_types import Features
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labels.joining import split_sources
from neural_harmonics.display.page import write_report
from neural_harmonics.embeddings.extraction import FeatureExtractor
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
from neural_harmonics.models.storage import as_encoder, load_untrained, run_of, weights_digest
from neural_harmonics.options import validate_arguments
from neural_harmonics.runs.files import PROBE_FILE, REPORT_FILE, write_record
from neural_harmonics.runs.history import RunHistory


@validate_arguments
def probe(
    run: PathLike | Encoder,
    data: Data,
    *,
    test: Data | None = None,
    labels: PathLike | None = None,
    seed: int = 0,
    sgd_epochs: int | None = None,
    device: str = "auto",
    stack: StackAs | None = None,
    max_megapixels: float | None = None,
) -> Scores:
    """Measure an encoder with labelled images, and save a classifier.

    Its scores stand beside those of raw pixels and of the same network before training.

    Args:
        run: A folder that train wrote. From Python, also an encoder that is already open.
        data: Labelled images to fit the probes on, in any form that train takes. From Python,
            arrays go in as `{"images": x, "labels": y}`.
        test: Labelled images to score on. By default the test split of `data`, or else a fifth.
        labels: A CSV, TSV, xlsx or Parquet table with a path and a label column, and perhaps a
            group and a split column. It may cover only some of the images.
        seed: Fixes which labels are drawn and held out.
        sgd_epochs: Also train the paper's SGD probe, for this many epochs. The paper's is 100.
        device: auto, cpu, cuda or cuda:N.
        stack: What a file's pages or frames are: bands or images. By default, as in training.
        max_megapixels: The largest image to read. By default, as in training.

    Returns:
        What `--json` prints. `["linear"]["top1"]` and `["knn"]["top1"]` are fractions.
    """
    require(sgd_epochs is None or sgd_epochs >= 1, "sgd_epochs", sgd_epochs, "1 or more")
    require(seed >= 0, "seed", seed, "0 or more")
    encoder = as_encoder(run, device)
    extractor = FeatureExtractor(encoder, stack=stack, max_megapixels=max_megapixels)
    folder, untrained = run_of(encoder), load_untrained(encoder)
    training, testing = split_sources(data, test, labels)
    parts = [LabelledFeatures.compute(extractor, untrained, s) for s in (training, testing) if s]
    task = make_task(parts[0].examples, parts[1].examples if testing else None, seed)

    logger.info(f"The classes are: {abbreviate(task.classes, 20)}.")

    def joined(name: str) -> Features:
        return np.concatenate([part.features[name] for part in parts])

    scores = compare(task, {name: partial(joined, name) for name in parts[0].features}, seed)
    if sgd_epochs:
        with silenced():  # The notices were given above.
            images = LabelledImages.prepare(extractor, training, testing, seed)
        found = SgdProbe(encoder, ["backbone"], sgd_epochs, seed).score(images)
        scores["sgd"] = {**found["backbone"], "epochs": sgd_epochs}
    # Labels that were held out only to measure the probe go back into the classifier.
    count = len(parts[0].examples)
    classifier = Classifier.fit(
        parts[0].features["encoder"], task.labels[:count], task.groups[:count], task.classes, seed
    )
    try:
        classifier.save(folder, weights_digest(encoder))
        logger.info(f"Saved a classifier, fitted to {count:,} labels, in {folder}.")
    except OSError as error:
        logger.warning(f"The classifier cannot be saved in {folder}: {error.strerror}.")
        return scores
    with warn_on_failure("Updating the report"):
        write_record(folder / PROBE_FILE, scores)
        write_report(folder / REPORT_FILE, RunHistory.read(folder))
    return scores
