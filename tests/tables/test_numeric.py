import numpy as np
import openpyxl
import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.tables.numeric import read_numeric

VALUES = [[1.5, -2000.25], [np.nan, 30], [0.125, 4e-3]]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
        return read_numeric(path, options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y\na,1.5,-2000.25\nb,,30\nc,0.125,0.004\n",
        "name;x;y\r\na;1,5;-2000,25\r\nb;;30\r\nc;0,125;0,004\r\n",
        "name;x;y\na;1,5;-2.000,25\nb;NA;30\nc;,125;4E-03\n",
        'name,x,y\na,"1,5","-2000,25"\nb,n/a,30\nc,"0,125","0,004"\n',
        'name,x,y\na,1.5,"-2,000.25"\nb,#N/A,+30\nc,.125,4e-3\n',
        "name\tx\ty\na\t1,5\t−2\u202f000,25\nb\t-\t30\nc\t0,125\t0,004\n",
        "name, x, y\n a , 1.5 , -2'000.25\nb, ? ,30.\nc,0.125,0.004",
        "\ufeffsep=;\nname;x;y\na;1,5;-2000,25\nb;;30\nc;0,125;0,004\n",
        "Survey,,\n\nname,x,y\na,1.5,-2000.25\n,,\nb,,30\nc,0.125,0.004\n\n",
        "name,x,y,\na,1.5,-2000.25,\nname,x,y,\nb,,30,\nc,0.125,0.004,\n",
        "name,x,y\na,1.5,-2000.25\nb,,30\nc,0.125,0.004\nTotal,1.625,-1970.246\n",
        "name,x,y\na,1.5,-2000.25\nTotal,1,2\nb,,30\nc,0.125,0.004\nMean,1,2\n\nSource: us\n",
        "name,x,y\n,mm,[m/s2]\na,1.5,-2000.25\nb,,30\nc,0.125,0.004\n",
        "name,x,y\n,-,-\na,\uff11\uff0e\uff15,\uff0d2000.25\nb,,\uff13\uff10\nc,0.125,0.004\n",
        ",x,y\n17,1.5,-2000.25\n3,,30\n9,0.125,0.004\n",
    ],
)
def test_a_table_as_people_save_it_gives_the_same_numbers(read, text):
    table = read(text)
    np.testing.assert_array_equal(table.values, VALUES)
    assert [table.names[place] for place in table.used] == ["x", "y"]


@pytest.mark.parametrize("seed", range(8))
def test_random_numbers_come_back_with_either_mark(read, seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=(6, 3)) * 10.0 ** rng.integers(-2, 8, 3)).round(2)
    marks = str.maketrans(".,", ",." if seed % 2 else ".,")
    lines = [";".join(f"{value:,.2f}".translate(marks) for value in row) for row in values]
    np.testing.assert_array_equal(read("\n".join(["a;b;c", *lines])).values, values)


def test_ids_and_text_are_not_numbers(read):
    rows = [f"{i},{i * 7}.0,00{i},4536{i},{i * i},{i}.5" for i in range(6)]
    table = read("\n".join([",Patient ID,batch,visit date,dose,grid", *rows]))
    assert [table.names[place] for place in table.used] == ["dose", "grid"]
    assert table.texts()["batch"][1] == "001"


def test_options_choose_columns_by_name_or_position(read):
    text = "id,Age,x,y\n7,30,1.5,2\n9,40,2.5,3\n"
    assert read(text, ignore="age").used == [2, 3]
    assert read(text, columns="id, 4").used == [0, 3]


def test_a_first_row_of_numbers_is_data_unless_it_is_years(read):
    assert read("3,1,2\n4,5,6\n9,8,7\n").values[0].tolist() == [3, 1, 2]
    table = read("country,2020,2021,2022\nA,3,1,2\nB,9,5,6\n")
    assert (table.names[1], table.values[0].tolist()) == ("2020", [3, 1, 2])


def test_an_ambiguous_table_is_read_once_the_user_says_how(read):
    assert read("x;y\n1,234;5\n6;7\n", decimal=",").values[0, 0] == 1.234
    assert read("x;y\n1,234;5\n6;7\n", decimal=".").values[0, 0] == 1234
    assert len(read("a,5,1\nb,2,3\n", header=False).values) == 2
    assert len(read("a,5,1\nb,2,3\n", header=True).values) == 1


def test_a_formula_with_no_result_is_not_a_gap(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1, "=A2*2")]:
        book.active.append(row)
    book.save(path := tmp_path / "table.xlsx")
    with pytest.raises(HarmonicsError, match="formula in B2"):
        read_numeric(path, {})


def test_a_workbooks_numbers_are_never_thousands(tmp_path):
    book = openpyxl.Workbook()
    for row in [("x", "y"), (1.234, "2,5"), (3.456, 4)]:
        book.active.append(row)
    book.save(path := tmp_path / "table.xlsx")
    assert read_numeric(path, {}).values.tolist() == [[1.234, 2.5], [3.456, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1,234;5\n6;7\n", "1,234, on line 2 .* decimals or thousands"),
        ("x;y\n1.234;5\n6;7\n", "decimals or thousands"),
        ("x;y\n+1.234;5\n2.345;7\n", "decimals or thousands"),
        ("x;y\n+1.234;1,5\n2.5;7\n", "mixes decimal points"),
        ("x;y\n1,5;2.5\n6;7\n", r"mixes decimal points \(2.5 on line 2\)"),
        ("x,y\n1,2\n<0.1,3\n4,5\n", "Line 3 .* '<0.1' in column x"),
        ("x,y\n<1,<1\n1,2\n3,4\n", "Line 2 .* '<1' in column x"),
        ("x,y\n1,2\ninf,3\n", "not a finite number"),
        ("x,y\n1,5,2,5\n3,4\n", "Line 2 .* has 4 cells"),
        ("a,5,1\nb,2,3\n", "could be a header or data"),
        ("x,y\n", "header and no rows"),
        ("x,y\na,b\n", "no column of numbers"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(HarmonicsError, match=message):
        read(text)
