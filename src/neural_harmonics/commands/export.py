"""`harmonics export`."""

from pathlib import Path
from typing import Literal

from neural_harmonics.exporting.to_onnx import export_onnx
from neural_harmonics.exporting.to_timm import export_timm
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import EncoderState, load
from neural_harmonics.options import validate_arguments

_EXPORTERS = {"timm": export_timm, "onnx": export_onnx}


@validate_arguments
def export(
    run: PathLike | Encoder,
    out: PathLike,
    *,
    format: Literal["timm", "onnx"],
    overwrite: bool = False,
) -> Path:
    """Write a run's backbone for timm or for ONNX runtimes.

    The export needs nothing of this package. It is opened again and compared with the encoder
    before it is kept.

    Args:
        run: A folder that train wrote. From Python, also an encoder that is already open.
        out: A folder for timm, or a .onnx file.
        format: timm, for a run whose backbone is a timm model, or onnx, which suits any backbone.
        overwrite: Replace an export that `out` already holds.

    Returns:
        The path of the export.
    """
    # Exporting changes the memory layout, so an encoder that is already open is copied.
    encoder = (
        EncoderState.of(run).build_like(run)
        if isinstance(run, Encoder)
        else load(run, device="cpu")
    )
    path = Path(out).expanduser()
    usage = _EXPORTERS[format](encoder, path, overwrite)
    logger.info(f"Wrote {path}. {usage}")
    return path
