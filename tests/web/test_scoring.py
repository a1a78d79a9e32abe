"""The panel, Save and `fit` give one score, and no confirmed prediction changes it."""

from dataclasses import asdict

import numpy as np
import pytest

import neural_harmonics as nh

pytestmark = pytest.mark.usefixtures("no_report", "quick_scores")


@pytest.fixture(scope="module")
def faint():
    """160 images, whose classes overlap enough for any change of method to move the score."""
    rng = np.random.default_rng(0)
    tints = rng.normal(0, 14, (160, 3)) + 25 * np.eye(3)[np.arange(160) % 3]
    images = (rng.integers(40, 140, (160, 16, 16, 3)) + tints[:, None, None]).clip(0, 255)
    images[50], images[51], images[150] = images[0], images[52], images[3]
    return images.astype(np.uint8)


def write_table(path, labelled, confirmed=(), tests=(), has_groups=False):
    rows = ["path,label,chosen_as,split" + ",patient" * has_groups]
    for n in range(120 if has_groups else 160):
        label = "abc"[n % 3] * (n in labelled or n in confirmed)
        reason = "confirmed" if n in confirmed else "typical" * (n % 2)
        rows.append(f"{n},{label},{reason},{'test' * (n in tests)}" + f",p{n // 2}" * has_groups)
    path.write_text("\n".join(rows))
    return path


@pytest.mark.parametrize(
    "table",
    [
        {"labelled": range(30)},
        {"labelled": range(30), "confirmed": range(60, 90), "has_groups": True},
        {
            "labelled": {*range(30), *range(140, 160)},
            "confirmed": range(100, 140),
            "tests": range(130, 160),
        },
    ],
    ids=["plain", "groups", "test set"],
)
def test_the_panel_and_save_give_the_score_of_fit(serve, run, faint, tmp_path, table):
    path = write_table(tmp_path / "t.csv", **table)
    expected = nh.fit(faint, labels=path, encoder=run, max_images=110).evaluation_
    assert 0.4 < expected.accuracy.value < 1
    tab = serve(faint, nh.load(run), most=110)
    panel = tab.settled()["score"]
    assert panel["accuracy"] == pytest.approx(asdict(expected.accuracy), abs=1e-4)
    tab.post("save")
    tab.session.saver.wait()
    assert tab.state["saving"]["lines"][0] == expected.sentences()[0]
    assert f"right on {panel['figure']} of" in expected.sentences()[0]


def test_confirmed_predictions_teach_and_are_never_scored(run, faint, tmp_path):
    plain = write_table(tmp_path / "plain.csv", range(30))
    more = write_table(tmp_path / "more.csv", range(30), range(40, 160), range(130, 160))
    alone = write_table(tmp_path / "alone.csv", range(30), (), range(130, 160))
    before, after = (nh.fit(faint, labels=table, encoder=run) for table in (alone, more))
    assert after.evaluation_.to_json() == before.evaluation_.to_json() | {"confirmed": 90}
    assert after.evaluation_.scored_on == "cross-validation"
    assert "90 confirmed predictions" in str(after.evaluation_)
    truth = np.array([*"abc"] * 54)[40:130]
    assert after.score(faint[40:130], truth) > before.score(faint[40:130], truth)
    assert nh.Dataset(faint, more).labels.count(None) == nh.Dataset(faint, plain).labels.count(None)
    assert nh.probe(run, faint, labels=more)["classifier"]["scored_images"] == 30


def test_a_table_of_paths_keeps_its_confirmed_predictions_out_of_the_score(run, colours, tmp_path):
    rows = [
        f"{path},{path.parent.name},{'Confirmed' * (path.stem > '03')}"
        for path in colours.glob("train/*/*.png")
    ]
    (table := tmp_path / "t.csv").write_text("\n".join(["path,label,chosen_as", *rows]))
    score = nh.fit(table, encoder=run).evaluation_
    assert (score.scored_images, score.confirmed) == (12, 24)


def test_test_images_show_no_prediction_and_are_labelled_one_by_one(serve, faint, tmp_path):
    write_table(tmp_path / "t.csv", range(30), tests=range(130, 160))
    (tab := serve(faint)).settled()
    tests = tab.get("images", only="test").json["images"]
    assert [(each["is_test"], each["predicted"]) for each in tests] == [(True, None)] * 30
    assert tab.get("images", least=0).json["total"] == 130
    assert "is a test image" in tab.label({129: "a", 130: "a"}).json["error"]
    assert "is a test image" in tab.label({130: "a"}, reason="confirmed").json["error"]
    assert tab.label({130: "b"}).json["labelled"] == 31
