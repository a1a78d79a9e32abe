import pytest

from neural_harmonics import HarmonicsError
from neural_harmonics.data.dataset import open_dataset
from neural_harmonics.data.labels.joining import apply_labels

FILES = ["007.png", "7.png", "ward/=1+1.png", "ward/Café.png", "x/twin.png", "y/twin.png"]
CLEAN = "path,label\nward/Café.png,b\n007.png,NA\nx/twin.png,01\n"
LABELS = {"007.png": "NA", "ward/Café.png": "b", "x/twin.png": "01"}


@pytest.fixture
def root(tmp_path, pixels, save_image):
    for name, image in zip(FILES, pixels, strict=False):
        save_image(tmp_path / "images" / name, image)
    return tmp_path / "images"


@pytest.fixture
def labelled(root, tmp_path):
    def apply(text):
        (tmp_path / "labels.csv").write_bytes(text.encode())
        return apply_labels(tmp_path / "labels.csv", open_dataset(root))[0]

    return apply


def labels_of(source):
    return {name: label for name, label in zip(source.ids, source.labels(), strict=True) if label}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("/", "\\"),
        CLEAN.replace(",", " , ").replace("path", "File Name").replace("label", "CLASS"),
        "Image labels, March\n\n" + CLEAN.replace("\n", "\n,\n"),
        "Image,\n" + CLEAN + "path,label\n007.png,NA\n7.png,\n",
        CLEAN.replace("label", "finding"),
        CLEAN + "7.png,#N/A\ny/twin.png,#REF!\n",
        "id,scan,label\n7,ward/Café.png,b\n8,007.png,NA\n9,x/twin.png,01\n",
        CLEAN.replace("ward/", "./ward/").replace("é", "e\u0301"),
        CLEAN.replace("ward/Café.png", "CAFÉ.PNG").replace("007.png", "007"),
        CLEAN.replace("x/", "images/x/").replace("007", "C:\\Users\\me\\images\\007"),
        "notes,label,path\nok,b,ward/Café.png\n,NA,007.png\n,01,x/twin.png",
    ],
)
def test_tables_as_people_save_them_give_the_same_labels(labelled, text):
    assert labels_of(labelled(text).whole()) == LABELS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN + "./007.png,b", "two labels: 'NA' on line 3 and 'b' on line 5"),
        (CLEAN + "twin.png,b", "could be x/twin.png .* or y/twin.png"),
        (CLEAN + "7.png,B", "labels 'B' and 'b'"),
        (CLEAN + "7.png,a,b", "Line 5 .* has 3 cells"),
        ("007.png,NA\n7.png,b", "no header"),
        ("path,age,finding\n007.png,3,a", "which column"),
        ("path,label,Label\n007.png,a,b", "two columns named label"),
        ("path,label\nother.png,a", "No row .* matches"),
        ("path,label,split\n007.png,a,tset", "split 'tset'"),
        ("path,label,patient\n007.png,a,p1\n7.png,b,", "Line 3 .* has no patient"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(labelled, text, cause):
    with pytest.raises(HarmonicsError, match=cause):
        labelled(text)


def test_unmatched_rows_are_counted_and_shown(labelled, capsys):
    dataset = labelled(CLEAN + "gone.png,b\n")
    assert (labels_of(dataset.whole()), dataset.unmatched) == (LABELS, ["gone.png"])
    assert "1 of the 4 rows match no image: gone.png (line 5)" in capsys.readouterr().err


def test_a_name_that_we_guarded_for_a_spreadsheet_matches_again(labelled):
    assert labels_of(labelled("id,label\n'=1+1.png,'-a").whole()) == {"ward/=1+1.png": "-a"}


def test_groups_and_splits(labelled):
    dataset = labelled("path,label,Patient ID,split\n7.png,a,P1,Test\n007.png,b,p2,train")
    assert labels_of(dataset.for_training()) == {"007.png": "b"}
    assert ([*dataset.held_out().ids], dataset.held_out().groups()) == (["7.png"], ["p1"])


def test_data_can_be_a_table_of_paths(root):
    table = root.parent / "list.tsv"
    table.write_text(f"file\tclass\tsplit\nimages\\7.png\ta\t\n{root / '007.png'}\tb\tval\n")
    dataset = open_dataset(table)
    assert list(dataset.for_training().images()) == [root / "7.png"]
    assert list(dataset.held_out().images()) == [root / "007.png"]
    assert dataset.whole().labels() == ["a", "b"]
    table.write_text("path\n7.png\n")
    with pytest.raises(HarmonicsError, match="start from the table's folder"):
        open_dataset(table)


def test_a_folder_named_unlabelled_is_no_class(root):
    (root / "x").rename(root / "Unlabeled")
    assert set(open_dataset(root).whole().labels()) == {None, "ward", "y"}


def test_a_numbered_patient_is_a_group_and_unused_columns_are_named(labelled, capsys):
    source = labelled("path,label,Patient No.,site\n7.png,a,p1,x\n").whole()
    assert set(source.groups()) == {None, "p1"}
    assert "Not used: site" in capsys.readouterr().err
