"""Adding text and pictures to a workbook, and changing nothing else in it.

openpyxl cannot do this. When it saves a workbook, it drops the results of formulas, shapes, lists
of choices from another sheet, and much else. So the few XML parts that must change are edited here.
"""

import io
import posixpath
import re
import uuid
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar, cast
from xml.dom.minidom import Document, Element, parseString

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from neural_harmonics.errors import HarmonicsError
from neural_harmonics.tables.cells import StoredNumber

Item = TypeVar("Item")

_PICTURE_PIXELS, _POINTS_PER_PIXEL, _UNITS_PER_PIXEL = 128, 0.75, 9525
_COLUMN_WIDTHS = 18, 60

_IMAGE_PART, _DRAWING_PART = "xl/media/{}.jpeg", "xl/drawings/{}.xml"
_SCHEMAS = "http://schemas.openxmlformats.org"
_LINKS = f"{_SCHEMAS}/officeDocument/2006/relationships"
_DRAWING = f'xmlns="{_SCHEMAS}/drawingml/2006/spreadsheetDrawing"'
_PICTURE = f"""<oneCellAnchor {_DRAWING} xmlns:a="{_SCHEMAS}/drawingml/2006/main">
<from><col>{{column}}</col><colOff>0</colOff><row>{{row}}</row><rowOff>0</rowOff></from>
<ext cx="{{side}}" cy="{{side}}"/><pic>
<nvPicPr><cNvPr id="{{number}}" name="Image {{number}}"/><cNvPicPr/></nvPicPr>
<blipFill><a:blip xmlns:r="{_LINKS}" r:embed="{{link}}"/><a:stretch><a:fillRect/></a:stretch>
</blipFill><spPr><a:prstGeom prst="rect"/></spPr></pic><clientData/></oneCellAnchor>"""
# The format fixes the order of a sheet's elements, and these follow its drawing.
_AFTER_A_DRAWING = (
    "legacyDrawing", "legacyDrawingHF", "drawingHF", "picture", "oleObjects", "controls",
    "AlternateContent", "webPublishItems", "tableParts", "extLst",
)  # fmt: skip
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")
# A spreadsheet reads _x1024_ as one character, unless the first underscore is escaped.
_LIKE_AN_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")
# minidom would unescape tabs and line breaks, so their ampersands are hidden from it.
_ESCAPED_SPACE, _HIDDEN = re.compile(rb"&(?=#(9|1[03]|x0*[9AD]);)", re.I), "\ufdd0".encode()


class Workbook:
    """One sheet of an xlsx file. Lines count from 1, and columns from 0.

    Attributes:
        last_line: The last that holds a value or a formula.
        width: How many columns there are, up to the last that holds one.
    """

    def __init__(self, file: Path | io.BytesIO, title: str) -> None:
        from openpyxl.utils import coordinate_to_tuple  # It is slow to load, and seldom needed.

        self._parts = _Parts(file)
        book = self._parts.target("", "officeDocument")
        (sheets,) = _children(self._parts.xml(book), "sheets")
        (entry,) = (s for s in _children(sheets, "sheet") if s.getAttribute("name") == title)
        self._name = self._parts.target(book, entry.getAttributeNS(_LINKS, "id"))
        self._sheet = self._parts.xml(self._name)
        self._text_style = _add_text_style(self._parts.xml(self._parts.target(book, "styles")))
        (self._data,) = _children(self._sheet, "sheetData")
        self._rows: dict[int, tuple[Element, dict[int, Element]]] = {}
        self.last_line = self.width = line = 0
        for row in _children(self._data, "row"):
            # A row or a cell that does not state its place follows the one before it.
            line, column = int(row.getAttribute("r") or line + 1), -1
            self._rows[line] = row, {}
            for cell in _children(row, "c"):
                place = cell.getAttribute("r")
                column = coordinate_to_tuple(place)[1] - 1 if place else column + 1
                self._rows[line][1][column] = cell
                if cell.hasChildNodes():
                    self.last_line, self.width = line, max(self.width, column + 1)
        self._last_stored = line

    @classmethod
    def new(cls, rows: Sequence[Sequence[str]], longest: Sequence[int]) -> Self:
        """Make a workbook of `rows`, header first. `longest` has each column's longest length."""
        import openpyxl

        sheet = (book := openpyxl.Workbook()).active
        sheet.freeze_panes = "A2"
        for column, length in enumerate(longest, 1):
            (cell := sheet.cell(1, column)).font = openpyxl.styles.Font(bold=True)
            width = np.clip(length + 2, *_COLUMN_WIDTHS)
            sheet.column_dimensions[cell.column_letter].width = int(width)
        book.save(file := io.BytesIO())
        made = cls(file, sheet.title)
        for line, row in enumerate(rows, 1):
            for column, text in enumerate(row):
                made.put(line, column, text)
        return made

    def put(self, line: int, column: int, text: str) -> None:
        """Fill an empty cell. Text stays text, so a name is no formula and 007 keeps its zeros."""
        if _NOT_IN_XML.search(text):
            raise HarmonicsError(f"A workbook cannot hold {text!r}. Write a .csv.")
        if line not in self._rows:
            later = _next(self._rows, line) if line < self._last_stored else None
            self._rows[line] = _add(self._data, "row", later[0] if later else None, r=line), {}
        row, cells = self._rows[line]
        if column not in cells:
            if row.hasAttribute("spans"):
                row.removeAttribute("spans")
            style = 0 if isinstance(text, StoredNumber) else self._text_style
            cells[column] = _add(row, "c", _next(cells, column), r=_place(line, column), s=style)
        if isinstance(text, StoredNumber):
            _write(_add(cells[column], "v"), text)
        elif text:
            cells[column].setAttribute("t", "inlineStr")
            content = _add(_add(cells[column], "is"), "t", None, **{"xml:space": "preserve"})
            _write(content, escaped(text))
        self.last_line, self.width = max(self.last_line, line), max(self.width, column + 1)

    def name_column(self, headers: Sequence[int], column: int, name: str) -> None:
        for line in headers:
            self.put(line, column, name)

    def show(self, pictures: Mapping[int, NDArray[np.uint8]]) -> None:
        """Put each picture after the last column of its line, and make the line as tall."""
        drawing = self._parts.xml(name := self._drawing())
        taken = [int(e.getAttribute("id")) for e in drawing.getElementsByTagNameNS("*", "cNvPr")]
        for number, (line, pixels) in enumerate(pictures.items(), max(taken, default=0) + 1):
            picture = Image.fromarray(pixels).resize((_PICTURE_PIXELS, _PICTURE_PIXELS))
            picture.save(file := io.BytesIO(), "JPEG", quality=92)
            link = self._parts.add(name, "image", _IMAGE_PART, "image/jpeg", file.getvalue())
            side = _PICTURE_PIXELS * _UNITS_PER_PIXEL
            anchor = _PICTURE.format(
                column=self.width, row=line - 1, side=side, number=number, link=link
            )
            drawing.appendChild(_parse(anchor.encode()))
            row, _ = self._rows[line]
            row.setAttribute("ht", str((_PICTURE_PIXELS + 4) * _POINTS_PER_PIXEL))
            row.setAttribute("customHeight", "1")

    def to_bytes(self) -> bytes:
        for size in _children(self._sheet, "dimension"):
            size.setAttribute("ref", f"A1:{_place(self.last_line, self.width - 1)}")
        return self._parts.to_bytes()

    def _drawing(self) -> str:
        """Name the part that holds the sheet's pictures, and make it if there is none."""
        if not _children(self._sheet, "drawing"):
            kind = "application/vnd.openxmlformats-officedocument.drawing+xml"
            empty = f"<wsDr {_DRAWING}/>".encode()
            link = self._parts.add(self._name, "drawing", _DRAWING_PART, kind, empty)
            later = next(iter(_children(self._sheet, *_AFTER_A_DRAWING)), None)
            _add(self._sheet, "drawing", later, **{"xmlns:r": _LINKS, "r:id": link})
        return self._parts.target(self._name, "drawing")


class _Parts:
    """The files inside an xlsx file, and the links between them."""

    def __init__(self, file: Path | io.BytesIO) -> None:
        with zipfile.ZipFile(file) as archive:
            self._files = {name: archive.read(name) for name in archive.namelist()}
        self._opened: dict[str, Element] = {}

    def xml(self, name: str) -> Element:
        """Return a part's root element. Changes to it are saved."""
        if name not in self._opened:
            self._opened[name] = _parse(_ESCAPED_SPACE.sub(_HIDDEN, self._files[name]))
        return self._opened[name]

    def target(self, owner: str, wanted: str) -> str:
        """Name the part that `owner` links to. `wanted` is the link's id or its kind."""
        (target,) = (
            link.getAttribute("Target")
            for link in _children(self._links(owner), "Relationship")
            if wanted in (link.getAttribute("Id"), posixpath.basename(link.getAttribute("Type")))
        )
        return posixpath.normpath(posixpath.join(posixpath.dirname(owner), target)).lstrip("/")

    def add(self, owner: str, kind: str, pattern: str, content_type: str, content: bytes) -> str:
        """Store a new part under a free name, and return the id of `owner`'s link to it."""
        link = f"r{uuid.uuid4().hex}"
        self._files[name := pattern.format(link)] = content
        types = self.xml("[Content_Types].xml")
        _add(types, "Override", PartName=f"/{name}", ContentType=content_type)
        _add(
            self._links(owner), "Relationship", Id=link, Type=f"{_LINKS}/{kind}", Target=f"/{name}"
        )
        return link

    def to_bytes(self) -> bytes:
        with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self._files.items():
                if root := self._opened.get(name):
                    content = root.toxml().encode().replace(_HIDDEN, b"&")
                archive.writestr(name, content)
        return file.getvalue()

    def _links(self, owner: str) -> Element:
        folder, file = posixpath.split(owner)
        name = posixpath.join(folder, "_rels", f"{file}.rels")
        empty = f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships"/>'
        self._files.setdefault(name, empty.encode())
        return self.xml(name)


def escaped(text: str) -> str:
    return _LIKE_AN_ESCAPE.sub("_x005F_", text)


def has_notes_or_other_sheets(path: Path) -> bool:
    """Whether a workbook holds more than one table's cells and pictures."""
    import openpyxl

    book = openpyxl.load_workbook(path)
    cells = [cell for sheet in book.worksheets for row in sheet for cell in row]
    filled = {cell.parent.title for cell in cells if cell.value is not None}
    return len(filled) > 1 or any(cell.comment for cell in cells)


def _add_text_style(styles: Element) -> int:
    (formats,) = _children(styles, "cellXfs")
    text = _add(formats, "xf", numFmtId=49, applyNumberFormat=1, applyAlignment=1)
    _add(text, "alignment", vertical="center")
    formats.setAttribute("count", str(count := len(_children(formats, "xf"))))
    return count - 1


def _place(line: int, column: int) -> str:
    from openpyxl.utils import get_column_letter

    return f"{get_column_letter(column + 1)}{line}"


def _next(items: Mapping[int, Item], key: int) -> Item | None:
    return items.get(min((other for other in items if other > key), default=-1))


def _parse(content: bytes) -> Element:
    return cast(Element, parseString(content).documentElement)


def _children(parent: Element, *names: str) -> list[Element]:
    return [c for c in parent.childNodes if isinstance(c, Element) and c.localName in names]


def _add(
    parent: Element, name: str, before: Element | None = None, **attributes: object
) -> Element:
    tag = f"{parent.prefix}:{name}" if parent.prefix else name
    child = cast(Document, parent.ownerDocument).createElementNS(parent.namespaceURI, tag)
    for key, value in attributes.items():
        child.setAttribute(key, str(value))
    parent.insertBefore(child, before)
    return child


def _write(element: Element, text: str) -> None:
    element.appendChild(cast(Document, element.ownerDocument).createTextNode(text))
