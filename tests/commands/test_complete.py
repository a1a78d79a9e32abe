import csv
import json
import zipfile

import numpy as np
import openpyxl
import pandas
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main
from neural_harmonics.tables.workbooks import Workbook

HEADER = ["id", "note", "metres", "centimetres", "inches"]
GAP = 10  # The row that is 2.75 m long.


@pytest.fixture
def rows():
    rows = [[f"{i:03}", f"é, {i}", i / 4, 25 * i, round(i / 0.1016, 4)] for i in range(1, 41)]
    rows[GAP][2] = None
    return rows


def read_csv(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def write_csv(path, rows, delimiter=","):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), (";", ","), ("\t", ","), (",", ",")])
def test_only_the_gap_changes_in_a_text_table(tmp_path, rows, delimiter, mark):
    cells = [[str(cell or "").replace(".", mark) for cell in row] for row in rows]
    given = [["Lengths"], [], HEADER, *cells]
    nh.complete(write_csv(tmp_path / "in.csv", given, delimiter), tmp_path / "out.csv")
    written = read_csv(tmp_path / "out.csv", delimiter)
    filled, written[3 + GAP][2] = written[3 + GAP][2], ""
    assert written == given
    assert mark in filled
    assert float(filled.replace(mark, ".")) == pytest.approx(2.75, abs=0.01)


def test_a_workbook_keeps_its_types_and_styles(tmp_path, rows):
    book = openpyxl.Workbook()
    for row in [HEADER, *rows]:
        book.active.append(row)
    book.active["B2"], book.active["A1"].font = "=1+1", openpyxl.styles.Font(bold=True)
    book.active["B2"].data_type = "s"
    book.save(tmp_path / "in.xlsx")
    nh.complete(tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    rows[0][1], rows[GAP][2] = "=1+1", pytest.approx(2.75, abs=0.01)
    assert [list(row) for row in sheet.values] == [HEADER, *rows]
    assert (sheet["B2"].data_type, sheet["A1"].font.bold) == ("s", True)


def test_parquet_keeps_its_schema(tmp_path, rows):
    table = pa.Table.from_pylist([dict(zip(HEADER, row, strict=True)) for row in rows])
    pq.write_table(table, tmp_path / "in.parquet")
    nh.complete(tmp_path / "in.parquet", tmp_path / "out.parquet")
    written = pq.read_table(tmp_path / "out.parquet")
    assert written.schema == table.schema
    assert written.drop("metres") == table.drop("metres")
    np.testing.assert_allclose(written["metres"], np.arange(1, 41) / 4, atol=0.01)


def test_pandas_reopens_its_frame_with_its_index_and_categories(tmp_path, rng):
    frame = pandas.DataFrame({"a": range(0, 90, 3), "b": range(0, 60, 2)}, rng.permutation(30))
    frame = frame.convert_dtypes().assign(kind=pandas.Categorical([None, *[1, 2] * 14, 1]))
    frame.iloc[4, 0] = None
    frame.to_parquet(tmp_path / "in.parquet")
    assert nh.complete(tmp_path / "in.parquet", tmp_path / "out.parquet")["columns"] == ["a", "b"]
    filled = pandas.read_parquet(tmp_path / "out.parquet")
    assert filled.index.equals(frame.index)
    assert filled.iloc[4, 0] == pytest.approx(12, abs=0.1)


def test_what_cannot_be_filled_stays_empty_and_is_named(tmp_path, rows, capsys):
    rows[3][1:] = ["=SUM(A1)", None, None, None]
    table = write_csv(tmp_path / "in.csv", [[*HEADER, "mass"], *rows])
    assert main(["complete", str(table), "--out", str(tmp_path / "out.csv"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["filled"], result["empty_lines"], result["empty_columns"]) == (1, [5], ["mass"])
    assert result["error"] < 0.5 * result["baseline_error"]
    assert read_csv(tmp_path / "out.csv")[4] == ["004", "'=SUM(A1)", "", "", ""]


def test_unrelated_columns_are_said_to_be_so(tmp_path, rng, capsys):
    values = np.where(rng.random((200, 4)) < 0.1, np.nan, rng.normal(size=(200, 4)))
    table = write_csv(tmp_path / "in.csv", [list("abcd"), *values])
    assert main(["complete", str(table), "--out", str(tmp_path / "out.csv")]) == 0
    assert "hardly better than their means" in capsys.readouterr().out


def test_flags_say_how_to_read(tmp_path):
    table = write_csv(tmp_path / "in.csv", [["1,234", "7", "1"], ["", "9", "2"]], ";")
    flags = ["--decimal", ",", "--header", "false", "--ignore", "2"]
    assert main(["complete", str(table), "--out", str(tmp_path / "out.csv"), *flags]) == 0
    assert read_csv(tmp_path / "out.csv", ";")[1] == ["1,234", "9", "2"]


def test_without_a_file_to_write_the_values_are_returned(tmp_path, rows):
    numbers = [row[2:] for row in rows]
    given, expected = np.array(numbers, float), np.array(numbers, float)
    expected[GAP, 0] = 2.75
    masked = np.ma.masked_equal(np.nan_to_num(given, nan=-999), -999)
    for table in (write_csv(tmp_path / "in.csv", [HEADER, *rows]), numbers, given, masked):
        result = nh.complete(table)
        assert result["filled"] == 1
        np.testing.assert_allclose(result["values"], expected, atol=0.01)
    assert np.isnan(given[GAP, 0])
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert main(["complete", str(tmp_path / "in.csv")]) == 2


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        ([1, 2], {}, "shape"),
        ([[1, 2], [3]], {}, "array of numbers"),
        ([["a", "b"]], {}, "Give numbers"),
        ([[1, np.inf]], {}, "infinity"),
        (np.eye(3), {"ignore": "1"}, "is for tables"),
        (np.eye(3), {"out": "filled.csv"}, "are returned"),
    ],
)
def test_a_wrong_array_is_refused(array, options, cause):
    with pytest.raises(nh.HarmonicsError, match=cause):
        nh.complete(array, **options)


def test_the_input_is_never_replaced(tmp_path, rows):
    table = write_csv(tmp_path / "in.csv", [HEADER, *rows])
    with pytest.raises(nh.HarmonicsError, match="Choose another --out"):
        nh.complete(table, table, overwrite=True)


def test_each_column_keeps_its_kind_and_the_gaps_that_stay_are_counted(rng, tmp_path):
    health = rng.normal(size=200)
    columns = {
        "smoker": health > 0.8,
        "visits": rng.poisson(np.exp(health)),
        "bmi": 26 + 4 * health,
    }
    table = pandas.DataFrame(columns).astype(float).assign(region="north")
    table = table.mask(rng.random(table.shape) < 0.15).assign(pressure=health - 1)
    table.to_csv(tmp_path / "t.csv", index=False)
    result = nh.complete(tmp_path / "t.csv", tmp_path / "f.csv")
    filled = pandas.read_csv(tmp_path / "f.csv")
    assert set(filled["smoker"]) == {0, 1}
    assert set(filled["visits"]) <= set(range(100))
    assert result["unfilled"] == {"region": table["region"].isna().sum()}


def test_the_sheet_with_numbers_is_the_one_filled(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["In thousands."])
    sheet = book.create_sheet("Data")
    for row in [("x", "y"), *((n + 0.5, 2 * n + 1.5) for n in range(12)), (5.5, None)]:
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    nh.complete(tmp_path / "t.xlsx", tmp_path / "f.xlsx")
    assert openpyxl.load_workbook(tmp_path / "f.xlsx")["Data"]["B14"].value == pytest.approx(
        11.5, abs=0.5
    )


def test_a_name_like_an_escape_stays_escaped(tmp_path):
    rows = [["name", "x", "y"], *([f"p{n}_x1024_", str(n / 2), str(n * n)] for n in range(9))]
    (path := tmp_path / "t.xlsx").write_bytes(Workbook.new(rows, [9] * 3).to_bytes())
    nh.complete(path, out := tmp_path / "out.xlsx", rank=1)
    with zipfile.ZipFile(out) as book:
        assert any(b"p8_x005F_x1024_" in book.read(name) for name in book.namelist())
