"""One ONNX file, from images in [0, 1] to the backbone's features, and perhaps to classes."""

import json
import logging
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neural_harmonics.array_types import Floats, as_float32
from neural_harmonics.classify.head import Head
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.errors import HarmonicsError, missing_extra
from neural_harmonics.exporting.checking import description, require_same_outputs, trial_images
from neural_harmonics.exporting.squaring import INPUT, SQUARES, taking_any_size
from neural_harmonics.files import HEADER_KEY, write_bytes
from neural_harmonics.logs import log_level
from neural_harmonics.models.encoder import Encoder
from neural_harmonics.tables.writing import output_path

_PACKAGES = ("onnx", "onnxruntime", "onnxscript")
# Protocol buffers stop at 2 GiB, and the graph needs some of that.
_MOST_BYTES = 2**31 - 2**26


class _Novelty(nn.Module):
    def __init__(self, novelty: Novelty) -> None:
        super().__init__()
        self._is_by_angle, self._count = bool(novelty.is_by_angle), novelty.neighbours
        self.reference = nn.Buffer(torch.tensor(novelty.reference))
        lengths = np.square(as_float32(novelty.reference)).sum(1) / 2
        self.origin, self.unit, self.lengths, self.spacings, self.ranked = _buffers(
            novelty.centre, novelty.spread, lengths, novelty.spacings, novelty.scores
        )

    def forward(self, features: Tensor) -> Tensor:
        points = nn.functional.normalize(features) if self._is_by_angle else features
        points, reference = (points - self.origin) / self.unit, self.reference.float()
        nearest = (points @ reference.T - self.lengths).topk(self._count).indices
        distances = (reference[nearest] - points[:, None]).square().sum(2).sqrt()
        scores = distances.mean(1) / self.spacings[nearest].mean(1).sqrt()
        return (self.ranked < scores[:, None]).float().mean(1)


class _Classifying(nn.Module):
    def __init__(self, encoder: Encoder, head: Head) -> None:
        super().__init__()
        self.scaling, self.summariser = encoder.scaling, encoder.summariser([])
        self._kind, self._width = head.target.kind, encoder.num_features
        levelling = encoder.levelling()
        self.levelling = None if levelling is None else _buffers(levelling)[0]
        # The exporter names constants for their operators, so a buffer called `mean` would clash.
        self.centre, self.spread, self.weights = _buffers(head.mean, head.std, head.weights)
        self.novelty = head.novelty and _Novelty(head.novelty)
        self._least_confidence = head.rules.least_confidence

    def forward(self, images: Tensor) -> list[Tensor]:
        summaries = self.summariser(self.scaling.standardise(images))
        features = summaries if self.levelling is None else summaries @ self.levelling
        outputs = (features - self.centre) / self.spread @ self.weights[:-1] + self.weights[-1]
        if self._kind != "number":
            outputs = outputs.softmax(1) if self._kind == "classes" else outputs.sigmoid()
        found = [outputs, features]
        if self.novelty:
            found.append(self.novelty(summaries[:, : self._width]))
        if self._least_confidence is not None:
            of_tags = torch.maximum(outputs, 1 - outputs).log().sum(1).exp()
            sureness = outputs.amax(1) if self._kind == "classes" else of_tags
            found.append(sureness < self._least_confidence)
        return found


def _buffers(*arrays: NDArray[Any]) -> list[Tensor]:
    return [nn.Buffer(torch.tensor(array, dtype=torch.float32)) for array in arrays]


def export_onnx(
    encoder: Encoder, path: Path, overwrite: bool, classifier: Head | None = None
) -> str:
    """Write the ONNX file, and return a line on how to use it."""
    module: nn.Module = encoder
    about, outputs = description(encoder), ["embeddings"]
    if classifier:
        module, target = _Classifying(encoder, classifier), classifier.target
        about |= {"target": target.kind, "classes": target.names, **classifier.rules.asked}
        outputs.insert(0, "values" if target.kind == "number" else "probabilities")
        outputs += ["novelty"] * bool(classifier.novelty) + ["review"] * bool(
            classifier.rules.accuracy
        )
    check = partial(require_same_outputs, encoder, kind="ONNX", classifier=classifier)
    return write_onnx(module, encoder, about, outputs, check, path, overwrite)


def write_onnx(
    module: nn.Module,
    encoder: Encoder,
    about: dict[str, object],
    outputs: list[str],
    check: Callable[[Callable[[Tensor], Sequence[Floats]]], None],
    path: Path,
    overwrite: bool,
) -> str:
    """`module` takes the encoder's images, and `check` is given what runs the file."""
    if not all(map(find_spec, _PACKAGES)):
        raise missing_extra("ONNX export", "onnx", " ".join(_PACKAGES))
    import onnxruntime

    output_path(path, [".onnx"], overwrite)
    module.to(memory_format=torch.contiguous_format).eval()
    if (size := sum(each.nbytes for each in module.state_dict().values())) > _MOST_BYTES:
        raise HarmonicsError(
            f"{encoder.name} has {size / 1e9:.1f} GB of weights, and an ONNX file holds "
            f"{_MOST_BYTES / 1e9:.1f} GB. Choose a smaller one, or train one with it as --teacher."
        )
    graph = _traced(module, trial_images(encoder, 2), outputs).model_proto
    graph = taking_any_size(graph, how := encoder.preprocessing)
    graph.metadata_props.add(key=HEADER_KEY, value=json.dumps(about))
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, which name the exporter's own folders.
    content = graph.SerializeToString()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    check(lambda images: session.run(None, {INPUT: images.numpy()}))
    write_bytes(path, content)
    gives = ", ".join(f"`{name}`" for name in outputs)
    return f"It takes `{INPUT}`, float32 (N, {how.channels}, H, W) from 0 to 1, and gives {gives}."


def _traced(module: nn.Module, images: Tensor, outputs: list[str]) -> torch.onnx.ONNXProgram:
    log = logging.getLogger("torch.onnx")
    try:
        with log_level(logging.ERROR, log), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module,
                (images,),
                input_names=[SQUARES],
                output_names=outputs,
                dynamic_shapes=({0: "N"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise HarmonicsError(f"torch cannot write this backbone as ONNX: {reason}") from error
    assert program is not None
    return program
