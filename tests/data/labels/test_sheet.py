import datetime
import zipfile

import numpy as np
import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.comments import Comment
from openpyxl.worksheet.datavalidation import DataValidation

from neural_harmonics import HarmonicsError
from neural_harmonics.data.labels.sheet import LabelSheet
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.options import NO_OPTIONS, DataOptions

PICTURES = [np.full((8, 8, 3), grey, np.uint8) for grey in (40, 200)]
SHEET = "xl/worksheets/sheet1.xml"
# Excel keeps a list of choices from another sheet in such an element, which openpyxl drops.
EXTENSION = b'<extLst><ext uri="{mine}"><list note="two&#10;lines"/></ext></extLst>'


def add(out, labels=None, options=NO_OPTIONS, ids=("n.png", "=o.png")):
    LabelSheet(out, labels, options, overwrite=True).write(ids, ["typical"] * len(ids), PICTURES)


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def workbook(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in [["Mine"], ["path", "label", "seen", "size"], ["a.png", "cat", None, "=1+1"]]:
        sheet.append(row)
    sheet["C3"], sheet["B3"].comment = datetime.date(2024, 3, 1), Comment("Unsure", "Ann")
    sheet["B5"].font = sheet["A9"].font = openpyxl.styles.Font(italic=True)
    sheet.add_data_validation(DataValidation("list", '"cat,dog"', sqref="B3:B99"))
    (chart := BarChart()).add_data(Reference(sheet, 4, 3))
    sheet.add_chart(chart, "H1")
    book.create_sheet("Notes").append(["Keep this"])
    book.save(path := tmp_path / "t.xlsx")
    files = parts(path)
    saved = files[SHEET].replace(b"<v />", b"<v>2</v>").replace(b"<v></v>", b"<v>2</v>")
    files[SHEET] = saved.replace(b"</worksheet>", EXTENSION + b"</worksheet>")
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.mark.filterwarnings("ignore:Unknown extension")
@pytest.mark.parametrize("name", ["t.xlsx", "more.xlsx"])
def test_a_workbook_gains_rows_and_loses_nothing(workbook, name):
    before, options = parts(workbook), DataOptions(sheet="Sheet")
    add(out := workbook.with_name(name), workbook, options)
    add(out, out, options, ids=["p_x1024_.png", "007"])
    after, sheet = parts(out), openpyxl.load_workbook(out)["Sheet"]
    assert [row for row in sheet.values if any(row)] == [
        ("Mine", None, None, None, None),
        ("path", "label", "seen", "size", "chosen_as"),
        ("a.png", "cat", datetime.datetime(2024, 3, 1), "=1+1", None),
        *(
            (i, None, None, None, "typical")
            for i in ("n.png", "=o.png", "p_x005F_x1024_.png", "007")
        ),
    ]
    assert (sheet["B3"].comment.text, sheet["B5"].font.italic) == ("Unsure", True)
    assert (sheet["A5"].data_type, sheet["B4"].number_format) == ("s", "@")
    assert (len(sheet._charts), sheet.data_validations.count) == (1, 1)
    assert [picture.anchor._from.row for picture in sheet._images] == [3, 4, 5, 6]
    assert EXTENSION in after[SHEET]
    for part in ("xl/worksheets/sheet2.xml", "xl/charts/chart1.xml", "xl/comments/comment1.xml"):
        assert after[part] == before[part]
    table = PathTable(out, options)
    assert (table.rows[0].cells[3], table.cells("path")[3]) == ("2", "p_x1024_.png")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_text_table_keeps_its_bytes(tmp_path, encoding):
    old = 'Mine\r\n"path"; label;note{}\r\n\r\n"a.png"; é ;"=1;\n2"{}'
    (path := tmp_path / "t.csv").write_bytes(old.format("", "").encode(encoding))
    add(path, path, ids=["n;.png", "=o.png"])
    new = old.format(";chosen_as", ";") + '\r\n"n;.png";;;typical\r\n\'=o.png;;;typical\r\n'
    assert path.read_bytes() == new.encode(encoding)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("path,label\na.png,é".encode("cp1252"), "not UTF-8"),
        (b"path,label,chosen_as\na.png,cat, dog,typical", "has 4 cells"),
        (b"path,label,chosen_as\na.png,,cat", "'cat'"),
        (b'path,label\n"a.png,cat', "quotation"),
        (b"picture of,label\na.png,cat", "no header"),
        (b"path,kind,note,chosen_as\na.png,cat,,typical", "'cat'"),
        (b"path,label,note\na.png,,blurred", "'blurred'"),
        (b"path,label\na.png,cat", "1 label that"),
    ],
)
def test_a_sheet_that_may_hold_work_is_not_replaced(tmp_path, content, cause):
    (path := tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(HarmonicsError, match=cause):
        add(path)
    assert path.read_bytes() == content


def test_a_workbook_with_a_comment_or_damage_is_not_replaced(tmp_path):
    add(path := tmp_path / "t.xlsx")
    (book := openpyxl.load_workbook(path)).active["A2"].comment = Comment("A cat?", "Ann")
    book.save(path)
    with pytest.raises(HarmonicsError, match="comments"):
        add(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(HarmonicsError, match="not replaced"):
        add(path)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.xlsx"])
def test_a_sheet_is_replaced_if_nothing_is_lost(tmp_path, name):
    (path := tmp_path / name).touch()
    add(path)
    (labels := tmp_path / "l.txt").write_text("a.png cat\n")
    for _ in range(2):
        add(path, labels, DataOptions(path_column="1", label_column="2"))
    assert PathTable(path).cells("path") == ["a.png", "n.png", "=o.png"]
    assert PathTable(path).cells("label") == ["cat", "", ""]


def test_a_repeated_header_gets_the_new_column_too(tmp_path):
    (path := tmp_path / "t.csv").write_text("path,label\na.png,cat\npath,label\nb.png,dog\n")
    add(path, path)
    assert PathTable(path).cells("label") == ["cat", "dog", "", ""]


def test_labels_that_are_saved_during_the_work_are_kept(tmp_path):
    (path := tmp_path / "t.csv").write_text("path,label\na.png,cat\n")
    sheet = LabelSheet(path, path, NO_OPTIONS, overwrite=True)
    path.write_text("path,label\na.png,cat\nb.png,dog\n")
    sheet.write(["n.png"], ["random"])
    assert PathTable(path).cells("label") == ["cat", "dog", ""]
