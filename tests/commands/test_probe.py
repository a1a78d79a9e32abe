import shutil

import numpy as np
import pytest
from sklearn.neighbors import KNeighborsClassifier

import neural_harmonics as nh
from neural_harmonics.cli import main
from neural_harmonics.display.page import report_page
from neural_harmonics.display.scores import advice
from neural_harmonics.runs import migrations

pytestmark = pytest.mark.usefixtures("no_report", "narrow_network", "quick_scores")


def test_scores_are_those_of_the_right_features(run, rng, tmp_path):
    labels = np.arange(300) % 3
    images = rng.integers(0, 200, (300, 16, 16, 3)) + 8 * np.eye(3)[labels, None, None]
    train, test = ({"x": images[rows], "y": labels[rows]} for rows in (np.s_[:99], np.s_[99:]))
    scores = nh.probe(run, train, test=test)

    shutil.copy(run / "untrained.safetensors", tmp_path / "encoder.safetensors")
    for features, column in [
        (nh.load(run).embed(images), scores),
        (nh.load(tmp_path).embed(images), scores["baselines"]["untrained"]),
        (images.reshape(300, -1), scores["baselines"]["pixels"]),
    ]:
        reference = KNeighborsClassifier(10, metric="cosine").fit(features[:99], labels[:99])
        assert column["knn"]["top1"] == pytest.approx(reference.score(features[99:], labels[99:]))


def test_the_test_split_is_the_default_test_set(run, colours):
    scores = nh.probe(run, colours)
    assert scores == nh.probe(run, colours / "train", test=colours / "test")
    assert (scores["train_images"], scores["test_images"]) == (36, 12)
    assert scores["linear"]["top1"] == scores["baselines"]["pixels"]["knn"]["top1"] == 1


def test_without_a_test_set_every_key_comes_from_the_classifiers_folds(run, colours, capsys):
    scores = nh.probe(run, colours / "train")
    assert (scores["train_images"], scores["test_images"], scores["majority"]) == (36, 36, 1 / 3)
    assert "held out" in capsys.readouterr().err
    for name, found in scores["classifier"]["regressions"].items():
        assert found["accuracy"]["value"] == scores["baselines"].get(name, scores)["linear"]["top1"]


def test_labels_stay_with_their_images_past_skipped_ones(run, colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    (data / "test" / "blue" / "00.png").write_bytes(b"")
    shutil.copy(data / "test" / "red" / "00.png", data / "test" / "a-loose-one.png")
    scores = nh.probe(run, data)
    assert (scores["test_images"], scores["linear"]["top1"]) == (11, 1)


def test_mistakes_are_named(run, colours, pixels):
    with pytest.raises(nh.HarmonicsError, match="no labels"):
        nh.probe(run, colours / "train" / "red")
    with pytest.raises(nh.HarmonicsError, match="test set is the training set"):
        nh.probe(run, colours, test=colours / "train")
    with pytest.raises(nh.HarmonicsError, match="one class for each of its 24"):
        nh.probe(run, {"images": pixels, "labels": [0, 1]})


def test_a_few_labels_in_a_table_replace_the_folders(run, colours, tmp_path):
    rows = [
        f"{split}/{name}/{i:02}.png;{name == 'red'}"
        for split in ("train", "test")
        for name in ("red", "blue")
        for i in range(3)
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["Is it red?", "File;Class", *rows[::-1]]))
    scores = nh.probe(run, colours, labels=tmp_path / "labels.csv")
    assert scores["classes"] == ["False", "True"]
    assert (scores["train_images"], scores["test_images"], scores["knn"]["top1"]) == (6, 6, 1)


def test_a_patient_is_never_on_both_sides(run, rng, tmp_path, save_image):
    """Each patient's images look alike, and the labels are arbitrary, so only a leak can score."""
    rows = []
    for patient in range(100):
        look = rng.integers(0, 128, (16, 16, 3), dtype=np.uint8)
        for visit in range(5):
            # Each visit has its own shading, so that they are not found as near copies.
            shading = rng.integers(0, 128, (2, 2, 1), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
            save_image(tmp_path / f"{patient}-{visit}.png", look + shading)
            rows.append([f"{patient}-{visit}.png", str(patient % 2), str(patient)])

    def accuracy(*header):
        lines = [",".join(row[: len(header)]) for row in [header, *rows]]
        (tmp_path / "list.csv").write_text("\n".join(lines))
        return nh.probe(run, tmp_path / "list.csv")["baselines"]["pixels"]["linear"]["top1"]

    # By chance, one fold may hold all of a patient's visits.
    assert accuracy("path", "label") >= 0.98
    assert accuracy("path", "label", "patient") < 0.8


def test_copies_across_splits_are_reported(run, colours, tmp_path, capsys):
    data = shutil.copytree(colours, tmp_path / "data")
    shutil.copy(data / "train" / "red" / "03.png", data / "test" / "red" / "copy.png")
    assert nh.probe(run, data)["duplicates_across_splits"] == 1
    assert "test/red/copy.png is train/red/03.png" in capsys.readouterr().err


def test_a_published_model_keeps_a_classifier_only_in_a_run_of_its_own(
    timm_folder, colours, tmp_path, monkeypatch, capsys
):
    before, run = sorted(timm_folder.iterdir()), tmp_path / "run"
    scores = nh.probe(timm_folder, colours, precision="float32")
    assert (list(scores["baselines"]), sorted(timm_folder.iterdir())) == (["pixels"], before)
    assert "add --out" in capsys.readouterr().err
    with pytest.raises(nh.HarmonicsError, match="probe --out"):
        nh.predict(timm_folder, colours)

    monkeypatch.setattr("neural_harmonics.pipeline.storing.report_page", report_page)
    assert (
        nh.probe(timm_folder, colours, out=run, precision="float32")
        == scores
        == nh.probe(run, colours)
    )
    assert nh.predict(run, colours / "test")["labels"] == ["blue"] * 4 + ["green"] * 4 + ["red"] * 4
    assert nh.report(run)[0]["verdict"] == "unchanged"
    assert "ntrained" not in (run / "report.html").read_text(encoding="utf-8")
    for options, message in [
        ({"out": run}, "--overwrite"),
        ({"out": run, "against": run, "overwrite": True}, "itself"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=message):
            nh.probe(timm_folder, colours, **options)


def test_that_run_keeps_the_scale_of_deep_images(timm_folder, rng, tmp_path):
    labels = np.arange(40) % 2
    images = (
        1000 + 2000 * labels[:, None, None, None] + rng.integers(0, 99, (40, 16, 16, 5))
    ).astype(np.uint16)
    nh.probe(timm_folder, {"images": images, "labels": labels}, out=tmp_path)
    assert nh.predict(tmp_path, images[1::2])["labels"] == ["1"] * 20


def test_against_adds_the_models_own_scores(run, timm_folder, rng, capsys):
    labels = np.arange(200) % 2
    images = rng.integers(0, 200, (200, 16, 16, 3)) + 4 * np.eye(3, dtype=int)[labels, None, None]
    data = {"images": images.astype(np.uint8), "labels": labels}
    alone, theirs = nh.probe(run, data), nh.probe(timm_folder, data, image_size=24)
    both = nh.probe(run, data, against=timm_folder, image_size=24)
    expected = {key: theirs[key] for key in ("linear", "knn", "few_labels")}
    assert both["baselines"].pop("against") == {**expected, "name": str(timm_folder)}
    rival = both["classifier"]["regressions"].pop("against")
    assert rival["accuracy"] == theirs["classifier"]["accuracy"]
    assert both == alone
    assert theirs["few_labels"] != alone["few_labels"]


@pytest.mark.parametrize(
    ("theirs", "words"),
    [
        (0.5, "Use this encoder: it is 30.0 ± 6.5 points above dino."),
        (0.82, "Neither is clearly better: this encoder and dino differ by 2.0 ± 5.5 points."),
        (0.9, "Use dino: it is 10.0 ± 5.0 points above this encoder."),
    ],
)
def test_the_last_line_says_which_encoder_to_use(theirs, words):
    ours, theirs = ({"linear": {"top1": x}, "knn": {"top1": x}} for x in (0.8, theirs))
    scores = {"test_images": 400, **ours, "baselines": {"against": {"name": "dino", **theirs}}}
    assert advice(migrations.scores(scores)).startswith(words)


def test_a_published_start_is_never_called_untrained(timm_folder, colours, tmp_path, capsys):
    nh.train(colours, tmp_path, init=timm_folder, steps=1, image_size=32, batch_size=4)
    assert main(["probe", str(tmp_path), str(colours)]) == 0
    printed = capsys.readouterr().out
    assert "Before training" in printed
    assert "--against" in printed.splitlines()[-1]
    nh.report(tmp_path)
    assert "ntrained" not in printed + (tmp_path / "report.html").read_text(encoding="utf-8")


def test_training_from_such_a_run_gets_a_projector(timm_folder, colours, tmp_path, capsys):
    nh.probe(timm_folder, colours, out=tmp_path / "stored", fit="crop")
    encoder = nh.train(colours, tmp_path / "run", init=tmp_path / "stored", steps=1, batch_size=4)
    assert encoder.widths[1:] == [512, 512, 16]
    assert "the new run will use --fit stretch" in capsys.readouterr().err
