"""The tables of predictions that `predict`, `fit` and `probe` write."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neural_harmonics.array_types import Mask, Matrix
from neural_harmonics.classify.targets import Target
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.errors import counted
from neural_harmonics.features.writing import PREDICTION_SUFFIXES, write_columns
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.tables.writing import output_path

if TYPE_CHECKING:
    from neural_harmonics.classify.assessment import Assessment


def predictions_path(file: PathLike | None, overwrite: bool, dataset: Dataset) -> Path | None:
    if file is None:
        return None
    return output_path(file, PREDICTION_SUFFIXES, overwrite, "--predictions", dataset.inputs)


def write_scored(path: Path, assessment: "Assessment", ids: Sequence[str]) -> None:
    """Write the predictions that a score comes from, each beside its label."""
    task, rows = assessment.task, assessment.rows
    texts = {"id": [ids[row] for row in rows], "truth": task.target.spell(task.labels[rows])}
    write_predictions(path, task.target, texts, assessment.outputs, assessment.to_review)


def write_predictions(
    path: Path,
    target: Target,
    texts: Mapping[str, Sequence[object]],
    outputs: Matrix,
    to_review: Mask | None,
    **last: Matrix,
) -> None:
    if target.kind == "number":
        names, numbers = ["value"], [outputs]
    else:
        texts = {**texts, "label": target.spell(target.decide(outputs))}
        texts |= {} if to_review is None else {"review": to_review.tolist()}
        names = ["confidence", *(f"p_{name}" for name in target.names)]
        numbers = [target.confidences(outputs), outputs]
    table = np.column_stack([*numbers, *last.values()]).astype(np.float32)
    write_columns(path, texts, [*names, *last], table)
    logger.info(f"Wrote {counted(len(outputs), 'prediction')} to {path}.")
