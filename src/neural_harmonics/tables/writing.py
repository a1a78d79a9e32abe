"""Writing results without losing a file, and without letting users' text become a formula."""

import csv
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from neural_harmonics.errors import HarmonicsError, unknown
from neural_harmonics.files import PathLike, require_not_replaced, require_writable

# What a spreadsheet would run as a formula. A signed number, or a sign alone, is not one.
_FORMULA = re.compile(r"(?![+-]([\d.,'\u2019\s]+([eE][+-]?\d+)?)?$)[=+\-@\t\r]")


def output_path(
    out: PathLike,
    suffixes: Collection[str],
    overwrite: bool,
    flag: str = "--out",
    inputs: Iterable[object] = (),
) -> Path:
    """Check now, and not after the work, that `out` can be written."""
    path = Path(out).expanduser()
    if path.suffix.lower() not in suffixes:
        raise unknown("output type", path.suffix, suffixes)
    if path.is_dir():
        raise HarmonicsError(f"{path} is a folder. Give {flag} a file's name.")
    require_not_replaced(path, inputs, flag)
    if path.exists() and not overwrite:
        raise HarmonicsError(f"{path} exists. Choose another {flag}, or pass --overwrite.")
    require_writable(path.parent, f"Choose another {flag}.")
    return path


def write_delimited(path: Path, rows: Iterable[Sequence[str | None]], delimiter: str = ",") -> None:
    with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for row in rows:
            writer.writerow([cell and guarded(cell) for cell in row])


def guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """Undo the apostrophe that `guarded` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell
