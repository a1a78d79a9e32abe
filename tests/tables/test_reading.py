import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.tables import reading
from neural_harmonics.tables.reading import read_sheet

ROWS = [["id", "label"], ["007", "NA"], ["é, b", "1"]]


def cells(path):
    return [row.cells for row in read_sheet(path).rows]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
def test_text_tables_read_alike(tmp_path, encoding, newline, separator):
    lines = ["id|label", "007|NA", "", "|", '"é, b"|1']
    (tmp_path / "t.csv").write_bytes(newline.join(lines).replace("|", separator).encode(encoding))
    assert cells(tmp_path / "t.csv") == ROWS


@pytest.mark.parametrize("title", [[], ["Lengths, in metres"]])
@pytest.mark.parametrize("separator", [";", "\t"])
def test_decimal_commas_are_not_taken_for_separators(tmp_path, title, separator):
    (tmp_path / "t.csv").write_text("\n".join([*title, *[f"1,5{separator}2,5"] * 3]))
    assert cells(tmp_path / "t.csv")[-1] == ["1,5", "2,5"]


def test_typed_cells_read_as_a_spreadsheet_shows_them(tmp_path):
    book = openpyxl.Workbook()
    for row in [ROWS[0], ROWS[1], [], ["é, b", 1.0]]:
        book.active.append(row)
    book.create_sheet("Empty")
    book.save(tmp_path / "t.xlsx")
    assert cells(tmp_path / "t.xlsx") == ROWS
    pq.write_table(pa.table({"id": ["007", "8"], "label": [1.0, None]}), tmp_path / "t.parquet")
    assert cells(tmp_path / "t.parquet") == [["id", "label"], ["007", "1"], ["8", ""]]


def test_two_filled_sheets_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["a"])
    book.create_sheet("Old").append(["b"])
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(HarmonicsError, match=r"several sheets \(Sheet, Old\)"):
        read_sheet(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "path,label\né.png,a".encode("cp1252"), "not UTF-8"),
        ("t.csv", b'path,label\n"a.png,a\nb.png,b', "line 2.*quotation"),
        ("t.csv", b"\n,\n", "empty"),
        ("t.xlsx", b"path,label", "not xlsx"),
        ("t.parquet", b"path,label", "not Parquet"),
        ("t.xls", b"", r"Save it as \.csv"),
    ],
)
def test_faults_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HarmonicsError, match=cause):
        read_sheet(tmp_path / name)


def test_a_table_past_the_limits_is_refused(tmp_path, monkeypatch):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(reading.MOST_BYTES + 1)
    with pytest.raises(HarmonicsError, match="limit of 500,000,000 bytes"):
        read_sheet(tmp_path / "big.csv")
    monkeypatch.setattr(reading, "MOST_CELLS", 5)
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,4")
    with pytest.raises(HarmonicsError, match="limit of 5 cells"):
        read_sheet(tmp_path / "t.csv")
