import csv
import shutil

import numpy as np
import pytest
import tifffile

import neural_harmonics as nh

pytestmark = pytest.mark.usefixtures("no_report", "quick_scores")


@pytest.mark.usefixtures("narrow_network", "quick_finish")
def test_thirteen_band_tiffs_that_differ_only_in_band_nine(rng, tmp_path):
    """The classes lie half a noise deviation apart, under one 8-bit step of the 16-bit range."""
    levels = {"low": -150, "middle": 0, "high": 150}
    for split, count in [("train", 40), ("test", 20)]:
        for name, level in levels.items():
            (tmp_path / "data" / split / name).mkdir(parents=True)
            for i in range(count):
                bands = rng.normal(3000, 300, (16, 16, 13))
                bands[..., 8] += level
                path = tmp_path / "data" / split / name / f"{i}.tif"
                tifffile.imwrite(
                    path, bands.astype(np.uint16), photometric="minisblack", planarconfig="contig"
                )
    nh.train(tmp_path / "data", tmp_path / "run", augment="overhead", steps=60, batch_size=32)
    assert nh.probe(tmp_path / "run", tmp_path / "data")["linear"]["top1"] > 0.95
    result = nh.predict(tmp_path / "run", tmp_path / "data" / "test")
    truth = [image_id.split("/")[0] for image_id in result["ids"]]
    assert np.mean(np.equal(result["labels"], truth)) > 0.95


def test_the_table_holds_each_class_and_keeps_names_as_text(run, colours, tmp_path):
    nh.probe(run, colours)
    (tmp_path / "new").mkdir()
    shutil.copy(colours / "test" / "red" / "00.png", tmp_path / "new" / "=1+1.png")
    nh.predict(shutil.move(run, tmp_path / "moved"), tmp_path / "new", tmp_path / "out.csv")
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["id"], row["label"], row["confidence"]) == ("'=1+1.png", "red", row["p_red"])
    assert sum(float(row[f"p_{name}"]) for name in ("red", "green", "blue")) == pytest.approx(1)


def test_a_classifier_is_needed_and_belongs_to_its_weights(run, colours, pixels, tmp_path):
    with pytest.raises(nh.HarmonicsError, match="no classifier yet"):
        nh.predict(run, pixels)
    nh.probe(run, colours)
    shutil.copy(run / "untrained.safetensors", run / "encoder.safetensors")
    with pytest.raises(nh.HarmonicsError, match="other weights"):
        nh.predict(run, pixels)


def test_no_picture_is_skipped_without_a_warning(
    run, colours, pixels, save_image, tmp_path, caplog
):
    for name in ("a.png", "a_label.png", ".b.png", "c.tga", "d.png"):
        save_image(tmp_path / name, pixels[0])
    save_image(tmp_path / "a_mask.png", np.zeros_like(pixels[0]))
    classifier = nh.Classifier(run).fit(colours / "test")
    assert nh.predict(classifier, tmp_path, exclude="d.png")["ids"] == ["a.png", "a_label.png"]
    warned = " ".join(r.message for r in caplog.records if r.levelname == "WARNING")
    named = [name in warned for name in ("a_mask.png", ".b.png", "c.tga", "d.png")]
    assert named == [True, True, True, False]
