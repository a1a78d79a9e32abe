"""Whatever stops a command that stores, its folder holds the old run or the new one, whole."""

import shutil

import numpy as np
import pytest
from faults import Killed, contents, failing
from filelock import FileLock

import neural_harmonics as nh
from neural_harmonics.cli import main
from neural_harmonics.commands import adapt, fit, probe, rank
from neural_harmonics.pipeline import classifier, storing

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores")

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), dtype=np.uint8)
OLD, NEW = ({"images": IMAGES[:12], "labels": np.arange(12) % classes} for classes in (2, 3))

COMMANDS = {
    "adapt": lambda model, run: nh.adapt(model, IMAGES[:12], run, overwrite=True),
    "fit": lambda model, run: nh.fit(NEW, run, encoder=model, image_size=16, overwrite=True),
    "fit in place": lambda model, run: nh.fit(NEW, run, encoder=run),
    "probe": lambda model, run: nh.probe(run, NEW),
    "probe --out": lambda model, run: nh.probe(model, NEW, out=run, overwrite=True),
    "rank": lambda model, run: nh.rank(run, IMAGES, against=model),
}


@pytest.fixture(scope="module")
def old(trained, tmp_path_factory):
    """A trained run with a classifier, one that it has replaced, and a file of the user's."""
    run = shutil.copytree(trained, tmp_path_factory.mktemp("old") / "run")
    for data in (NEW, OLD):
        nh.fit(data, run, encoder=run)
    (run / "notes.txt").write_text("mine")
    return run


def remembering(monkeypatch, owner, name):
    """The work before the writing is the same each time, and is done once."""
    original, results = getattr(owner, name), []

    def remembered(*arguments, **settings):
        results[:] = results or [original(*arguments, **settings)]
        return results[0]

    monkeypatch.setattr(owner, name, remembered)


@pytest.mark.parametrize("command", COMMANDS)
def test_each_write_may_fail(command, old, timm_folder, tmp_path, monkeypatch):
    for owner, name in [
        (adapt, "as_encoders"),
        (adapt.Adapted, "of"),
        (adapt.Adapted, "gallery"),
        (fit, "open_encoder"),
        (fit.Fit, "of"),
        (probe, "as_encoders"),
        (probe, "fit_beside_baselines"),
        (rank, "as_encoders"),
        (rank, "Reference"),
        (classifier, "gallery_of_mistakes"),
        (storing, "report_page"),
    ]:
        remembering(monkeypatch, owner, name)

    def attempt(number, fault):
        shutil.rmtree(run := tmp_path / "run", ignore_errors=True)
        shutil.copytree(old, run)
        has_succeeded = False
        with failing(run, number, fault) as changes:
            COMMANDS[command](timm_folder, run)
            has_succeeded = True
        return contents(run), has_succeeded, len(changes)

    before, (after, _, changes) = contents(old), attempt(np.inf, OSError)
    assert after != before
    assert after["notes.txt"] == b"mine"
    for fault in (OSError, Killed):
        outcomes = []
        for number in range(1, changes + 1):
            found, has_succeeded, _ = attempt(number, fault)
            assert found == after or (found == before and not has_succeeded)
            outcomes.append(found == after)
        assert not outcomes[0]
        assert outcomes[-1]


def test_a_classifier_that_cannot_be_written_is_a_failure(old, colours, tmp_path, capsys):
    run, status = shutil.copytree(old, tmp_path / "run"), None
    with failing(run, 1, OSError):
        status = main(["probe", str(run), str(colours)])
    assert status == 2
    assert "No space left" in capsys.readouterr().err
    assert nh.Classifier.load(run).classes_.tolist() == ["0", "1"]


@pytest.mark.parametrize("command", ["probe", "fit in place"])
def test_a_run_in_use_is_refused_before_the_work(command, old, computed):
    with FileLock(old / ".lock"), pytest.raises(nh.HarmonicsError, match="Another process"):
        COMMANDS[command](None, old)
    assert computed() == 0


@pytest.mark.usefixtures("no_report")
def test_old_thumbnails_go_with_their_run_or_the_user_is_told(old, timm_folder, tmp_path, capsys):
    run = shutil.copytree(old, tmp_path / "run")
    COMMANDS["fit"](timm_folder, run)
    assert f"kept in {run / 'replaced' / '2'}, with thumbnails" in capsys.readouterr().err
    assert nh.Classifier.load(run / "replaced" / "2").classes_.tolist() == ["0", "1"]
    COMMANDS["adapt"](timm_folder, run)
    assert not (run / "replaced").exists()


def test_opening_a_run_changes_nothing_outside_it(old, tmp_path):
    (other := tmp_path / "other.txt").write_text("mine")
    (committed := shutil.copytree(old, tmp_path / "run") / ".committed").mkdir()
    (committed / ".removals").write_text('["../other.txt"]')
    with pytest.raises(nh.HarmonicsError, match="leads out of the run"):
        nh.load(tmp_path / "run")
    assert other.exists()
