"""Which names a class may have."""

import re
import unicodedata
from collections.abc import Iterable

from neural_harmonics.data.labels.marks import is_always_a_mark
from neural_harmonics.data.labels.table import is_spreadsheet_error, plain_label
from neural_harmonics.errors import HarmonicsError

_LONGEST = 100


def tidied(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def require_usable(name: str, others: Iterable[str], no_label: str | None) -> None:
    """Refuse a name that the table would not give back as it is, and as a class of its own."""
    if not 0 < len(name) <= _LONGEST or not name.isprintable():
        raise HarmonicsError(f"A class needs a name of 1 to {_LONGEST} visible characters.")
    if is_spreadsheet_error(name) or is_always_a_mark(name, no_label):
        raise HarmonicsError(f"In a table, {name} means that there is no label.")
    if re.search(r"""[;|]|^['{]""", name):
        raise HarmonicsError("A name cannot have ; or | in it, or start with ' or {.")
    for other in others:
        if plain_label(other) == plain_label(name):
            raise HarmonicsError(f"There is a class {other} already.")
