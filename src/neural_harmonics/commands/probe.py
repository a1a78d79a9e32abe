"""`harmonics probe`."""

from dataclasses import replace
from typing import Annotated, Any

from neural_harmonics.classify.comparison import Scores
from neural_harmonics.data.dataset import Data, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.predictions import predictions_path, write_scored
from neural_harmonics.errors import require
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, silenced
from neural_harmonics.models.loading import as_encoders
from neural_harmonics.models.opening import EncoderLike, EncoderOptions
from neural_harmonics.options import validate_arguments
from neural_harmonics.paper.labelled_images import LabelledImages
from neural_harmonics.paper.sgd_probe import SgdProbe
from neural_harmonics.pipeline.baselines import fit_beside_baselines
from neural_harmonics.pipeline.classifier import Classifier
from neural_harmonics.pipeline.earlier import kept_rules
from neural_harmonics.pipeline.fit_options import FitOptions, divide_fit_options
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.pipeline.storing import claim_run, require_free


@validate_arguments
def probe(
    run: EncoderLike,
    data: Data,
    *,
    labels: Labels | None = None,
    test: Data | None = None,
    predictions: PathLike | None = None,
    against: EncoderLike | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    sgd_epochs: int | None = None,
    **options: Annotated[Any, FitOptions, EncoderOptions, DataOptions, ReadOptions],
) -> Scores:
    """Judge an encoder by its classifier, beside baselines.

    It fits, scores and saves a classifier as fit does. On the same splits it then measures the
    encoder beside raw pixels and, for a run, beside the same network before training.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        data: Images, of which some have labels, in any form that fit takes.
        labels: A CSV, TSV, xlsx, Parquet or JSON table with a path and a label, and perhaps a
            group and a split. It may cover only some of the images, and may be repeated. By
            default, the data's own labels, such as its folders. From Python, also one for each
            image.
        test: Labelled images to score on. By default the test split of `data`. With neither, the
            labels are cross-validated or, of more than 2,000, a fifth is held out.
        predictions: A .csv or .parquet file for the predictions that the score comes from.
        against: A published model or a run to compare with, such as facebook/dinov2-small.
        out: A folder for a new run that holds the encoder and its classifier. Without it, the
            classifier is saved in the encoder's own run, and that of a published model is not kept.
        overwrite: Replace a run that `out` already holds, and `predictions`.
        sgd_epochs: Also train the paper's SGD probe, for this many epochs. The paper's is 100.
        **options: Those of `Classifier`, of the encoder and of `Dataset`.

    Returns:
        What `--json` prints. `["classifier"]["accuracy"]` has the `value`, `low` and `high` of the
            saved classifier, as fractions.
    """
    require(sgd_epochs is None or sgd_epochs >= 1, "sgd_epochs", sgd_epochs, "1 or more")
    dataset, of_encoders, of_fit = divide_fit_options(data, labels, test, options)
    table = predictions_path(predictions, overwrite, dataset)
    folder = None if out is None else claim_run(out, overwrite, run, against).path
    encoder, *rivals = as_encoders([run] if against is None else [run, against], of_encoders)
    if encoder.run and not folder:
        require_free(encoder.run)
        of_fit = divide_fit_options(data, labels, test, kept_rules(encoder, options))[2]
    contents = encoder.open(dataset)[1].contents
    contents.require_apart(folder)
    contents.require_apart(table, "--predictions")

    found, scores = fit_beside_baselines(encoder, next(iter(rivals), None), dataset, of_fit)
    if sgd_epochs:
        scores["sgd"] = _sgd_scores(found, sgd_epochs, of_fit.seed)
    if home := folder or encoder.run:
        Classifier(run).keep(found, scores).save(home, overwrite=overwrite and bool(folder))
    else:
        logger.info("No classifier was saved. To keep one for predict, add --out RUN.")
    if table:
        write_scored(table, found.assessment, found.ids)
    return scores


def _sgd_scores(found: Fit, epochs: int, seed: int) -> dict[str, float]:
    """It takes too long to cross-validate, so without a test set it has a fifth of the groups."""
    task, sources = found.assessment.task, [part.source for part in found.parts]
    require(task.target.kind == "classes", "target", task.target.kind, "classes for the SGD probe")
    with silenced():  # The notices have been given.
        images = LabelledImages.prepare(
            found.encoder.extractor(), sources[0], sources[1] if task.has_test_set else None, seed
        )
    probe = SgdProbe(found.encoder, ["backbone"], epochs, seed)
    return {**probe.score(replace(images, task=task))["backbone"], "epochs": epochs}
