"""The plot that `eigenmap` writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from neural_harmonics.array_types import Matrix
from neural_harmonics.display.charts import (
    COLOURS,
    draw_eigenvalues,
    draw_legend,
    draw_points,
    figure,
)
from neural_harmonics.files import atomic_write


def write_eigenmap_plot(
    path: Path, coordinates: Matrix, eigenvalues: Matrix, texts: Mapping[str, Sequence[str]]
) -> None:
    """Plot the first two coordinates, coloured by `label` or by a column with few values."""
    most = min(2 * len(COLOURS), len(coordinates) // 2)
    few = (cells for cells in texts.values() if 2 <= len(set(cells)) <= most)
    is_flat = coordinates.shape[1] == 1
    second = np.arange(len(coordinates)) if is_flat else coordinates[:, 1]
    with figure(11, 4.8) as drawn, atomic_write(path) as scratch:
        points, spectrum = drawn.subplots(1, 2, width_ratios=(5, 2), gridspec_kw={"wspace": 0.08})
        classes = texts.get("label") or texts.get("cluster") or next(few, ())
        if legend := draw_points(points, np.column_stack([coordinates[:, 0], second]), classes):
            draw_legend(points, legend)
        points.set(xlabel="h1", ylabel="row" if is_flat else "h2")
        draw_eigenvalues(spectrum, eigenvalues)
        drawn.savefig(scratch, format="png", dpi=130)
