"""What a cell means as a number, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.tables.cells import StoredNumber

Mark = Literal[".", ","]

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", ".", "-", "–", "—"}
# Ordinary, no-break, thin and narrow spaces, and the Swiss apostrophes.
_GAPS = " \xa0\u2009\u202f'\u2019"


def _pattern(mark: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+|\d+"
    digits = rf"(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+\-−]?(?:(?:{digits})(?:e[+\-−]?\d+)?|inf|infinity)", re.I | re.A)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
# East Asian keyboards type these forms of the signs, the marks and the digits.
_FULL_WIDTH = {ord(letter) + 0xFEE0: letter for letter in "+-.,0123456789"}
_TO_PYTHON = {
    ".": str.maketrans("−", "-", "," + _GAPS),
    ",": str.maketrans("−,", "-.", "." + _GAPS),
}


def _narrow(cell: str) -> str:
    return cell.strip() if cell.isascii() else cell.strip().translate(_FULL_WIDTH)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number, with either decimal mark."""
    text = _narrow(cell)
    return bool(_PATTERNS["."].fullmatch(text) or _PATTERNS[","].fullmatch(text))


def number(cell: str, mark: Mark) -> float | None:
    """Read a cell as a number. Return NaN if it is missing, and None if it is no number."""
    if isinstance(cell, StoredNumber):
        return float(cell)
    if _PATTERNS[mark].fullmatch(text := _narrow(cell)):
        return float(text.translate(_TO_PYTHON[mark]))
    return math.nan if is_missing(cell) else None


def decimal_mark(path: Path, cells: Iterable[tuple[int, str]], delimiter: str) -> Mark:
    """Find the one mark that fits every cell. `cells` holds pairs of a line and a cell."""
    proofs: dict[Mark, str] = {}
    doubt = None
    for line, cell in cells:
        if isinstance(cell, StoredNumber) or (
            "," not in (cell := _narrow(cell)) and "." not in cell
        ):
            continue
        point, comma = (bool(pattern.fullmatch(cell)) for pattern in _PATTERNS.values())
        if point != comma:
            proofs.setdefault("." if point else ",", f"{cell} on line {line}")
        elif point and not (delimiter == "," and "." in cell):
            doubt = doubt or f"{cell}, on line {line} of {path},"
    if len(proofs) > 1:
        raise HarmonicsError(
            f"{path} mixes decimal points ({proofs['.']}) and commas ({proofs[',']}). Use one."
        )
    if doubt and not proofs:
        raise HarmonicsError(
            f"{doubt} could have decimals or thousands. Say which: --decimal . or --decimal ,"
        )
    return next(iter(proofs), ".")
