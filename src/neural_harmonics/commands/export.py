"""`harmonics export`."""

from pathlib import Path
from typing import Literal

from neural_harmonics.classify.stored import holds_a_detector
from neural_harmonics.data.resizing import Fit
from neural_harmonics.errors import require
from neural_harmonics.exporting.to_onnx import export_onnx
from neural_harmonics.exporting.to_timm import export_timm
from neural_harmonics.files import PathLike, require_not_replaced
from neural_harmonics.logs import logger
from neural_harmonics.models.loading import as_encoders
from neural_harmonics.models.opening import EncoderLike, EncoderOptions
from neural_harmonics.models.storage import EncoderState
from neural_harmonics.options import validate_arguments
from neural_harmonics.pipeline.classifier import Classifier
from neural_harmonics.pipeline.detector import Detector
from neural_harmonics.runs.files import CLASSIFIER_FILE


@validate_arguments
def export(
    run: EncoderLike,
    out: PathLike,
    *,
    format: Literal["timm", "onnx"],
    classifier: bool = False,
    overwrite: bool = False,
    image_size: int | None = None,
    fit: Fit | None = None,
) -> Path:
    """Write an encoder's backbone for timm or ONNX, or a whole classifier for ONNX.

    The export needs nothing of this package. It is opened again and compared with the encoder
    before it is kept.

    Args:
        run: A run's folder, or a published model: a timm name, a Hugging Face repository or a
            folder laid out like one. From Python, also an `Encoder`.
        out: A folder for timm, or a .onnx file.
        format: timm, for a backbone that is a timm model, or onnx, which suits any backbone.
        classifier: With onnx, add the run's classifier, to give `probabilities` and
            `novelty`, or its detector.
        overwrite: Replace an export that `out` already holds.
        image_size: For a published model, the side of the images that it sees. By default, its own.
        fit: For a published model, how images become square in place of its makers' way: stretch,
            crop, pad or fold.

    Returns:
        The path of the export.
    """
    require(format == "onnx" or not classifier, "format", format, "onnx to hold a classifier")
    (encoder,) = as_encoders([run], EncoderOptions(device="cpu", image_size=image_size, fit=fit))
    require_not_replaced(path := Path(out).expanduser(), [encoder.run or encoder.name])
    if classifier:
        kind = Detector if holds_a_detector(encoder.run) else Classifier
        kind.load(encoder).export(path, overwrite=overwrite)
    else:
        if encoder is run:  # Exporting changes its device and memory layout.
            encoder = EncoderState.of(encoder).build_like(encoder)
        write = export_onnx if format == "onnx" else export_timm
        logger.info(f"Wrote {path}. {write(encoder, path, overwrite)}")
        if format == "onnx" and encoder.run and (encoder.run / CLASSIFIER_FILE).exists():
            logger.info("That is the encoder alone. For what was fitted to it, add --classifier.")
    if format == "timm" and (how := encoder.preprocessing).fit in ("fold", "pad"):
        logger.info(
            f"Make images square as it does, by {how.fit}. An ONNX file would do that itself."
        )
    return path
