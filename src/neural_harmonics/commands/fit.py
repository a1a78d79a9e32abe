"""`harmonics fit`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from neural_harmonics.data.dataset import Data, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.display.predictions import predictions_path, write_scored
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.files import PathLike
from neural_harmonics.models.opening import (
    EncoderLike,
    EncoderOptions,
    default_unless,
    open_encoder,
)
from neural_harmonics.options import convert
from neural_harmonics.pipeline.classifier import Classifier, will_adapt
from neural_harmonics.pipeline.detector import USUAL_FALSE_ALARMS, Detector
from neural_harmonics.pipeline.earlier import kept_false_alarms, kept_rules
from neural_harmonics.pipeline.fit_options import FitOptions, divide_fit_options
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.pipeline.storing import claim_run, is_home, require_free
from neural_harmonics.runs.files import read_scores

_FOR_CLASSIFIERS = ("target", "decimal", "balanced", "recall", "accuracy", "any")


def fit(
    data: Data,
    out: PathLike | None = None,
    *,
    labels: Labels | None = None,
    test: Data | None = None,
    predictions: PathLike | None = None,
    encoder: EncoderLike | None = None,
    adapt: bool | None = None,
    normal: bool = False,
    false_alarms: float | None = None,
    overwrite: bool = False,
    **options: Annotated[Any, FitOptions, EncoderOptions, DataOptions, ReadOptions],
) -> Classifier | Detector:
    """Fit a classifier to a few labels, score it with an interval, and save it.

    The labels are completed over the images that have none. The first line of the result is the
    accuracy to quote. With --normal it needs no labels, and fits a detector to good images alone.

    Args:
        data: A folder of images, a table of paths, a zip, tar, .npy, .npz, HDF5 or Parquet file,
            or cifar10, cifar100 or fashion-mnist. From Python, also a `Dataset`, or anything that
            one takes.
        out: The run's folder, for the encoder, the classifier and a report. If it is the run that
            `encoder` names, the classifier is added to it. From Python it may be left out.
        labels: A CSV, TSV, xlsx, Parquet or JSON table with a path and a label, and perhaps a
            group and a split. It may cover only some of the images, and may be repeated. Or
            points and polygons on scenes, in GeoJSON or GeoPackage. By default, the data's own
            labels, such as its folders. From Python, also one for each image.
        test: Labelled images to score on. By default the test split of `data`. With neither, the
            labels are cross-validated or, of more than 2,000, a fifth is held out.
        predictions: A .csv or .parquet file for the predictions that the score comes from.
        encoder: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. By default facebook/dinov2-small, which is downloaded once.
        adapt: Whether to adapt the encoder to the images first, where that is shown to help: true
            or false. By default, only the default encoder is adapted.
        normal: Every image is a good one. Fit a detector, which flags images that are unlike them.
            A test set then has good images and bad ones, in classes such as good and scratch.
        false_alarms: With normal, the share of new good images that may be flagged. By default,
            0.05, or that of the detector in a run that is both `encoder` and `out`.
        overwrite: Replace a run that `out` already holds, and `predictions`.
        **options: Those of `Classifier`, of the encoder and of `Dataset`.

    Returns:
        The fitted classifier, or with `normal` a `Detector`. `--json` prints its `evaluation_`.
    """
    dataset, of_encoder, of_fit = divide_fit_options(data, labels, test, options)
    stated = {"adapt": adapt} | {name: options.get(name) for name in _FOR_CLASSIFIERS}
    if normal := convert("normal", normal, bool):
        for name, value in stated.items():
            require(not value, name, value, "left out with normal")
    elif false_alarms is not None:
        raise HarmonicsError("--false-alarms is for a detector. Add --normal, or leave it out.")
    table = predictions_path(predictions, overwrite, dataset)
    adapts = not normal and will_adapt(encoder, adapt)
    folder = None
    if out is not None and dataset.has_shapes and is_home(out, encoder) and _is_of_patches(out):
        overwrite = True  # The shapes decide the encoder's last layer, so the whole run is new.
    elif out is not None and (adapts or dataset.has_shapes or not is_home(out, encoder)):
        folder = claim_run(out, overwrite, encoder).path
    model = open_encoder(default_unless(encoder), of_encoder)
    if model.run and out is not None and not folder:
        require_free(model.run)
        if not normal:
            of_fit = divide_fit_options(data, labels, test, kept_rules(model, options))[2]
        elif false_alarms is None:
            false_alarms = kept_false_alarms(model.run)
    images = dataset.without_tables() if dataset.has_shapes and not normal else dataset
    contents = model.open(images, images is not dataset, uses_labels=not normal)[1].contents
    contents.require_apart(folder)
    contents.require_apart(table, "--predictions")

    if normal:
        rate = USUAL_FALSE_ALARMS if false_alarms is None else false_alarms
        detector = Detector(
            encoder, false_alarms=rate, max_images=of_fit.max_images, seed=of_fit.seed
        )
        detected = detector.fit_with(model, dataset)
        if out is not None:
            detector.save(out, overwrite=overwrite)
        if table:
            detected.write_scored(table)
        return detector
    found = Fit.of(model, dataset, of_fit, adapts)
    classifier = Classifier(encoder, adapt=adapt, **asdict(of_fit)).keep(found)
    if out is not None:
        classifier.save(out, overwrite=overwrite)
    if table:
        write_scored(table, found.assessment, found.ids)
    return classifier


def _is_of_patches(run: PathLike) -> bool:
    scores = read_scores(Path(run).expanduser()) or {}
    return bool(scores.get("classifier", {}).get("of_patches"))
