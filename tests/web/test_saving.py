"""Whatever stops the page's second Save, its run is the old one or the new one, and is whole."""

import shutil

import numpy as np
import pytest
from faults import Killed, contents, failing

import neural_harmonics as nh
from neural_harmonics.pipeline.fit_options import FitOptions
from neural_harmonics.pipeline.fitting import Fit
from neural_harmonics.web.server import create_app
from neural_harmonics.web.session import Session

pytestmark = pytest.mark.usefixtures("no_report", "without_bfloat16", "quick_scores")


@pytest.fixture(params=["run", "timm_folder"])
def encoder(request):
    return nh.load(request.getfixturevalue(request.param))


@pytest.fixture
def saved_once(encoder, pixels, tmp_path):
    """A session and its run, which has two classes. The table has since been given a third."""
    (table := tmp_path / "t.csv").write_text("path,label\n0,a\n1,a\n2,b\n3,b\n")
    session = Session(encoder, nh.Dataset(pixels[:8], table), 60, 0)
    session.saver.save(0)
    table.write_text(table.read_text() + "4,c\n5,c\n")
    return session, encoder.run or tmp_path / "t-run"


def classes_of(run):
    return "".join(nh.Classifier.load(run).classes_)


def test_each_write_may_fail(saved_once, encoder, pixels, tmp_path, monkeypatch):
    session, run = saved_once
    old, before = shutil.copytree(run, tmp_path / "old"), contents(run)
    # The fit is the same each time, and is done once.
    fit = Fit.of(encoder, nh.Dataset(pixels[:8], tmp_path / "t.csv"), FitOptions(), False)
    monkeypatch.setattr(Fit, "of", lambda *_: fit)
    monkeypatch.setattr("neural_harmonics.web.saving.predict_all", lambda *_: None)

    def attempt(number, fault):
        shutil.rmtree(run)
        shutil.copytree(old, run)
        lines = None
        with failing(run, number, fault) as changes:
            lines = session.saver.save(0)
        return contents(run), lines, len(changes)

    after, _, changes = attempt(np.inf, OSError)
    assert (classes_of(old), classes_of(run)) == ("ab", "abc")
    for fault in (OSError, Killed):
        outcomes = []
        for number in range(1, changes + 1):
            found, lines, _ = attempt(number, fault)
            assert found == after or (found == before and not lines)
            outcomes.append(found == after)
        assert (outcomes[0], outcomes[-1]) == (False, True)


def test_the_page_tells_of_a_full_disk_and_saves_when_there_is_room(saved_once, tmp_path):
    session, run = saved_once
    client = create_app(session, "token").test_client()

    def save():
        client.post("/token/save")
        session.saver.wait()
        return client.get("/token/state").json["saving"]

    with failing(run, 2, OSError):
        saving = save()
    assert (saving["state"], classes_of(run)) == ("failed", "ab")
    assert "No space left" in saving["lines"][0]
    assert (save()["state"], classes_of(run)) == ("saved", "abc")
    assert [path.name for path in tmp_path.glob("*-predictions*")] == ["t-predictions.csv"]
