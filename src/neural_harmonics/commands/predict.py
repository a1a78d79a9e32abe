"""`harmonics predict`."""

import os
from typing import TYPE_CHECKING, Annotated, Any, Union

from neural_harmonics.classify.stored import holds_a_detector
from neural_harmonics.data.dataset import Data, Dataset
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.errors import HarmonicsError
from neural_harmonics.features.runtime import Library
from neural_harmonics.features.writing import PREDICTION_SUFFIXES
from neural_harmonics.files import PathLike
from neural_harmonics.models.base import BaseEncoder
from neural_harmonics.models.opening import EncoderOptions, as_stated, open_encoder
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.flagging import Flagger, flag_all
from neural_harmonics.pipeline.predicting import Grain, Predictions, predict_all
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
        map: With tiles, a .png file for a picture of the classes over the scene. Or a .tif file,
            for the classes in the scene's coordinates, with that picture beside it.
        grain: Whether the map has a class for each patch, or for each tile. auto takes patches
            where the encoder has enough of them.
        heatmaps: A folder that shows the evidence for each image's class or, for a detector, where
            it is unusual. It gets ID.png to look at, and ID.npy with a value for each pixel.
        device: auto, cpu, cuda or cuda:N.
        runtime: What runs the network on a CPU: auto, openvino or torch. With torch, every image is
            seen at the full size, so doubtful ones may change class.
        overwrite: Replace `out`, the map and the heat maps if they exist.
        **options: Those of `Dataset`. By default, images are read as they were for fitting.

    Returns:
        `ids`, `labels`, `confidences` and `novelty`, with one entry an image, and `probabilities`,
            an array with a column for each of `classes`. For a number, `ids`, `values` and
            `novelty`. For a detector, `ids`, `labels`, `scores` and `novelty`.
    """
    if grain != "auto" and map is None:
        raise HarmonicsError("--grain is for a map. Add --map, or leave it out.")
    dataset, path = Dataset.of(data, **options), None
    if out is not None:
        path = output_path(out, PREDICTION_SUFFIXES, overwrite, inputs=dataset.inputs)
    stated = EncoderOptions(device=device, runtime=runtime)
    predictor: Predictor | Flagger
    if isinstance(run, str | os.PathLike | BaseEncoder):
        require_run(run)
        encoder = open_encoder(run, stated)
        predictor = (Flagger if holds_a_detector(encoder.run) else Predictor).read(encoder)
    else:
        predictor = run.predictor()._replace(encoder=as_stated(run.encoder_, stated))
    if isinstance(predictor, Predictor):
        return predict_all(predictor, dataset, path, map, heatmaps, grain, overwrite)
    if grain == "patch":
        raise HarmonicsError("A detector's map flags whole tiles. Its --heatmaps are finer.")
    return flag_all(predictor, dataset, path, map, heatmaps, overwrite)
