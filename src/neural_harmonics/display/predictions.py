"""The table of predictions that `predict` and `probe` write."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from neural_harmonics.array_types import Matrix
from neural_harmonics.classify.targets import Target
from neural_harmonics.data.sources.base import Texts
from neural_harmonics.features.writing import write_columns
from neural_harmonics.logs import logger


def write_predictions(
    path: Path, target: Target, texts: Mapping[str, Texts], outputs: Matrix, **last: Matrix
) -> None:
    if target.kind == "number":
        names, numbers = ["value"], [outputs]
    else:
        texts = {**texts, "label": target.spell(target.decide(outputs))}
        names = ["confidence", *(f"p_{name}" for name in target.names)]
        numbers = [target.confidences(outputs), outputs]
    table = np.column_stack([*numbers, *last.values()]).astype(np.float32)
    write_columns(path, texts, [*names, *last], table)
    logger.info(f"Wrote {len(outputs):,} predictions to {path}.")
