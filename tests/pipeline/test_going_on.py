"""Next month's images: what is embedded, offered, compared and kept."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.data.dataset import draw
from neural_harmonics.pipeline import storing

pytestmark = pytest.mark.usefixtures("quick_scores", "no_report")

TINTS = {"red": (150, 0, 0), "green": (0, 150, 0), "blue": (0, 0, 150)}
RELEASED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def month(tmp_path, save_image, rng):
    def add(name, kinds):
        for number, kind in enumerate(kinds):
            image = rng.integers(0, 100, (16, 16, 3)) + TINTS[kind]
            save_image(tmp_path / f"data/{name}-{number:03}.png", image.astype(np.uint8))
        return {f"{name}-{number:03}.png": kind for number, kind in enumerate(kinds)}

    return add


@pytest.mark.parametrize("most", [5000, 100])
def test_only_new_images_are_embedded_and_a_new_class_comes_first(
    run, month, tmp_path, computed, most
):
    data, options = tmp_path / "data", {"max_images": most}
    labels = dict([*month("may", ["red", "green"] * 100).items()][:20])
    nh.fit(data, run, labels=labels, encoder=run, **options)
    first = (run / "classifier.safetensors").read_bytes()
    later = month("june", ["red", "green"] * 18 + ["blue"] * 4)
    computed()

    offered = nh.suggest(run, data, tmp_path / "sheet.csv", count=12, labels=labels, **options)
    assert later[offered[0]] == "blue"
    assert f"{offered[0]},,novel" in (tmp_path / "sheet.csv").read_text()
    fitted = nh.fit(data, run, labels=labels | later, encoder=run, **options)
    assert computed() == len(later)
    earlier = fitted.evaluation_.earlier
    assert (earlier.images, earlier.accuracy.value) == (40, 0.9)
    assert earlier.lead.value == pytest.approx(0.1)
    assert (run / "replaced/1/classifier.safetensors").read_bytes() == first
    assert nh.fit(data, labels=labels | later, encoder=run).evaluation_.earlier is None


def test_a_set_that_grows_keeps_its_sample():
    old, new = ([f"{month}/{i}.png" for i in range(n)] for month, n in [("may", 900), ("apr", 90)])
    before, after = ({ids[row] for row in draw(ids, 100, 0)} for ids in (old, new + old))
    assert 0 < len(after - before) < 25
    assert after - before <= {*new}
    assert {*draw(old, 100, 0)} != {*draw(old, 100, 1)}


def test_predict_says_when_images_have_drifted(run, month, tmp_path, rng, capsys):
    labels = month("may", ["red", "green"] * 60)
    fitted = nh.fit(tmp_path / "data", labels=labels, encoder=run)
    like = np.uint8(rng.integers(0, 100, (60, 16, 16, 3)) + TINTS["red"])
    assert not nh.predict(fitted, like)["drifted"]
    assert nh.predict(fitted, like // 2)["drifted"]
    assert capsys.readouterr().err.count("have drifted") == 1


@pytest.mark.parametrize("name", ["0.1", "encoder-format-2"])
def test_a_released_run_goes_on_and_a_failure_leaves_it_whole(name, tmp_path, monkeypatch):
    run = shutil.copytree(RELEASED / name / "run", tmp_path / "run")
    images = np.load(RELEASED / name / "expected.npz")["images"]
    before, answers = {p.name: p.read_bytes() for p in run.iterdir()}, nh.predict(run, images)
    labels = np.resize(answers["classes"], len(images))
    with monkeypatch.context() as patch:
        patch.setattr(storing, "_keep_classifier", lambda *_: (run / "no/such/file").read_bytes())
        with pytest.raises(OSError, match="such"):
            nh.fit(images, run, labels=labels, encoder=run)
    assert {p.name: p.read_bytes() for p in run.iterdir() if p.name != ".lock"} == before

    earlier = nh.fit(images, run, labels=labels, encoder=run).evaluation_.earlier
    assert earlier is None  # It does not say which labels it learned from.
    shutil.copytree(run / "replaced/1", run, dirs_exist_ok=True)
    np.testing.assert_array_equal(nh.predict(run, images)["confidences"], answers["confidences"])
