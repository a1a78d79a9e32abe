import json

import numpy as np
import openpyxl
import pytest

import neural_harmonics as nh
from neural_harmonics import HarmonicsError
from neural_harmonics.data.labels.joining import open_labelled
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import DataOptions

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
        return open_labelled(root, tmp_path / "labels.csv").contents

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
        (CLEAN + "7.png,\uff10\uff11", "labels '01' and '\uff10\uff11'"),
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


@pytest.mark.parametrize("start", ["/mnt/old/", "scans/", "../", "D:\\set 2\\", "s3://bucket/v1/"])
def test_a_path_that_begins_with_other_folders_matches_by_its_ending(labelled, start, capsys):
    rows = [f"{start}{path},{label}," for path, label in (LABELS | {"z/twin.png": "c"}).items()]
    dataset = labelled("\n".join(["path,label,chosen_as", *rows, "y/twin.png,,typical"]))
    assert (labels_of(dataset.whole()), len(dataset.unmatched)) == (LABELS, 1)
    assert "matched by their endings" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("old/Café.png,a\nold/=1+1,b", {"ward/Café.png": "a", "ward/=1+1.png": "b"}),
        ("images/007.png,a\nothers/7.png,b", {"007.png": "a"}),
        ("x/twin.png,a\nz/Café.png,b", {"x/twin.png": "a"}),
        ("7.png,a\nold/7.png,b", {"7.png": "a"}),
        ("old/twin.png,a", "could be x/twin.png"),
        ("a/7.png,a\nb/7.png,b", "a/7.png and b/7.png, .* both end like 7.png"),
    ],
)
def test_an_ending_must_be_unambiguous(labelled, rows, expected):
    if isinstance(expected, dict):
        assert labels_of(labelled(f"path,label\n{rows}").whole()) == expected
    else:
        with pytest.raises(HarmonicsError, match=expected):
            labelled(f"path,label\n{rows}")


def test_an_ending_never_crosses_splits(root):
    (table := root.parent / "t.csv").write_text("path,label\n/old/test/7.png,a")
    with pytest.raises(HarmonicsError, match="No row"):
        open_labelled(root.rename(root.with_name("train")), table)


def test_unmatched_rows_are_counted_and_shown(labelled, capsys):
    dataset = labelled(CLEAN + "gone.png,b\n")
    assert (labels_of(dataset.whole()), dataset.unmatched) == (LABELS, ["gone.png"])
    assert "1 of the 4 rows match no image: gone.png (line 5)" in capsys.readouterr().err


def test_a_name_that_we_guarded_for_a_spreadsheet_matches_again(labelled):
    assert labels_of(labelled("id,label\n'=1+1.png,'-a").whole()) == {"ward/=1+1.png": "-a"}


def test_groups_and_splits(labelled):
    dataset = labelled("path,label,Patient ID,split\n7.png,a,P1,Test\n007.png,b,p2,train")
    assert labels_of(dataset.for_training()) == {"007.png": "b"}
    assert ([*dataset.held_out().ids], dataset.held_out().groups()) == (["7.png"], ["P1"])


def test_data_can_be_a_table_of_paths(root):
    table = root.parent / "list.tsv"
    table.write_text(f"file\tclass\tsplit\nimages\\7.png\ta\t\n{root / '007.png'}\tb\tval\n")
    dataset = open_contents(table)
    assert list(dataset.for_training().images()) == [root / "7.png"]
    assert list(dataset.held_out().images()) == [root / "007.png"]
    assert dataset.whole().labels() == ["a", "b"]
    table.write_text("path\n7.png\n")
    with pytest.raises(HarmonicsError, match="start from the table's folder"):
        open_contents(table)


def test_a_folder_named_unlabelled_is_no_class(root):
    (root / "x").rename(root / "Unlabeled")
    assert set(open_contents(root).whole().labels()) == {None, "ward", "y"}


def test_a_numbered_patient_is_a_group_and_unused_columns_are_named(labelled, capsys):
    source = labelled("path,label,Patient No.,site\n7.png,a,p1,x\n").whole()
    assert set(source.groups()) == {None, "p1"}
    assert "Not used: site" in capsys.readouterr().err


@pytest.mark.parametrize("odd", ["b\0", "\u200bb", "b\x1b"])
def test_an_invisible_character_makes_no_new_class(labelled, odd):
    with pytest.raises(HarmonicsError, match="Spell one class one way"):
        labelled(f"{CLEAN}7.png,{odd}")
    assert labels_of(labelled(f"{CLEAN}7.png,b\t").whole())["7.png"] == "b"


def as_json(*records):
    return "\n".join(map(json.dumps, records))


COCO = {
    "images": [
        {"id": 5, "file_name": "7.png"},
        {"id": 6, "file_name": "x/twin.png"},
        {"id": 7, "file_name": "007.png"},
    ],
    "annotations": [{"image_id": i, "category_id": c} for i, c in [(6, 2), (5, 1), (5, 1)]],
    "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
}
STUDIO = "annotation_id,choice,id,image\n1,a,1,{}\n2,b,2,{}"


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("t.csv", "Image,Id\n7.png,a\nx/twin.png,b", {"label_column": "id"}),
        ("t.csv", "key,age,what\n7,1,a\nx/twin,2,b", {"path_column": "key", "label_column": "3"}),
        ("t.csv", "a,7.png\nb,x/twin.png", {"path_column": "2", "label_column": "1"}),
        ("t.txt", "7.png a\nx/twin.png  b\n", {"path_column": "1", "label_column": "2"}),
        ("t.csv", "Width,ClassId,Path\n9,a,images/7.png\n9,b,images/x/twin.png", {}),
        (
            "t.csv",
            STUDIO.format(
                "/data/upload/3/0a1b2c3d-7.png", "/data/local-files/?d=images/x%2Ftwin.png"
            ),
            {},
        ),
        (
            "t.csv",
            STUDIO.format("s3://bucket/images/7.png", "https://example.org/images/x/twin.png?v=2"),
            {},
        ),
        (
            "t.jsonl",
            as_json(
                {"file_name": "7.png", "label": "a"}, {"label": "b", "file_name": "x/twin.png"}
            ),
            {},
        ),
        (
            "t.json",
            json.dumps([{"image": "7.png", "choice": "a"}, {"image": "x/twin.png", "choice": "b"}]),
            {},
        ),
        ("t.json", json.dumps(COCO), {}),
    ],
)
def test_other_headers_and_tools_exports(root, name, text, options):
    (table := root.parent / name).write_text(text)
    dataset = open_labelled(root, table, DataOptions(**options)).contents
    assert labels_of(dataset.whole()) == {"7.png": "a", "x/twin.png": "b"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "Image Index,Finding Labels\n7.png,a|b\n007.png,a\nx/twin.png,b"),
        ("t.csv", 'image,choice\n7.png,"{""choices"":[""a"",""b""]}"\n007.png,a\nx/twin.png,b'),
        (
            "t.jsonl",
            as_json(
                *(
                    {"file": f, "labels": [*t]}
                    for f, t in [("7", "ab"), ("007", "a"), ("x/twin", "b")]
                )
            ),
        ),
    ],
)
def test_lists_are_tags(root, name, text):
    (table := root.parent / name).write_text(text)
    summary = nh.inspect(root, labels=table, draw=False)
    assert (summary["has_tags"], summary["classes"]) == (True, {"a": 2, "b": 2})


def test_a_sheet_of_notes_is_passed_over(root):
    book = openpyxl.Workbook()
    book.active.append(["Labelled in May", 2024])
    for row in [("path", "label"), ("7.png", "a")]:
        (book["New"] if "New" in book else book.create_sheet("New")).append(row)
    book.save(table := root.parent / "t.xlsx")
    assert labels_of(open_labelled(root, table).contents.whole()) == {"7.png": "a"}


def test_a_sheet_is_named(root):
    book = openpyxl.Workbook()
    book.active.append(["path"])
    for row in [("path", "label"), ("7.png", "a")]:
        (book["New"] if "New" in book else book.create_sheet("New")).append(row)
    book.save(table := root.parent / "t.xlsx")
    with pytest.raises(HarmonicsError, match="--sheet"):
        open_labelled(root, table)
    assert labels_of(open_labelled(root, table, DataOptions(sheet="New")).contents.whole()) == {
        "7.png": "a"
    }


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("t.csv", "id,label\n1,a\n2,b", {"train/1.png": "a", "train/2.png": "b"}),
        ("trainLabels.csv", "id,label\n1,a", {"train/1.png": "a"}),
        ("t.csv", "id,label,split\n1,a,train\n1,b,test", {"train/1.png": "a", "test/1.png": "b"}),
        ("t.csv", "id,label\n1,a", None),
    ],
)
def test_ids_that_recur_in_the_test_split(tmp_path, pixels, save_image, name, text, expected):
    for file in ("train/1.png", "train/2.png", "test/1.png"):
        save_image(tmp_path / "data" / file, pixels[0])
    (table := tmp_path / name).write_text(text)
    if expected is None:
        with pytest.raises(HarmonicsError, match="give as DATA the one folder"):
            open_labelled(tmp_path / "data", table)
    else:
        assert labels_of(open_labelled(tmp_path / "data", table).contents.whole()) == expected


def test_a_column_that_repeats_like_a_group_is_offered_and_can_be_named(tmp_path, pixels):
    rows = (f"{i},{i // 2 % 2},eye{i // 2},{i % 3}" for i in range(24))
    (table := tmp_path / "t.csv").write_text("\n".join(["id,label,specimen,site", *rows]))
    (doubt,) = open_labelled(pixels, table).contents.doubts
    assert '--group-column "specimen"' in doubt
    dataset = open_labelled(pixels, table, DataOptions(group_column="specimen")).contents
    assert (dataset.doubts, dataset.whole().groups()[:3]) == ([], ["eye0", "eye0", "eye1"])


def test_groups_come_from_a_pattern(root):
    groups = (
        open_labelled(root, None, DataOptions(group_pattern=r"/(\D)")).contents.whole().groups()
    )
    assert groups == [None, None, "=", "C", "t", "t"]
    with pytest.raises(HarmonicsError, match="does not match ward"):
        open_labelled(root, None, DataOptions(group_pattern="twin"))


def test_lists_of_splits_keep_the_folders_classes(root):
    (train := root.parent / "train.txt").write_text("#Made by us, in May\nx/twin\nward/Café\n")
    (test := root.parent / "test.txt").write_text("y/twin\n")
    dataset = open_labelled(root, [train, test], DataOptions(path_column="1")).contents
    assert labels_of(dataset.held_out()) == {"y/twin.png": "y"}
    assert labels_of(dataset.for_training())["x/twin.png"] == "x"
    test.write_text("x/twin\n")
    with pytest.raises(HarmonicsError, match="an earlier table 'train'"):
        open_labelled(root, [train, test], DataOptions(path_column="1"))


def test_a_table_for_the_test_split_alone(tmp_path, pixels, save_image):
    for file in ("train/a/1.png", "train/b/2.png", "val/images/3.png"):
        save_image(tmp_path / file, pixels[0])
    (table := tmp_path / "val" / "t.csv").write_text("path,label\n3.png,b")
    training, testing = open_labelled(tmp_path, table).split()
    assert (training.labels(), testing.labels()) == (["a", "b"], ["b"])


def test_labels_come_from_a_pattern(root):
    source = open_labelled(root, None, DataOptions(label_pattern="twin|Caf")).contents.whole()
    assert source.labels() == [None, None, None, "Caf", "twin", "twin"]


def test_many_small_folders_are_offered_as_groups(tmp_path, pixels, save_image, capsys):
    for patient, image in np.ndindex(12, 2):
        save_image(tmp_path / "ab"[patient % 2] / f"p{patient}" / f"{image}.png", pixels[0])
    open_labelled(tmp_path).split()
    assert '--group-pattern ".*/"' in capsys.readouterr().err
    training, _ = open_labelled(tmp_path, None, DataOptions(group_pattern=".*/")).split()
    assert len(set(training.groups())) == 12


def test_a_table_as_data_may_lie_below_its_paths(root):
    (table := root / "x" / "list.csv").write_text("path\nimages/7.png\n")
    assert list(open_contents(table).whole().images()) == [root / "7.png"]


@pytest.mark.parametrize("names", ["train_train train_val", "train_test val_test", "a_train b_val"])
def test_a_word_that_all_the_lists_share_is_no_split(root, names):
    train, val = (root.parent / f"{name}.txt" for name in names.split())
    train.write_text("007  1\nx/twin -1\n")
    val.write_text("7 -1\n")
    options = DataOptions(path_column="1", label_column="2")
    splits = open_labelled(root, [train, val], options).contents.splits
    assert labels_of(splits["train"]) == {"007.png": "1", "x/twin.png": "-1"}
    assert labels_of(splits["val"]) == {"7.png": "-1"}


@pytest.mark.parametrize(
    ("name", "text", "options", "cause"),
    [
        ("t.txt", "1 0\n2 1", {}, "join the lists"),
        ("t.txt", "1 0\n2 1", {"path_column": "1"}, "join the lists"),
        ("t.json", json.dumps(COCO | {"annotations": []}), {}, "no annotations"),
        ("t.json", json.dumps({"images": COCO["images"], "categories": []}), {}, "no annotations"),
    ],
)
def test_a_table_that_labels_nothing_is_told_why(root, name, text, options, cause):
    (table := root.parent / name).write_text(text)
    with pytest.raises(HarmonicsError, match=cause):
        open_labelled(root, table, DataOptions(**options))
