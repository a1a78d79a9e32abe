"""`harmonics eigenmap`."""

from collections.abc import Sequence
from os.path import isfile
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from neural_harmonics.array_types import Matrix
from neural_harmonics.display.eigenmap import write_eigenmap_plot
from neural_harmonics.errors import HarmonicsError, abbreviate, require
from neural_harmonics.features.reading import Vectors, name_of, read_vectors
from neural_harmonics.features.writing import write_columns
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger, warnings_to_log
from neural_harmonics.options import validate_arguments
from neural_harmonics.spectral.clustering import spectral_clusters
from neural_harmonics.spectral.estimators import DiffusionMap, LaplacianEigenmaps
from neural_harmonics.spectral.graphs import fingerprints
from neural_harmonics.tables.numeric import TableOptions
from neural_harmonics.tables.writing import output_path

# Columns whose deviations differ by more than this factor are probably in different units.
_UNEVEN_SCALES = 30
_EIGENVALUES_PLOTTED = 10
_MOST_EDGES, _USUAL_NEIGHBOURS = 20_000_000, 100
_MOST_CODES = 10


@validate_arguments
def eigenmap(
    table: PathLike | ArrayLike,
    out: PathLike | None = None,
    *,
    dims: int = 2,
    clusters: int | None = None,
    neighbours: int = 15,
    method: Literal["laplacian", "diffusion"] = "laplacian",
    distance: Literal["euclidean", "standardised", "cosine"] = "euclidean",
    overwrite: bool = False,
    **reading: Annotated[Any, TableOptions],
) -> Matrix:
    """Give each row of a table spectral coordinates, and plot them.

    Args:
        table: A CSV, TSV, xlsx or Parquet table, or a .npy, .npz or .safetensors file. From
            Python, also an array.
        out: A .csv or .parquet file, for the text columns and then h1, h2, and so on. From
            Python it may be left out, and then nothing is written.
        dims: Coordinates for each row.
        clusters: Also divide the rows into this many clusters, in a column named cluster.
        neighbours: Each row is joined to this many of its nearest.
        method: laplacian for Laplacian eigenmaps, or diffusion for a diffusion map.
        distance: euclidean; standardised, for columns in different units; or cosine, for
            embeddings.
        overwrite: Replace `out`, and the .png file of the same name, if they exist.
        **reading: `columns`, `ignore`, `header`, `decimal` or `sheet`.

    Returns:
        The coordinates, of shape (rows, dims).
    """
    require(dims >= 1, "dims", dims, "1 or more")
    require(neighbours >= 1, "neighbours", neighbours, "1 or more")
    require(clusters is None or clusters >= 2, "clusters", clusters, "2 or more")
    if out is not None:
        path = output_path(out, [".csv", ".parquet"], overwrite, inputs=[table])
        plot = output_path(path.with_suffix(".png"), [".png"], overwrite)
    elif clusters:
        raise HarmonicsError("The clusters are written to a file, so give `out` too.")
    vectors, name = read_vectors(table, reading), name_of(table)
    edges = min(neighbours, len(vectors.values)) * len(vectors.values)
    if edges > _MOST_EDGES and neighbours > _USUAL_NEIGHBOURS:
        raise HarmonicsError(
            f"That graph would have {edges:,} edges, over the limit of {_MOST_EDGES:,}. "
            "Lower --neighbours."
        )
    names = [f"h{k}" for k in range(1, dims + 1)]
    if out and (taken := {*names, *(["cluster"] if clusters else [])} & set(vectors.texts)):
        raise HarmonicsError(f"{name} has a column {taken.pop()}, as the output will. Rename it.")

    points = _points(name, vectors, distance)
    distinct, wanted = len(set(fingerprints(points))), clusters or 1
    require(wanted <= distinct, "clusters", clusters, f"at most the {distinct:,} distinct rows")
    model = (LaplacianEigenmaps if method == "laplacian" else DiffusionMap)(
        max(dims, wanted - 1, min(_EIGENVALUES_PLOTTED, distinct // 2)),
        n_neighbors=neighbours,
        affinity="von_mises_fisher" if distance == "cosine" else "gaussian",
    )
    with warnings_to_log():
        embedding = model.fit_transform(points)
    coordinates, texts = embedding[:, :dims], {**vectors.texts}
    if out is None:
        return coordinates
    if clusters:
        numbers = spectral_clusters(embedding, clusters)
        texts["cluster"] = [str(number + 1) for number in numbers]
        logger.info(f"The clusters have {abbreviate(np.bincount(numbers).tolist(), 20)} rows.")
    write_columns(path, texts, names, coordinates)
    shown = {"cluster": texts["cluster"]} if clusters else texts
    _warn_if_among_images(plot, vectors)
    write_eigenmap_plot(plot, coordinates, model.eigenvalues_, shown)
    logger.info(
        f"Wrote {dims} coordinates of {len(coordinates):,} rows to {path}, and a plot to {plot}."
    )
    return coordinates


def _warn_if_among_images(plot: Path, vectors: Vectors) -> None:
    """Warn if the plot lies among the images. The ids that `embed` wrote show where they are."""
    for first in vectors.texts.get("id", ())[:1]:
        for folder in plot.absolute().parents:
            if Path(first).suffix and not Path(first).is_absolute() and isfile(folder / first):  # noqa: PTH113
                logger.warning(
                    f"{plot} is among the images that were embedded, and will be taken for one of "
                    "them. Move it, or choose an --out elsewhere."
                )
                return


def _points(table: str, vectors: Vectors, distance: str) -> Matrix:
    points = np.asarray(vectors.values, np.float64)
    require(len(points) > 1, f"The number of rows in {table}", len(points), "2 or more")
    vectors.require_finite(table)
    varies = np.ptp(points, axis=0) > 0
    _warn_of_codes(points, vectors.names)
    scales = np.where(varies, points.std(0), np.nan)
    if distance == "standardised":
        return points / np.nan_to_num(scales, nan=np.inf)
    if vectors.names and varies.any():
        ratio = np.nanmax(scales) / np.nanquantile(scales, 0.5, method="lower")
        if ratio > _UNEVEN_SCALES:
            widest = vectors.names[int(np.nanargmax(scales))]
            logger.warning(
                f"Column {widest} varies {ratio:,.0f} times as much as a typical one, so it sets "
                "the distances. If units differ, pass --distance standardised."
            )
    return points


def _warn_of_codes(points: Matrix, names: Sequence[str]) -> None:
    """Warn of a lone column of a few whole numbers among measurements. It is often the class."""
    is_whole = (points == points.round()).all(0) if names else np.zeros(0)
    if is_whole.sum() == 1 < len(names) - 1:
        column = int(is_whole.argmax())
        if 1 < len(np.unique(points[:, column])) <= min(_MOST_CODES, len(points) / 5):
            logger.warning(
                f"Column {names[column]} holds a few whole numbers, and shapes the map. If they "
                f"are classes, pass --ignore {names[column]}, and they will colour it instead."
            )
