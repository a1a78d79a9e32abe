"""Writing the sheet that a person fills in with labels."""

import io
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from neural_harmonics.errors import HarmonicsError, unless_damaged
from neural_harmonics.files import atomic_write
from neural_harmonics.tables.rows import StoredNumber
from neural_harmonics.tables.writing import write_delimited

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")

_PICTURE_PIXELS, _POINTS_PER_PIXEL = 128, 0.75
_COLUMN_WIDTHS = 18, 60


def write_sheet(
    path: Path, rows: Sequence[Sequence[str]], pictures: Mapping[int, NDArray[np.uint8]]
) -> None:
    """The first row is the header. In a workbook, a row's picture stands after its last cell."""
    suffix = path.suffix.lower()
    with atomic_write(path) as scratch:
        if suffix == ".xlsx":
            _write_workbook(scratch, rows, pictures)
        else:
            write_delimited(scratch, rows, "\t" if suffix == ".tsv" else ",")


def sheet_titles(path: Path) -> list[str]:
    """Those of a workbook's sheets that hold anything. A file that is no workbook has none."""
    import openpyxl

    with (
        suppress(HarmonicsError),
        unless_damaged(path),
        closing(openpyxl.load_workbook(path, read_only=True)) as book,
    ):
        return [sheet.title for sheet in book.worksheets if any(map(any, sheet.values))]
    return []


def _write_workbook(
    path: Path, rows: Sequence[Sequence[str]], pictures: Mapping[int, NDArray[np.uint8]]
) -> None:
    import openpyxl  # Imported late, because it is slow to load and few tables need it.
    from openpyxl.drawing.image import Image as Drawing
    from openpyxl.styles import Alignment, Font
    from openpyxl.utils import get_column_letter
    from openpyxl.utils.exceptions import IllegalCharacterError

    sheet = (book := openpyxl.Workbook()).active
    for line, row in enumerate(rows, 1):
        for column, text in enumerate(row, 1):
            cell = sheet.cell(line, column)
            cell.alignment, cell.font = Alignment(vertical="center"), Font(bold=line == 1)
            if isinstance(text, StoredNumber):
                cell.value = float(text)
                continue
            try:
                cell.value = text or None
            except IllegalCharacterError as error:
                raise HarmonicsError(f"A workbook cannot hold {text!r}. Write a .csv.") from error
            # Text stays text: a name is no formula, and a label typed as 007 keeps its zeros.
            cell.data_type, cell.number_format = "s" if text else "n", "@"
    for column, cells in enumerate(zip(*rows, strict=True), 1):
        width = np.clip(max(map(len, cells)) + 2, *_COLUMN_WIDTHS)
        sheet.column_dimensions[get_column_letter(column)].width = int(width)
    for place, pixels in pictures.items():
        picture = Image.fromarray(pixels).resize((_PICTURE_PIXELS, _PICTURE_PIXELS))
        picture.save(file := io.BytesIO(), "JPEG", quality=92)
        sheet.add_image(Drawing(file), f"{get_column_letter(len(rows[0]) + 1)}{place + 1}")
        sheet.row_dimensions[place + 1].height = (_PICTURE_PIXELS + 4) * _POINTS_PER_PIXEL
    sheet.freeze_panes = "A2"
    book.save(path)
