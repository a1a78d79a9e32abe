"""`harmonics probe`."""

from functools import partial

import numpy as np

from neural_harmonics.console import listed, optional, say, silenced
from neural_harmonics.data.dataset import Data
from neural_harmonics.data.formats.common import StackAs
from neural_harmonics.data.labelling import split_sources
from neural_harmonics.display.history import History
from neural_harmonics.display.page import write_report
from neural_harmonics.errors import require
from neural_harmonics.evaluation.classifier import Classifier
from neural_harmonics.evaluation.comparison import compare
from neural_harmonics.evaluation.linear import Features
from neural_harmonics.evaluation.probes import Scores
from neural_harmonics.evaluation.task import make_task
from neural_harmonics.files import PathLike
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.features import LabelledFeatures
from neural_harmonics.models.storage import digest, load, load_untrained
from neural_harmonics.options import checked
from neural_harmonics.run_files import PROBE_FILE, REPORT_FILE, write_record
from neural_harmonics.training.labelled import LabelledImages
from neural_harmonics.training.sgd_probe import SgdProbe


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
    """Measure an encoder beside raw pixels and the untrained network, and save a classifier.

    Args:
        run: A run's folder, or an encoder that is already open.
        data: Labelled images to fit the probes on. Arrays go in as {"images": x, "labels": y}.
        test: Labelled images to score on. By default `data`'s test split, or else a fifth of it.
        labels: A CSV, TSV, xlsx or Parquet table with a path and a label column, and perhaps a
            group and a split column. It may cover only some of the images.
        seed: Fixes which labels are drawn and held out.
        sgd_epochs: Also train the paper's SGD probe, for this many epochs. The paper's is 100.
        device: Where to open `run`: auto, cpu, cuda or cuda:N.
        stack: As for `train`. By default, what the run was trained with.
        max_megapixels: Likewise.

    Returns:
        What `--json` prints. `["linear"]["top1"]` and `["knn"]["top1"]` are fractions.
    """
    seed, sgd_epochs = checked(probe, {"seed": seed, "sgd_epochs": sgd_epochs}, "option").values()
    require(sgd_epochs is None or sgd_epochs >= 1, "sgd_epochs", sgd_epochs, "1 or more")
    require(seed >= 0, "seed", seed, "0 or more")
    encoder = run if isinstance(run, Encoder) else load(run, device=device)
    layout = encoder._preprocessing.layout(stack=stack, max_megapixels=max_megapixels)
    compute = partial(LabelledFeatures.compute, encoder, load_untrained(encoder), layout=layout)
    training, testing = split_sources(data, test, labels)
    parts = [compute(source) for source in (training, testing) if source]
    task = make_task(parts[0].examples, parts[1].examples if testing else None, seed)

    say(f"The classes are: {listed(task.classes, 20)}.")

    def joined(name: str) -> Features:
        return np.concatenate([part.features[name] for part in parts])

    scores = compare(task, {name: partial(joined, name) for name in parts[0].features}, seed)
    if sgd_epochs:
        with silenced():  # The notices were given above.
            images = LabelledImages.prepare(encoder, layout, training, testing, seed)
        found = SgdProbe(encoder, ["backbone"], sgd_epochs, seed).score(images)
        scores["sgd"] = {**found["backbone"], "epochs": sgd_epochs}
    # Labels that were held out only to measure the probe go back into the classifier.
    count = len(parts[0].examples)
    classifier = Classifier.fit(
        parts[0].features["encoder"], task.labels[:count], task.groups[:count], task.classes, seed
    )
    try:
        classifier.save(encoder.run, digest(encoder))
        say(f"Saved a classifier, fitted to {count:,} labels, in {encoder.run}.")
    except OSError as error:
        say(f"The classifier cannot be saved in {encoder.run}: {error.strerror}.")
        return scores
    with optional("Updating the report"):
        write_record(encoder.run / PROBE_FILE, scores)
        write_report(encoder.run / REPORT_FILE, History.read(encoder.run))
    return scores
