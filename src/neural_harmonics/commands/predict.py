"""`harmonics predict`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Union

from neural_harmonics.classify.stored import ANOMALOUS, holds_a_detector
from neural_harmonics.data.dataset import Data, Dataset, Labels
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.base import label_text
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.runtime import Library
from neural_harmonics.features.writing import PREDICTION_SUFFIXES
from neural_harmonics.files import PathLike
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.opening import EncoderOptions, as_stated, open_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.flagging import Flagger, flag_all
from neural_harmonics.pipeline.predicting import Grain, Outputs, Predictions, predict_all
from neural_harmonics.pipeline.predictor import Predictor, require_run
from neural_harmonics.tables.writing import output_path

if TYPE_CHECKING:
    from neural_harmonics.pipeline.classifier import Classifier
    from neural_harmonics.pipeline.detector import Detector


@validate_arguments
def predict(
    run: Union[PathLike, BaseEncoder, "Classifier", "Detector"],
    data: Data,
    out: PathLike | None = None,
    *,
    groups: PathLike | None = None,
    labels: Labels | None = None,
    any: str | None = None,
    map: PathLike | None = None,
    grain: Grain = "auto",
    heatmaps: PathLike | None = None,
    device: str = "auto",
    runtime: Library = "auto",
    overwrite: bool = False,
    **options: Annotated[Any, DataOptions, ReadOptions],
) -> Predictions:
    """Classify images with a run's classifier, or flag them with its detector.

    Args:
        run: A folder that holds a classifier or a detector, from fit or probe. From Python, also a
            `Classifier`, a `Detector`, or an `Encoder` that was loaded from such a folder.
        data: Images in any form that fit takes. Every split is classified.
        out: A .csv or .parquet file: id, label, confidence, a probability for each class, and
            novelty. For a number, it has id, value and novelty. For a detector, it has id, label,
            score and novelty.
        groups: A .csv or .parquet file with a row for each patient, slide or scene: group, images,
            label and confidence. Groups come from `group_pattern`, from `labels`, or from tiles.
        labels: A table with the group of each image, as fit takes. It needs no labels.
        any: A group has this class if any of its images has. With none, their mean decides. By
            default it is as for the fit.
        map: With tiles, a .png file for a picture of the classes over the scene. Or a .tif file,
            for the classes in the scene's coordinates, with that picture beside it.
        grain: Whether the map has a class for each patch, or for each tile. auto takes patches
            where the encoder has enough of them.
        heatmaps: A folder that shows the evidence for each image's class or, for a detector, where
            it is unusual. It gets ID.png to look at, and ID.npy with a value for each pixel.
        device: auto, cpu, cuda or cuda:N.
        runtime: What runs the network on a CPU: auto, openvino or torch. With torch, every image is
            seen at the full size, so doubtful ones may change class.
        overwrite: Replace `out`, `groups`, the map and the heat maps if they exist.
        **options: Those of `Dataset`. By default, images are read as they were for fitting.

    Returns:
        `ids`, `labels`, `confidences` and `novelty`, with one entry an image, and `probabilities`,
            an array with a column for each of `classes`. For a number, `ids`, `values` and
            `novelty`. For a detector, `ids`, `labels`, `scores` and `novelty`. A classifier adds
            whether the images have `drifted` and, if it was fitted for an accuracy, `review`.
    """
    if grain != "auto" and map is None:
        raise HarmonicsError("--grain is for a map. Add --map, or leave it out.")
    dataset, path = Dataset.of(data, labels, **options), None
    if out is not None:
        path = output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=dataset.inputs)
    if groups is not None:
        require(bool(Path(groups).suffix), "groups", groups, "a file to write, such as groups.csv")
        groups = output_path(groups, PREDICTION_SUFFIXES, overwrite, "--groups", dataset.inputs)
        if path and path.resolve() == groups.resolve():
            raise HarmonicsError("--out and --groups name one file. Give each its own.")
    elif any is not None:
        raise HarmonicsError("--any is for the answers of groups. Add --groups, or leave it out.")
    wanted = Outputs(path, groups, map, heatmaps, overwrite)
    stated = EncoderOptions(device=device, runtime=runtime)
    predictor: Predictor | Flagger
    if isinstance(run, str | os.PathLike | BaseEncoder):
        require_run(run)
        encoder = open_encoder(run, stated)
        predictor = (Flagger if holds_a_detector(encoder.run) else Predictor).read(encoder)
    else:
        predictor = run.predictor()._replace(encoder=as_stated(run.encoder_, stated))
    if isinstance(predictor, Predictor):
        return predict_all(predictor, dataset, wanted, grain, label_text(any))
    if grain == "patch":
        raise HarmonicsError("A detector's map flags whole tiles. Its --heatmaps are finer.")
    require(any in (None, ANOMALOUS), "any", any, f"{ANOMALOUS}, for a detector")
    return flag_all(predictor, dataset, wanted)
