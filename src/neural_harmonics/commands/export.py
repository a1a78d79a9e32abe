"""`harmonics export`."""

from pathlib import Path
from typing import Literal

from neural_harmonics.console import say
from neural_harmonics.errors import unknown
from neural_harmonics.exporting.to_onnx import export_onnx
from neural_harmonics.exporting.to_timm import export_timm
from neural_harmonics.files import PathLike
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.models.storage import load, pack, unpack
from neural_harmonics.options import CUSTOM

_EXPORTERS = {"timm": export_timm, "onnx": export_onnx}


def export(
    run: PathLike | Encoder,
    out: PathLike,
    *,
    format: Literal["timm", "onnx"],
    overwrite: bool = False,
) -> Path:
    """Write a run's backbone in a form that opens without this package, and return its path.

    The export is opened again and compared with the encoder before it is kept.

    Args:
        run: A run's folder, or an encoder that is already open.
        out: A folder for timm, or a .onnx file.
        format: timm, for `timm.create_model("local-dir:…")`, or onnx, which suits any backbone.
        overwrite: Replace an export that `out` already holds.
    """
    if format not in _EXPORTERS:
        raise unknown("format", format, _EXPORTERS)
    if isinstance(run, Encoder):
        own_module = run.backbone if run._blueprint["kind"] == CUSTOM else None
        encoder = unpack(pack(run), run.run, own_module)
    else:
        encoder = load(run, device="cpu")
    path = Path(out).expanduser()
    usage = _EXPORTERS[format](encoder, path, overwrite)
    say(f"Wrote {path}. {usage}")
    return path
