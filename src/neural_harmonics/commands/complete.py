"""`harmonics complete`."""

import os
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from neural_harmonics.completion.completer import MatrixCompleter
from neural_harmonics.completion.selection import held_out_count
from neural_harmonics.errors import HarmonicsError, require
from neural_harmonics.features.reading import Vectors, read_vectors
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.filling import Completion, like_the_known, suffixes_for, write_filled
from neural_harmonics.tables.numbers import is_missing
from neural_harmonics.tables.numeric import TableOptions, read_numeric
from neural_harmonics.tables.writing import output_path


@validate_arguments
def complete(
    table: PathLike | ArrayLike,
    out: PathLike | None = None,
    *,
    rank: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **reading: Annotated[Any, TableOptions],
) -> Completion:
    """Fill the gaps in a table of numbers.

    Args:
        table: A CSV, TSV, xlsx or Parquet file. From Python, also an array with NaN in its gaps.
        out: A file of the same kind, or a .csv or .tsv file. From Python it may be left out.
        rank: The model's rank. By default it is chosen on held-out cells.
        seed: Fixes which cells are held out.
        overwrite: Replace `out` if it exists.
        **reading: `columns`, `ignore`, `header`, `decimal` or `sheet`.

    Returns:
        What `--json` prints: the cells `filled`, and the `error` beside the `baseline_error`.
        Without `out`, it also has the filled numbers, as `values`.
    """
    require(0 <= seed < 2**32, "seed", seed, "from 0 to 2³² − 1")
    if out is None:
        return _completed(read_vectors(table, reading), rank, seed)
    if not isinstance(table, str | os.PathLike):
        raise HarmonicsError("An array's filled values are returned, so leave `out` out.")
    source = Path(table).expanduser()
    path = output_path(out, suffixes_for(source), overwrite, inputs=[source])
    numbers = read_numeric(source, reading)
    result = _completed(Vectors.of_table(numbers), rank, seed)
    write_filled(path, numbers, result.pop("values"))
    logger.info(f"Wrote {path}.")
    return result


def _completed(vectors: Vectors, rank: int | None, seed: int) -> Completion:
    values = np.asarray(vectors.values, np.float64)
    if np.isinf(values).any():
        raise HarmonicsError("The array holds infinity. Put NaN in the cells to be filled.")
    gaps, highest = np.isnan(values), min(values.shape)
    require(rank is None or 1 <= rank <= highest, "rank", rank, f"from 1 to {highest}")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The result says it all.
        model = MatrixCompleter(rank, random_state=seed).fit(values)
    completed, empty_rows = like_the_known(values, model.transform(values)), gaps.all(1)
    completed[empty_rows] = np.nan
    filled = gaps & ~np.isnan(completed)
    lines = vectors.lines or range(1, len(values) + 1)
    names = list(vectors.names) or [str(place + 1) for place in range(values.shape[1])]
    return {
        "format": 1,
        "rows": len(values),
        "columns": names,
        "filled": int(filled.sum()),
        "rank": model.n_components_,
        "held_out": held_out_count(int((~gaps).sum())),
        "error": None if np.isnan(model.error_) else model.error_,
        "baseline_error": None if np.isnan(model.error_) else model.baseline_error_,
        "guesses": [
            {"line": lines[row], "column": names[column]}
            for row, column in np.argwhere(filled & model.undetermined(values))
        ],
        "empty_lines": [lines[row] for row in np.flatnonzero(empty_rows).tolist()],
        "empty_columns": [names[column] for column in np.flatnonzero(gaps.all(0))],
        "unfilled": {
            name: count
            for name, cells in vectors.texts.items()
            if (count := sum(map(is_missing, cells)))
        },
        "values": completed,
    }
