"""Ways in which a score could come out too high, each tried with labels that mean nothing."""

import json

import numpy as np
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.classify.selection import Selector
from neural_harmonics.cli import main
from neural_harmonics.display.scores import advice

pytestmark = pytest.mark.usefixtures("without_bfloat16", "quick_scores")


def texture(rng, side=48, cells=8):
    blocks = Image.fromarray(rng.integers(0, 255, (cells, cells, 3), dtype=np.uint8))
    return blocks.resize((side, side), Image.Resampling.BICUBIC)


def split_with_copies(folder, rng, save_image, copies, fresh):
    for n in range(40 + fresh):
        image, label = texture(rng), "ab"[n % 2]
        save_image(folder / ("train" if n < 40 else "test") / label / f"{n}.png", image)
        if n < copies:
            save_image(folder / "test" / label / f"copy{n}.jpg", image.resize((40, 40)))
    return folder


@pytest.mark.parametrize("command", ["fit", "probe"])
def test_test_images_that_are_copies_are_left_out_and_counted(
    command, vit_folder, rng, save_image, tmp_path, capsys
):
    data = str(split_with_copies(tmp_path / "set", rng, save_image, copies=30, fresh=20))
    given = [data, "--encoder", str(vit_folder)] if command == "fit" else [str(vit_folder), data]
    run, table = tmp_path / "run", tmp_path / "scored.csv"
    assert main([command, *given, "--out", str(run), "--predictions", str(table)]) == 0
    scores = json.loads((run / "probe.json").read_text())
    found = scores["classifier"]
    assert (found["scored_images"], found["test_copies"], found["near_copies"]) == (20, 30, 30)
    assert (scores["test_images"], scores["duplicates_across_splits"]) == (20, 30)
    assert found["accuracy"]["low"] < 0.5 < found["accuracy"]["high"]
    assert "copy" not in table.read_text() + (run / "mistakes.json").read_text()
    for text in (capsys.readouterr().out, (run / "report.html").read_text()):
        assert "leaves out 30 of the 50 test images" in text
    if command == "probe":
        assert max(scores[key]["top1"] for key in ("knn", "linear")) < 0.8
        assert scores["majority"] == 0.5


@pytest.mark.parametrize("fresh", [0, 3])
def test_a_test_set_of_little_but_copies_gives_way_to_cross_validation(
    fresh, vit_folder, rng, save_image, tmp_path, no_report
):
    data = split_with_copies(tmp_path, rng, save_image, copies=40, fresh=fresh)
    scores = nh.probe(vit_folder, data)
    found = scores["classifier"]
    assert (found["scored_on"], found["test_copies"]) == ("cross-validation", 40)
    assert found["accuracy"] == nh.probe(vit_folder, data / "train")["classifier"]["accuracy"]
    assert "training images. 40 were found" in str(nh.fit(data, encoder=vit_folder).evaluation_)


def test_neighbouring_tiles_do_not_give_each_other_away(vit_folder, rng, tmp_path, no_report):
    """Each field of 4 by 4 tiles has a colour, and a class that has nothing to do with it."""
    colours, classes = rng.integers(40, 216, (4, 4, 3)), rng.permutation(16).reshape(4, 4) % 4
    scene = colours.repeat(64, 0).repeat(64, 1) + rng.normal(0, 10, (256, 256, 3))
    Image.fromarray(scene.clip(0, 255).astype(np.uint8)).save(path := tmp_path / "scene.png")
    labels = {
        f"scene.png@{top},{left}": str(classes[top // 64, left // 64])
        for top in range(0, 256, 16)
        for left in range(0, 256, 16)
    }
    found = nh.fit(path, labels=labels, tile=16, encoder=vit_folder).evaluation_
    assert (found.block_size, found.groups) == (64, 16)
    assert found.accuracy.low < 0.25 < found.accuracy.high
    assert "held out in blocks of 64 px" in str(found)


@pytest.mark.parametrize(
    ("path", "choice", "other"), [("fit", 2, 6), ("adapt", 0, 6), ("adapt", 6, 0)]
)
def test_a_label_that_swayed_the_adaptation_is_scored_on_another(
    path, choice, other, vit_folder, stripes, tmp_path, monkeypatch, no_report
):
    select, images = Selector.select, stripes["images"][:90]
    labels = np.where(np.arange(90) < 30, stripes["labels"][:90], -1)

    def scored(final, without):
        def forced(*given):
            found = select(*given)
            return found._replace(choice=final, without=np.full_like(found.without, without))

        monkeypatch.setattr(Selector, "select", forced)
        table, probes = tmp_path / "scored.csv", None
        given = {"labels": labels, "predictions": table, "overwrite": True}
        if path == "fit":
            nh.fit(images, encoder=vit_folder, adapt=True, **given)
        else:
            nh.adapt(vit_folder, images, tmp_path / "run", labels=labels, overwrite=True)
            scores = nh.probe(tmp_path / "run", images, **given)
            probes = [scores[key] for key in ("linear", "knn", "few_labels")]
        return np.loadtxt(table, delimiter=",", skiprows=1, usecols=4), probes

    (swayed, probes), (fair, expected) = scored(choice, other), scored(other, other)
    np.testing.assert_allclose(swayed, fair, atol=0.01)
    assert probes == expected
    assert np.abs(scored(choice, choice)[0] - fair).max() > 0.05


def test_no_model_is_advised_as_its_own_rival():
    assert "dinov2-small" in advice({"baselines": {}, "model": "resnet18.a1_in1k"})
    assert "dinov2-base" in advice({"baselines": {}, "model": "facebook/dinov2-small"})


def test_one_test_image_gives_a_number_no_interval(vit_folder, pixels):
    test = nh.Dataset(pixels[:1], labels=[0.5])
    found = nh.fit(
        pixels[1:], labels=np.arange(23.0), test=test, target="number", encoder=vit_folder
    )
    assert (found.evaluation_.error, found.evaluation_.r2) == (None, None)


@pytest.mark.parametrize(("mark", "dtype"), [(255, np.uint8), (-100, np.int64)])
def test_a_usual_filler_among_small_class_numbers_is_asked_about(mark, dtype, vit_folder, pixels):
    labels = np.where(np.arange(24) < 12, np.arange(24) % 3, mark).astype(dtype)
    with pytest.raises(nh.HarmonicsError, match=f'--no-label "{mark}"'):
        nh.fit(pixels, labels=labels, encoder=vit_folder)
    found = nh.fit(pixels, labels=labels, encoder=vit_folder, no_label=str(mark))
    assert found.classes_.tolist() == [0, 1, 2]
