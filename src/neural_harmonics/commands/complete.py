"""`harmonics complete`."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from neural_harmonics.completion.completer import MatrixCompleter
from neural_harmonics.completion.selection import held_out_count
from neural_harmonics.errors import require
from neural_harmonics.files import PathLike
from neural_harmonics.logs import logger
from neural_harmonics.options import validate_arguments
from neural_harmonics.tables.filling import like_the_known, suffixes_for, write_filled
from neural_harmonics.tables.numbers import is_missing
from neural_harmonics.tables.numeric import TableOptions, read_numeric
from neural_harmonics.tables.writing import output_path


@validate_arguments
def complete(
    table: PathLike,
    out: PathLike,
    *,
    rank: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
    **reading: Annotated[Any, TableOptions],
) -> dict[str, Any]:
    """Fill the gaps in a table of numbers.

    Args:
        table: A CSV, TSV, xlsx or Parquet file.
        out: A file of the same kind, or a .csv or .tsv file.
        rank: The model's rank. By default it is chosen on held-out cells.
        seed: Fixes which cells are held out.
        overwrite: Replace `out` if it exists.
        **reading: `columns`, `ignore`, `header`, `decimal` or `sheet`.

    Returns:
        What `--json` prints: the cells `filled`, and the `error` beside the `baseline_error`.
    """
    require(0 <= seed < 2**32, "seed", seed, "from 0 to 2³² − 1")
    source = Path(table).expanduser()
    path = output_path(out, suffixes_for(source), overwrite, inputs=[source])
    numbers = read_numeric(source, reading)
    values, gaps = numbers.values, np.isnan(numbers.values)
    highest = min(values.shape)
    require(rank is None or 1 <= rank <= highest, "rank", rank, f"from 1 to {highest}")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The result says it all.
        model = MatrixCompleter(rank, random_state=seed).fit(values)
    completed, empty_rows = like_the_known(values, model.transform(values)), gaps.all(1)
    completed[empty_rows] = np.nan
    filled = gaps & ~np.isnan(completed)
    write_filled(path, numbers, completed)
    logger.info(f"Wrote {path}.")
    names = np.array(numbers.names)[numbers.used].tolist()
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
            {"line": numbers.rows[row].line, "column": names[column]}
            for row, column in np.argwhere(filled & model.undetermined(values))
        ],
        "empty_lines": [numbers.rows[row].line for row in np.flatnonzero(empty_rows)],
        "empty_columns": [names[column] for column in np.flatnonzero(gaps.all(0))],
        "unfilled": {
            name: count
            for name, cells in numbers.texts().items()
            if (count := sum(map(is_missing, cells)))
        },
    }
