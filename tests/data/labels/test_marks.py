"""Every source of labels follows one rule for what means no label."""

import io
import json
import shutil

import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.labels.editing import Change, LabelFile
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import NO_OPTIONS

IMAGE = np.zeros((8, 8, 3), np.uint8)
Image.fromarray(IMAGE).save(_file := io.BytesIO(), "PNG")
PNG = _file.getvalue()

BY_HAND = ["folders", "zip", "pattern", "table", "tables", "json", "list of paths"]
TYPED = ["arrays", "npz", "hdf5", "parquet", "class files", "torch", "hugging face", "given"]


def labels_through(kind, root, train, test, **options):
    """Store the labels of two splits in one way, and return what is read, training first."""
    splits, data, labels = {"train": train, "test": test}, root / "data", None
    rows = [(s, f"{s}/{n}.png", label) for s in splits for n, label in enumerate(splits[s])]
    arrays = {f"y_{s}": values for s, values in splits.items()}
    arrays |= {f"x_{s}": np.stack([IMAGE] * len(values)) for s, values in splits.items()}

    def write(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return root / name

    def table(name, rows):
        return write(name, "split,path,label\n" + "".join("{},{},{}\n".format(*r) for r in rows))

    if kind in ("folders", "zip", "pattern"):
        for split, name, label in rows:
            write(f"data/{split}/{label}/{name[len(split) + 1 :]}", PNG)
        data = shutil.make_archive(data, "zip", data) if kind == "zip" else data
        options |= {"label_pattern": "/(.*)/", "class_depth": 0} if kind == "pattern" else {}
    elif kind in ("table", "tables", "json", "list of paths", "class files", "given"):
        for _, name, label in rows:
            write(f"data/{name}", PNG)
            if kind == "class files":
                write(f"data/{name[:-4]}.cls", str(label))
        if kind == "table":
            labels = table("t.csv", rows)
        elif kind == "tables":
            labels = [table(f"{s}.csv", [row for row in rows if row[0] == s]) for s in splits]
        elif kind == "json":
            labels = write("t.json", json.dumps([{"path": p, "label": y} for _, p, y in rows]))
        elif kind == "list of paths":
            data = table("data/t.csv", rows)
        elif kind == "given":
            labels = {name: label for _, name, label in rows}
    elif kind == "arrays":
        data = arrays
    elif kind == "npz":
        np.savez(data := root / "a.npz", **arrays)
    elif kind == "hdf5":
        with h5py.File(data := root / "a.h5", "w") as file:
            file.update(arrays)
    elif kind == "parquet":
        data.mkdir()
        for split, values in splits.items():
            columns = {"image": [PNG] * len(values), "label": values}
            pq.write_table(pa.table(columns), data / f"{split}.parquet")
    elif kind == "torch":
        pairs = {s: [(IMAGE, label) for label in values] for s, values in splits.items()}
        data = {s: torch.utils.data.ConcatDataset([items]) for s, items in pairs.items()}
    else:
        columns = {s: {"image": [PNG] * len(v), "label": v} for s, v in splits.items()}
        data = {s: datasets.Dataset.from_dict(each) for s, each in columns.items()}
    found = nh.Dataset(data, labels, **options).open().contents.splits
    pairs = ((s, zip(found[s].ids, found[s].labels(), strict=True)) for s in splits)
    return [label for _, each in pairs for _, label in sorted(each, key=_number)]


def _number(pair):
    return pair[0].removesuffix(".png")[-1]


@pytest.mark.parametrize("kind", BY_HAND + TYPED)
@pytest.mark.parametrize(
    ("train", "test", "options", "expected"),
    [
        ([0, 1, 2, -1], [-1, 1], {}, "0 1 2 _ _ 1"),
        ([-1, 1], [-1, -1], {}, "-1 1 -1 -1"),
        ([-2, -1, 0], [-1, 1], {}, "-2 -1 0 -1 1"),
        ([-1, 0, 1], [-1, 0], {"no_label": "none"}, "-1 0 1 -1 0"),
        ([-1, 0, 1], [-1, 0], {"no_label": -1}, "_ 0 1 _ 0"),
        ([-1, 0, 255], [255, 0], {"no_label": "255"}, "-1 0 _ _ 0"),
        (["a", "b", "No_Label"], ["a", "unlabeled"], {}, "a b _ a _"),
        (["a", "b", "no_label"], ["a", "b"], {"no_label": "none"}, "a b no_label a b"),
    ],
)
def test_one_rule_in_every_source_and_split(tmp_path, kind, train, test, options, expected):
    labels = labels_through(kind, tmp_path, train, test, **options)
    assert [label or "_" for label in labels] == expected.split()


@pytest.mark.parametrize("kind", BY_HAND + TYPED)
def test_minus_one_beside_0_and_1_is_asked_about_where_a_blank_would_do(tmp_path, kind, capsys):
    if kind in BY_HAND:
        with pytest.raises(nh.HarmonicsError, match="--no-label none"):
            labels_through(kind, tmp_path, [-1, 1], [0, 1])
    else:
        assert labels_through(kind, tmp_path, [-1, 1], [0, 1]) == [None, "1", "0", "1"]
        assert 'marked "-1" have no label. --no-label none' in capsys.readouterr().err


@pytest.mark.parametrize("mark", ["-1.0", '"-1,00"', "−1", "Unlabelled", "no label", "_unlabeled"])
def test_a_marked_row_needs_no_group_and_clashes_with_no_label(tmp_path, pixels, mark):
    rows = f"id,label,patient\n0,a,p\n1,{mark},\n2,{mark},\n2,b,q"
    (table := tmp_path / "t.csv").write_text(rows, "utf-8")
    assert nh.Dataset(pixels[:3], table).labels == ["a", None, "b"]


def test_a_separate_test_set_follows_the_training_set(pixels):
    test = {"x": pixels[:2], "y": [-1, 1]}
    opened = nh.Dataset({"x": pixels[:3], "y": [0, 1, 2]}).tested_on(test).open()
    assert opened.test.labels() == [None, "1"]


@pytest.mark.parametrize("kind", ["arrays", "parquet", "torch", "given"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([[1, 0], [-1, -1], [0, 1]], ["0", None, "1"]),
        ([[1, 0], [np.nan, np.nan], [1, 1]], ["0", None, "0; 1"]),
        ([[1, -1], [-1, -1], [1, 1]], ["0", "none", "0; 1"]),
        ([[1, 0], [1, -1], [0, 1]], None),
    ],
)
def test_rows_of_flags_follow_it_too(tmp_path, kind, rows, expected):
    if expected:
        assert labels_through(kind, tmp_path, rows, rows) == expected * 2
    else:
        with pytest.raises(nh.HarmonicsError, match="a column of 0 and 1 for each class"):
            labels_through(kind, tmp_path, rows, rows)


def test_the_page_fills_in_a_marked_row_and_says_how_it_was_chosen(tmp_path, pixels):
    (table := tmp_path / "t.csv").write_text("id,label\n0,a\n1,-1\n")
    file = LabelFile(table, open_contents(pixels), NO_OPTIONS)
    assert file.labels == {0: "a"}
    file.write({1: Change("b", "typical")})
    assert table.read_text().splitlines()[-1] == "1,b,typical"


def test_other_spellings_of_a_missing_number(tmp_path, pixels):
    (table := tmp_path / "t.csv").write_text("id,label\n0,2\n1,NA\n2,-1")
    assert nh.Dataset(pixels[:3], table, no_label=np.nan).labels == ["2", None, "-1"]
    table.write_text("id,label\n0,2\n1,3\n2,(1)")
    with pytest.raises(nh.HarmonicsError, match="could be a class, or a mark"):
        len(nh.Dataset(pixels[:3], table))
