"""One ONNX file, from images in [0, 1] to which are anomalous, and where."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from neural_harmonics.array_types import Floats
from neural_harmonics.classify.bank import Bank, scores_of, worst_count
from neural_harmonics.classify.stored import NORMAL
from neural_harmonics.exporting.checking import description, require_close, trial_images
from neural_harmonics.exporting.to_onnx import write_onnx
from neural_harmonics.models.encoder import Encoder


class _Detecting(nn.Module):
    def __init__(self, encoder: Encoder, bank: Bank) -> None:
        super().__init__()
        self.scaling, self.patches = encoder.scaling, encoder.patches()
        self.reference, self._threshold = nn.Buffer(torch.tensor(bank.reference)), bank.threshold

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        grids = nn.functional.normalize(self.patches(self.scaling.standardise(images)), dim=-1)
        distances = (1 - (grids @ self.reference.T).amax(-1)).clamp_min(0)
        scores = distances.flatten(1).topk(worst_count(grids.shape[1])).values.mean(1)
        return scores > self._threshold, scores, distances


def export_detector(encoder: Encoder, bank: Bank, path: Path, overwrite: bool) -> str:
    """Write the ONNX file, and return a line on how to use it."""

    @torch.no_grad()
    def check(exported: Callable[[Tensor], Sequence[Floats]]) -> None:
        for images in (trial_images(encoder, count) for count in (1, 3)):
            grids = encoder.patches()(encoder.standardise(images)).numpy()
            distances = np.stack([*map(bank.distances, grids)])
            _, *found = map(torch.as_tensor, exported(images))
            for ours, own in zip(found, (scores_of(distances), distances), strict=True):
                require_close(ours, torch.tensor(own), "ONNX", "the detector's own scores", least=1)

    about = description(encoder) | {"target": NORMAL, "threshold": bank.threshold}
    outputs = ["anomalous", "scores", "heatmaps"]
    return write_onnx(_Detecting(encoder, bank), encoder, about, outputs, check, path, overwrite)
