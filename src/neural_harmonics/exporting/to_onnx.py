"""One ONNX file, from images in [0, 1] to the backbone's features."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch

from neural_harmonics.errors import HarmonicsError, missing_extra
from neural_harmonics.exporting.checking import description, require_same_features, trial_images
from neural_harmonics.files import HEADER_KEY, atomic_write
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.tables.writing import output_path

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
_INPUT, _OUTPUT = "images", "embeddings"


def export_onnx(encoder: Encoder, path: Path, overwrite: bool) -> str:
    """Return a line on how to use it."""
    if not all(map(find_spec, _PACKAGES)):
        raise missing_extra("ONNX export", "onnx", " ".join(_PACKAGES))
    import onnxruntime

    output_path(path, [".onnx"], overwrite)
    graph = _traced(encoder).model_proto
    graph.metadata_props.add(key=HEADER_KEY, value=json.dumps(description(encoder)))
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, which name the exporter's own folders.
    content = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    require_same_features(encoder, lambda x: session.run(None, {_INPUT: x.numpy()})[0], "ONNX")
    with atomic_write(path) as scratch:
        scratch.write_bytes(content)
    shape = ", ".join(map(str, trial_images(encoder, 1).shape[1:]))
    return f"It takes `{_INPUT}`, float32 (N, {shape}) from 0 to 1, and gives `{_OUTPUT}`."


def _traced(encoder: Encoder) -> torch.onnx.ONNXProgram:
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                encoder.to(memory_format=torch.contiguous_format),
                (trial_images(encoder, 2),),
                input_names=[_INPUT],
                output_names=[_OUTPUT],
                dynamic_shapes=({0: "N"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise HarmonicsError(f"torch cannot write this backbone as ONNX: {reason}") from error
    finally:
        log.setLevel(level)
    assert program is not None
    return program
