import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.data.labels.columns import KNOWN_NAMES
from neural_harmonics.data.labels.table import PathTable
from neural_harmonics.data.options import DataOptions

FINDINGS = "Path,Age,Edema,Effusion\na.png,30,1.0,0.0\nb.png,41,-1.0,1.0\nc.png,52,,1.0\nd.png,63,,"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (path := tmp_path / "t.csv").write_text(text)
        return PathTable(path, DataOptions(**options))

    return read


@pytest.mark.parametrize("paths", ["filename", "id"])
def test_a_column_of_flags_is_a_class_whatever_its_name(read, paths):
    for name in sorted(KNOWN_NAMES - {paths}):
        table = read(f"{name},{paths},cat,dog\n0,a,1,0\n1,b,0,0\n0,c,0,1")
        assert (table.cells("label"), table.columns) == (["cat", name, "dog"], {"path": 1})


def test_tags_may_have_the_names_of_roles(read):
    table = read("file,photo,slide,patient\na,1,1,p1\nb,0,1,p2")
    assert (table.cells("label"), table.cells("group")) == (["photo; slide", "slide"], ["p1", "p2"])


def test_a_label_of_0_and_1_among_other_flags_is_read_with_a_warning(read, capsys):
    text = "path,target,tree,road\na,1,1,0\nb,0,1,1"
    assert read(text).cells("label") == ["1", "0"]
    assert '--label-column "target,tree,road"' in capsys.readouterr().err
    listed = read(text, label_column="target,tree,road")
    assert listed.cells("label") == ["target; tree", "tree; road"]


def test_columns_that_are_named_may_hold_crosses_and_answers(read):
    table = read("path,cat,dog,seen\na,x,,yes\nb,No,Yes,yes", label_column="cat, dog")
    assert table.cells("label") == ["cat", "dog"]


def test_a_column_for_the_unlabelled_is_no_class(read):
    table = read("filename,Unlabeled,cat,dog\na,0,1,0\nb,1,0,0\nc,0,0,1")
    assert table.cells("label") == ["cat", "", "dog"]


@pytest.mark.parametrize("text", [FINDINGS, FINDINGS + "\ne.png,7,0,1" * 20])
def test_minus_one_among_flags_is_asked_about(read, text):
    with pytest.raises(HarmonicsError, match=r"Line 3 .* -1.0 under Edema.* --uncertain"):
        read(text).cells("label")


@pytest.mark.parametrize(
    ("uncertain", "label"),
    [("absent", "Effusion"), ("present", "Edema; Effusion"), ("unlabelled", "")],
)
def test_an_option_says_what_it_means(read, uncertain, label):
    assert read(FINDINGS, uncertain=uncertain).cells("label") == ["Edema", label, "Effusion", ""]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,1,-1\nb,-1,-1\nc,1,1", ["hat", "none", "hat; tie"]),
        ("a,1,0\nb,-1,-1\nc,0,1", ["hat", "", "tie"]),
    ],
)
def test_where_it_is_clear_nothing_is_asked(read, rows, expected):
    assert read(f"id,hat,tie\n{rows}").cells("label") == expected


def test_units_and_totals_are_no_flags(read):
    table = read("id,hat,tie\n,flag,flag\na,1,0\nb,0,1\nc,0,1\nTotal,1,2")
    assert table.cells("label") == ["", "hat", "tie", "tie", ""]


def test_a_missing_flag_is_uncertain(read):
    text = "id,hat,tie,notes\na,1,0,NA\nb,NA,NA,NA\nc,0,1,NA"
    assert read(text).cells("label") == ["hat", "", "tie"]
    with pytest.raises(HarmonicsError, match=r"Line 5 .* NA under tie.* --uncertain"):
        read(text + "\nd,1,NA,").cells("label")
