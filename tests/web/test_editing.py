"""Whatever is done and undone, the table and the keys are those that a simple model gives."""

import csv
import shutil
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import neural_harmonics as nh

NAMES = ["cat", "a, b", '"c"', "007", "é", "dog", "fox", "owl"]
# The row of an absent image is renamed with the others, and is never given a key.
TABLE = 'note,path,label,chosen_as\n"a, b",5,dog,\n 1.50 ,3,,random\nx,gone,dog,\n"",4,cat,\n'


@dataclass
class Model:
    """`cells` has each path's label and reason."""

    cells: dict
    keys: dict
    used_keys: int
    skipped: set = field(default_factory=set)

    def label(self, path, name, reason):
        label, earlier = self.cells.get(path, ("", ""))
        if name and name not in self.keys:
            self.keys[name], self.used_keys = self.used_keys, self.used_keys + 1
        if "confirmed" in (reason, earlier) or not (label or earlier):
            earlier = reason if name else ""
        self.cells[path] = name, earlier

    def replace(self, old, new):
        key = self.keys.pop(old)
        if new:
            self.keys.setdefault(new, key)
        self.cells = {p: (new if x == old else x, why) for p, (x, why) in self.cells.items()}


@pytest.mark.usefixtures("no_report", "quick_scores")
@pytest.mark.parametrize("seed", range(3))
def test_any_sequence_leaves_the_table_of_a_simple_model(serve, run, pixels, tmp_path, seed):
    (table := tmp_path / "t.csv").write_text(TABLE)
    cells = {"5": ("dog", ""), "3": ("", "random"), "gone": ("dog", ""), "4": ("cat", "")}
    model, history, rng = Model(cells, {"dog": 0, "cat": 1}, 2), [], np.random.default_rng(seed)
    tab = serve(pixels, nh.load(run), reads=False)
    actions = ["label"] * 9 + ["undo"] * 4 + ["skip", "rename", "merge", "remove", "restart"]
    for turn in range(150):
        action, before = "save" if turn == 100 else rng.choice(actions), deepcopy(model)
        image, name = int(rng.integers(24)), str(rng.choice(NAMES))
        old, was = str(rng.choice([*model.keys] or NAMES)), model.cells.get(str(image), [""])[0]
        is_pair = old in model.keys and name != old
        if action == "label" and (name := name * (rng.random() < 0.9)) != was:
            reason = str(rng.choice(["typical", "browsed", "confirmed"] if name else ["browsed"]))
            tab.label({image: name or None}, was, reason)
            model.label(str(image), name, reason)
        elif action == "skip" and image not in model.skipped:
            tab.post(skip=image, reason="typical")
            model.skipped.add(image)
        elif action == "rename" and is_pair and name not in model.keys:
            tab.post(rename=model.keys[old], to=name)
            model.replace(old, name)
        elif action == "merge" and is_pair and name in model.keys:
            tab.post(merge=model.keys[old], into=model.keys[name])
            model.replace(old, name)
        elif action == "remove" and is_pair:
            tab.post(remove=model.keys[old])
            model.replace(old, "")
        elif action == "undo":
            assert tab.post("undo").status_code == (200 if history else 409)
            before = model = history.pop() if history else model
        elif action == "restart":
            tab, history = serve(pixels, nh.load(run), reads=False), []
        elif action == "save":
            own = {x for p, (x, why) in model.cells.items() if why != "confirmed" and p != "gone"}
            tab.post("save")
            tab.session.saver.wait()
            assert tab.state["saving"]["state"] == ("saved" if len(own - {""}) > 1 else "idle")
        history += [before] * (model != before)

        lines = table.read_text(encoding="utf-8").splitlines()
        found = {row[1]: (row[2], row[3]) for row in csv.reader(lines[1:])}
        assert len(found) == len(lines) - 1
        assert {p: x for p, x in found.items() if any(x)} == {
            p: x for p, x in model.cells.items() if any(x)
        }
        starts = ["note,path,label,chosen_as", '"a, b",5,', " 1.50 ,3,", "x,gone,", '"",4,']
        assert all(map(str.startswith, lines, starts + [","] * 24))
        assert tab.slots == model.keys
        assert {*tab.session.editor.now.skipped} == model.skipped


def keys_of(tab):
    return {each["name"]: each["key"] for each in tab.state["classes"]}


def test_keys_outlast_a_listed_table_a_mistyped_class_and_a_restart(serve, pixels, tmp_path):
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{n},\n" for n in range(24)))
    tab = serve(pixels, reads=False)
    tab.label({9: "pit"})
    tab.label({5: "scrath"})
    assert tab.post("undo").json["undone"] == "labelling 5 as scrath"
    tab.label({5: "scratch"})
    tab.post(add="rare")
    tab.label({1: "rust"})
    expected = {"pit": "1", "scratch": "2", "rare": "3", "rust": "4"}
    assert keys_of(tab) == keys_of(serve(pixels, reads=False)) == expected


def test_a_class_that_is_spelled_anew_elsewhere_keeps_its_key(serve, pixels, tmp_path):
    (tab := serve(pixels, reads=False)).label({0: "cat"})
    tab.label({1: "dog"})
    (tmp_path / "t.csv").write_text("path,label\n2,fox\n1,dog\n0,Cat\n")
    assert keys_of(tab) == {"Cat": "1", "dog": "2", "fox": "3"}
    assert tab.post("undo").status_code == 200
    assert keys_of(tab) == {"Cat": "1", "fox": "3"}
    assert "changed elsewhere" in tab.post("undo").json["error"]
    assert tab.state["last"] is None


def test_the_key_of_a_class_that_is_gone_is_given_out_last(serve, pixels):
    (tab := serve(pixels, reads=False)).post(add="gone")
    tab.post(remove=0)
    for number in range(33):
        tab.post(add=f"c{number}")
    assert [keys_of(tab)[name] for name in ("c0", "c30", "c31", "c32")] == ["2", "m", "1", ""]


def test_a_prediction_follows_a_renamed_class_and_never_revives_a_merged_one(tab, saved):
    tab.label({index: "rgb"[index % 3] for index in range(6)})
    tab.settled()
    shown = {image["index"]: image["predicted"] for image in tab.get("images").json["images"]}
    tab.post(rename=shown[6], to="red")
    tab.post(merge=shown[7], into=shown[8])
    assert tab.label({6: shown[6]}, reason="confirmed").status_code == 200
    assert tab.label({7: shown[7]}, reason="confirmed").status_code == 409
    assert saved() == {0: "red", 1: "b", 2: "b", 3: "red", 4: "b", 5: "b", 6: "red"}


def test_notes_of_format_1_open_whole(serve, pixels, tmp_path):
    shutil.copytree(
        Path(__file__).parents[1] / "stored" / "page-format-1", tmp_path, dirs_exist_ok=True
    )
    tab = serve(pixels, reads=False)
    assert keys_of(tab) == {"dog": "1", "cat": "3", "rare": "4"}
    assert [image["index"] for image in tab.get("images", only="skipped").json["images"]] == [7]
    assert tab.session.editor.now.notes.kept == {"2": 2}


@pytest.mark.parametrize("text", ["{", '{"format": 2}', '{"format": 1, "classes": []}'])
def test_damaged_notes_are_named_and_left_alone(serve, pixels, tmp_path, text):
    (notes := tmp_path / "t.csv.page.json").write_text(text)
    with pytest.raises(nh.HarmonicsError, match=r"page\.json is damaged"):
        serve(pixels)
    assert notes.read_text() == text
