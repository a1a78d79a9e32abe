import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import neural_harmonics as nh
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("without_bfloat16")

HEIGHT, WIDTH = 40, 72
SPOT = slice(11, 19), slice(56, 70)


def parts(count, seed, are_bad=False, shape=(HEIGHT, WIDTH)):
    """Grey parts with a grain. A bad one has a red spot."""
    images = (
        np.random.default_rng(seed).integers(60, 140, (count, *shape, 1), np.uint8).repeat(3, 3)
    )
    if are_bad:
        images[:, *SPOT] = 255, 0, 0
    return images


@pytest.fixture(scope="module")
def line(tmp_path_factory, save_image):
    root = tmp_path_factory.mktemp("line")
    sets = {"train/good": parts(39, 0), "test/good": parts(20, 1), "test/spot": parts(8, 2, True)}
    for folder, images in sets.items():
        for number, image in enumerate(images):
            save_image(root / folder / f"{number}.png", image)
    return root


@pytest.fixture(scope="module")
def fitted(line, vit_folder, tmp_path_factory):
    run = tmp_path_factory.mktemp("detector")
    options = {"encoder": vit_folder, "precision": "float32", "device": "cpu"}
    return nh.fit(line, run, normal=True, predictions=run / "scored.csv", **options), run


def test_the_score_is_that_of_what_predict_gives(fitted, line, tmp_path):
    detector, run = fitted
    nh.predict(run, line / "test", tmp_path / "flags.csv")
    table, score = pandas.read_csv(tmp_path / "flags.csv"), detector.evaluation_
    is_bad, is_flagged = table["id"].str.startswith("spot"), table["label"] == "anomalous"
    assert [*table] == ["id", "label", "score", "novelty"]
    assert (is_flagged == (table["score"] > score.threshold)).all()
    assert score.auc.value == roc_auc_score(is_bad, table["score"]) == 1
    assert (score.caught.value, table["novelty"][is_bad].min()) == (1, 1)
    assert score.per_class["good"].flagged.value == is_flagged[~is_bad].mean()
    assert (score.good_images, score.groups, score.false_alarms.value) == (39, 39, 0.05)
    scored = pandas.read_csv(run / "scored.csv")
    np.testing.assert_allclose(scored["score"], table["score"], atol=1e-5)
    assert "100.0% of bad images caught" in (run / "report.html").read_text()


def test_a_refit_in_the_run_keeps_its_rate(vit_folder, tmp_path):
    good, run = parts(20, 0), tmp_path / "run"
    nh.fit(good, run, normal=True, encoder=vit_folder, false_alarms=0.2)
    assert nh.fit(good, run, normal=True, encoder=run).evaluation_.asked == 0.2
    assert nh.fit(good, tmp_path / "other", normal=True, encoder=run).evaluation_.asked == 0.05
    assert nh.fit(good, run, normal=True, encoder=run, false_alarms=0.1).evaluation_.asked == 0.1


def test_false_alarms_keep_to_the_rate_over_many_fits(vit_folder):
    encoder, new = nh.load(vit_folder), parts(300, 99, shape=(32, 32))
    detectors = (
        nh.Detector(encoder, false_alarms=0.2).fit(parts(24, seed, shape=(32, 32)))
        for seed in range(12)
    )
    assert 0.1 < np.mean([each.predict(new) == "anomalous" for each in detectors]) < 0.24


def test_copies_and_groups_are_held_out_together(vit_folder):
    good, fit = parts(20, 0), nh.Detector(nh.load(vit_folder)).fit
    alone = fit(good).evaluation_
    twice = fit(good.repeat(2, 0)).evaluation_
    assert (twice.groups, twice.threshold) == (20, pytest.approx(alone.threshold, abs=1e-4))
    grouped = fit(good, groups=np.arange(20) // 4).evaluation_
    assert (grouped.groups, grouped.false_alarms.value) == (5, pytest.approx(1 / 6))
    assert "A rate of 5% needs at least 19 groups" in str(grouped)
    with pytest.raises(nh.HarmonicsError, match="all one part or one group"):
        fit(good[[0, 0, 0]])


def test_a_bad_part_among_the_good_is_named(vit_folder):
    images = np.concatenate([parts(30, 0), parts(1, 1, True)])
    assert nh.Detector(vit_folder).fit(images).evaluation_.suspects == ["30"]


def test_only_good_copies_are_left_out_of_a_test(vit_folder):
    good = parts(20, 0)
    test = nh.Dataset(np.concatenate([good[:3], parts(4, 1)]), ["ok", "ok", "dent", *["ok"] * 4])
    score = nh.Detector(vit_folder).fit(good, test=test).evaluation_
    assert (score.test_copies, score.per_class["ok"].images, score.caught.value) == (2, 4, 0)


def test_it_is_the_same_once_saved_pickled_or_exported(fitted, tmp_path):
    detector, run = fitted
    images = np.concatenate([parts(5, 3), parts(2, 4, True)])
    images = np.stack([Image.fromarray(each).resize((32, 32)) for each in images])
    expected = nh.predict(detector, images, heatmaps=tmp_path / "heat")
    for other in (nh.Detector.load(run), pickle.loads(pickle.dumps(detector))):
        assert other.evaluation_ == detector.evaluation_
        assert other.predict(images).tolist() == expected["labels"]
    assert detector.encoder_.embed(images).shape == (7, 32)
    session = onnxruntime.InferenceSession(
        nh.export(run, tmp_path / "d.onnx", format="onnx", classifier=True)
    )
    inputs = {"images": images.transpose(0, 3, 1, 2) / np.float32(255)}
    flags, scores, maps = session.run(["anomalous", "scores", "heatmaps"], inputs)
    np.testing.assert_allclose(scores, expected["scores"], atol=1e-4)
    assert flags.tolist() == [label == "anomalous" for label in expected["labels"]]
    drawn = np.load(tmp_path / "heat" / "6.npy")
    np.testing.assert_allclose(drawn[[0, -1]][:, [0, -1]], maps[6, ::3, ::3], atol=1e-4)


@pytest.mark.usefixtures("no_report", "quick_scores")
def test_a_detector_and_a_classifier_take_turns_in_a_run(run, colours, line):
    nh.fit(colours, run, encoder=run)
    with pytest.raises(nh.HarmonicsError, match="holds no detector"):
        nh.Detector.load(run)
    nh.fit(line, run, encoder=run, normal=True)
    assert not (run / "probe.json").exists()
    assert (run / "replaced/1/probe.json").exists()
    with pytest.raises(nh.HarmonicsError, match="holds a detector"):
        nh.Classifier.load(run)
    nh.fit(colours, run, encoder=run)
    assert not (run / "detection.json").exists()
    assert (run / "replaced/2/detection.json").exists()


@pytest.mark.usefixtures("with_graphs", "long_jobs", "no_report")
def test_with_its_graph_it_predicts_alike_without_torch(vit_folder, line, tmp_path):
    run, table = tmp_path / "run", tmp_path / "flags.csv"
    nh.fit(line, run, encoder=vit_folder, normal=True, predictions=table, device="cpu")
    words = ["predict", *map(str, [run, line / "test", "--out", tmp_path / "again.csv"])]
    code = f"""import sys; from neural_harmonics.cli import main
assert main({[*words, "--device", "cpu", "--heatmaps", str(tmp_path / "heat")]}) == 0
assert not {{"torch", "scipy"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)
    found, expected = (pandas.read_csv(each)["score"] for each in (tmp_path / "again.csv", table))
    np.testing.assert_allclose(found, expected, atol=0.02)


@pytest.mark.usefixtures("no_report")
def test_the_command_prints_its_score_as_json(vit_folder, line, tmp_path, capsys):
    words = f"fit {line}/train/good --normal --false-alarms 0.1 --encoder {vit_folder} --json"
    assert main([*words.split(), "--out", str(tmp_path), "--test", str(line / "test")]) == 0
    score = json.loads(capsys.readouterr().out)
    assert (score["false_alarms"]["value"], score["good_class"]) == (0.1, "good")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("{line}/test --normal", "takes good images alone, and .* has the classes good, spot"),
        ("{line} --normal --false-alarms 5", "a share above 0 and up to 0.5"),
        ("{line} --false-alarms 0.1", "Add --normal"),
        ("{line} --normal --adapt true", "left out with normal"),
        ("{line}/train --normal --test {colours}", "which class of .* is the good one"),
        ("{line}", "fit --normal makes a detector"),
    ],
)
def test_a_mistake_is_named(vit_folder, line, colours, tmp_path, capsys, words, message):
    words = words.format(line=line, colours=colours / "test").split()
    assert main(["fit", *words, "--encoder", str(vit_folder), "--out", str(tmp_path / "r")]) == 2
    assert pandas.Series([capsys.readouterr().err]).str.contains(message).all()
    assert not (tmp_path / "r").exists()


def test_heat_lies_on_the_defect_in_the_images_own_pixels(fitted, line, tmp_path):
    shutil.copytree(line / "test/spot", data := tmp_path / "data/spot")
    exif = Image.Exif()
    exif[0x0112] = 6  # It is stored on its side.
    Image.fromarray(np.rot90(parts(1, 5, True)[0])).save(data / "turned.png", exif=exif)
    frames = [Image.fromarray(parts(1, 6, are_bad)[0]) for are_bad in (False, True)]
    frames[0].save(data / "two.tif", save_all=True, append_images=frames[1:])
    found = nh.predict(fitted[1], data.parent, heatmaps=tmp_path / "heat")
    for name in ("0.png", "turned.png", "two.tif#1"):
        heat = np.load(tmp_path / f"heat/spot/{name}.npy")
        assert (heat.shape, heat.dtype) == ((HEIGHT, WIDTH), np.float32)
        assert heat[SPOT].max() == heat.max()
        assert Image.open(tmp_path / f"heat/spot/{name}.png").size == (WIDTH, HEIGHT)
    assert np.load(tmp_path / "heat/spot/two.tif#0.npy").max() < heat.max() / 2
    assert len([*(tmp_path / "heat").rglob("*.*")]) == 2 * len(found["ids"]) == 22


def test_tiles_are_flagged_and_mapped(vit_folder, tmp_path, save_image):
    for number, image in enumerate(parts(5, 0, shape=(96, 96))):
        save_image(tmp_path / f"good/{number}.png", image)
    detector = nh.fit(tmp_path / "good", encoder=vit_folder, normal=True, tile=24)
    assert (detector.evaluation_.groups, detector.evaluation_.neighbouring_tiles) == (5, False)
    save_image(scene := tmp_path / "new.png", parts(1, 1, True, (96, 96))[0])
    found = nh.predict(detector, scene, map=tmp_path / "map.png", heatmaps=tmp_path / "heat")
    assert (worst := found["ids"][found["scores"].argmax()]).endswith("@0,48")
    assert np.load(tmp_path / f"heat/{worst}.npy").shape == (24, 24)
    assert (tmp_path / "map.png").exists()


def test_a_heat_map_never_replaces_a_file_or_leaves_its_folder(fitted, line, tmp_path):
    data, heat = shutil.copytree(line / "test/spot", tmp_path / "data/spot"), tmp_path / "heat"

    def refused(message, images, folder=heat, **options):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")}
        with pytest.raises(nh.HarmonicsError, match=message):
            nh.predict(fitted[1], images, tmp_path / "t.csv", heatmaps=folder, **options)
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.*")} == before

    refused("would be taken for data", data, data / "heat")
    refused("is a file", data, data / "0.png")
    nh.predict(fitted[1], data, heatmaps=heat)
    refused(r"0.png.png exists", data)
    nh.predict(fitted[1], data, heatmaps=heat, overwrite=True)
    (heat / "spot").symlink_to(data)
    refused("would lie outside", data.parent, overwrite=True)
    (data / "list.csv").write_text("path\n../spot/0.png\n")
    refused("would lie outside", data / "list.csv", tmp_path / "other")
    shutil.copy(data / "0.png", data / "0.png.png")
    (data / "list.csv").write_text("path\n0.png\n0.png.png\n")
    refused("would replace .*0.png.png", data / "list.csv", data, overwrite=True)
    shutil.copy(data / "0.png", data / "0.PNG")
    refused("would share a heat map", data, tmp_path / "other")

    nh.predict(fitted[1], [data / "1.png"], heatmaps=tmp_path / "whole")
    assert (tmp_path / "whole" / data.relative_to(data.anchor) / "1.png.npy").exists()
