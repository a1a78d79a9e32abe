import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.data.labels.editing import Change, LabelFile
from neural_harmonics.data.labels.joining import open_labelled
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import NO_OPTIONS

OLD = 'My labels\n\nid;note;Class\n3;"two\nlines";=cat\n\ngone;=SUM(A1);dog\n5; x ;'
NEW = (
    'My labels\n\nid;note;Class;chosen_as\n3;"two\nlines";=cat;\n\ngone;=SUM(A1);dog;\n'
    "5; x ;'=cat;random\n7;;é;typical\n"
)


@pytest.fixture
def opened(pixels, tmp_path):
    return lambda name="t.csv": LabelFile(tmp_path / name, open_contents(pixels), NO_OPTIONS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_rest_of_a_table_stays_as_it_was_saved(opened, tmp_path, encoding, newline):
    (path := tmp_path / "t.csv").write_bytes(OLD.replace("\n", newline).encode(encoding))
    path.chmod(0o640)
    opened().write({5: Change("=cat", "random"), 7: Change("é", "typical")})
    assert path.read_bytes() == NEW.replace("\n", newline).encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o640
    (file := opened()).rename("dog", "fox")
    assert file.labels == {3: "=cat", 5: "=cat", 7: "é"}
    assert "gone;=SUM(A1);fox;" in path.read_text(encoding)


def test_the_other_cells_of_an_edited_row_keep_their_bytes(opened, tmp_path):
    text = (
        '\ufeff"path", label,note,chosen_as\r\n"3",{},  "a, ""b""",""\n 4 ,{},5" wide, random\r\n'
    )
    (path := tmp_path / "t.csv").write_bytes(text.format(' "cat"', "cat").encode("utf-16-be"))
    (file := opened()).rename("cat", "fox")
    file.write({4: Change("a, b")})
    assert path.read_bytes() == text.format("fox", '"a, b"').encode("utf-16-be")


@pytest.mark.parametrize(
    ("name", "start"),
    [("t.csv", None), ("t.csv", ""), ("t.tsv", "path\n"), ("t.csv", "path,label")],
)
def test_any_changes_are_read_back_by_probe(opened, pixels, rng, tmp_path, name, start):
    if start is not None:
        (tmp_path / name).write_text(start)
    file, expected = opened(name), [None] * 24
    for turn in range(40):
        image, label = int(rng.integers(24)), [None, "a, b", '"c"', "007", "-d"][turn % 5]
        file.write({image: Change(label, "typical")})
        expected[image], file = label, opened(name) if turn % 7 == 0 else file
    assert open_labelled(pixels, tmp_path / name).contents.whole().labels() == expected


def test_an_edit_elsewhere_is_taken_in_and_a_stale_copy_loses_nothing(opened, tmp_path):
    (path := tmp_path / "t.csv").write_text(stale := "path,label\n1,a\n2,a\n3,a\n")
    (file := opened()).write({2: Change("b"), 3: Change("b"), 4: Change("b")})
    path.write_text(stale.replace("1,a", "1,c").replace("3,a", "3,c") + "9,c\n")
    file.sync()
    assert opened().labels == file.labels == {1: "c", 2: "b", 3: "c", 4: "b", 9: "c"}
    assert file.restored == 2
    path.unlink()
    file.sync()
    assert opened().labels == file.labels


def test_a_table_that_was_broken_elsewhere_is_left_alone(opened, tmp_path):
    (file := opened()).write({1: Change("a")})
    (path := tmp_path / "t.csv").write_text('path,label\n2,"b\n')
    with pytest.raises(HarmonicsError, match="quotation marks"):
        file.sync()
    assert path.read_text() == 'path,label\n2,"b\n'
    path.write_text("path,label\n2,b\n")
    file.sync()
    assert opened().labels == {1: "a", 2: "b"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.xlsx", "", "CSV or TSV"),
        ("t.csv", "path,notes\n1,blurred", "--label-column"),
        ("t.csv", "path,a,b\n1,0,1", "one class an image"),
        ("t.csv", "path,label\nother.png,a", "No row"),
    ],
)
def test_a_table_that_could_be_harmed_is_refused(opened, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(HarmonicsError, match=cause):
        opened(name)
