"""A recall, a review and answers for groups, from the fit to the table and the exported file."""

import json

import numpy as np
import onnxruntime
import pandas
import pytest

import neural_harmonics as nh
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("quick_scores")


def cells(count, seed):
    """Patients have four images each. An ill one's are redder, but the two kinds overlap."""
    rng = np.random.default_rng(seed)
    is_ill = np.repeat(rng.random(count // 4) < 0.3, 4)
    images = rng.uniform(60, 120, (count, 16, 16, 3))
    images[..., 0] += (30 * is_ill + rng.normal(40, 14, count))[:, None, None]
    patients = [f"P{seed}-{number // 4:03}" for number in range(count)]
    return images.clip(0, 255).astype(np.uint8), np.where(is_ill, "ill", "well"), patients


@pytest.fixture
def clinic(run):
    images, labels, patients = cells(400, 0)
    data = nh.Dataset(images, labels, groups=patients)
    return run, data, nh.fit(data, run, encoder=run, recall={"ill": 0.9}, accuracy=0.75, any="ill")


def test_the_table_and_the_file_obey_the_stored_thresholds(clinic, tmp_path):
    (run, data, fitted), (images, labels, _) = clinic, cells(1200, 1)
    plain = nh.Classifier(nh.load(run)).fit(data)
    found = nh.predict(run, images, tmp_path / "t.csv")
    called, is_ill = np.equal(found["labels"], "ill"), labels == "ill"
    assert called[is_ill].mean() >= 0.87 > (plain.predict(images) == "ill")[is_ill].mean()
    chances, score = plain.predict_proba(images)[:, 0], fitted.evaluation_
    odds = score.recall.odds * chances
    np.testing.assert_allclose(found["probabilities"][:, 0], odds / (odds + 1 - chances), atol=1e-4)
    assert score.recall.specificity.low < (~called)[~is_ill].mean() < score.recall.specificity.high

    table = pandas.read_csv(tmp_path / "t.csv")
    assert (
        table["review"].tolist() == (table["confidence"] < score.review.least_confidence).tolist()
    )
    assert 0 < table["review"].mean() < 1
    assert (table["label"] == labels)[~table["review"]].mean() > 0.72

    session = onnxruntime.InferenceSession(
        nh.export(run, tmp_path / "m.onnx", format="onnx", classifier=True)
    )
    given = {"images": np.float32(images.transpose(0, 3, 1, 2) / 255)}
    chances, review, novelty = session.run(["probabilities", "review", "novelty"], given)
    assert np.mean((chances.argmax(1) == 0) == called) > 0.998
    assert np.mean(review == found["review"]) > 0.998
    np.testing.assert_allclose(novelty, found["novelty"], atol=0.02)

    assert nh.Classifier.load(run).evaluation_ == score
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(
        words in page for words in ("Chart: Finding ill", "specificity is", "Where it looks")
    )


@pytest.mark.usefixtures("no_report")
def test_a_refit_in_the_run_keeps_its_rules_until_they_are_dropped(clinic, tmp_path):
    run, data, _ = clinic
    assert nh.fit(data, tmp_path / "other", encoder=run).evaluation_.recall is None
    again = nh.fit(data, run, encoder=run, accuracy="none").evaluation_
    assert (again.recall.asked, again.review, again.by_group.any) == (0.9, None, "ill")
    assert nh.probe(run, data)["classifier"]["recall"]["asked"] == 0.9
    assert nh.fit(data, run, encoder=run, recall="none").evaluation_.recall is None


@pytest.mark.usefixtures("no_report")
def test_a_fresh_fit_over_a_run_names_what_it_drops(trained, tmp_path, caplog):
    images, labels, _ = cells(60, 0)
    nh.fit(
        images, run := tmp_path / "run", labels=labels, encoder=trained, recall="ill=0.8", any="ill"
    )
    assert "earlier classifier had" not in caplog.text
    nh.fit(images, run, labels=labels, encoder=trained, any="ill", overwrite=True)
    assert "had --recall ill=0.8, and the new one does not" in caplog.text
    nh.probe(run, images, labels=np.where(labels == "ill", "ill", "fine"))
    assert "had the class well, and the new one does not" in caplog.text
    caplog.clear()
    with caplog.at_level("INFO", "neural_harmonics"):
        nh.report(run)
    assert nh.Classifier.load(run).evaluation_.sentences()[0] in caplog.text


@pytest.mark.usefixtures("no_report")
def test_a_test_set_never_moves_a_threshold(trained):
    images, labels, _ = cells(200, 0)
    tests = [None, *(nh.Dataset(*cells(100, seed)[:2]) for seed in (1, 2))]
    fits = [nh.fit(images, labels=labels, test=x, encoder=trained, recall="ill=0.9") for x in tests]
    assert len({each.evaluation_.recall.odds for each in fits}) == 1
    new, truths, _ = cells(100, 2)
    found = np.mean(fits[2].predict(new[truths == "ill"]) == "ill")
    assert fits[2].evaluation_.recall.sensitivity.value == pytest.approx(found)


@pytest.mark.usefixtures("no_report")
def test_each_patient_gets_one_row_under_the_name_that_was_typed(run, tmp_path, save_image, capsys):
    images, labels, patients = cells(120, 0)
    names = [f"{patient}_{number}.png" for number, patient in enumerate(patients)]
    for name, image in zip(names, images, strict=True):
        save_image(tmp_path / name, image)
    patients[1] = patients[1].lower()
    table = tmp_path / "list.csv"
    pandas.DataFrame({"path": names, "label": labels, "patient": patients}).to_csv(
        table, index=False
    )
    assert main(["fit", str(table), "--encoder", str(run), "--out", str(run), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["by_group"]["groups"] == 30

    found = nh.predict(run, table, groups=tmp_path / "mean.csv")
    means = found["probabilities"].reshape(30, 4, 2).mean(1)
    rows = pandas.read_csv(tmp_path / "mean.csv")
    assert [*rows] == ["group", "images", "label", "confidence"]
    assert (rows["group"].tolist(), {*rows["images"]}) == (patients[::4], {4})
    assert rows["label"].tolist() == np.array(["ill", "well"])[means.argmax(1)].tolist()
    np.testing.assert_allclose(rows["confidence"], means.max(1), atol=1e-5)

    nh.fit(table, run, encoder=run, any="ill", accuracy=0.75)
    pandas.read_csv(table).drop(columns="label").to_csv(groups := tmp_path / "g.csv", index=False)
    found = nh.predict(run, tmp_path, labels=groups, groups=tmp_path / "again.csv", any="none")
    again = pandas.read_csv(tmp_path / "again.csv")
    assert again.pop("review").tolist() == found["review"].reshape(30, 4).sum(1).tolist()
    pandas.testing.assert_frame_equal(again, rows, atol=1e-4)

    nh.predict(run, table, groups=tmp_path / "any.parquet", group_pattern=r"P\d-\d+")
    has_any = np.equal(found["labels"], "ill").reshape(30, 4).any(1)
    assert (pandas.read_parquet(tmp_path / "any.parquet")["label"] == "ill").tolist() == [*has_any]


@pytest.mark.usefixtures("no_report")
def test_a_detector_flags_a_scene_if_any_tile_is_unusual(resnet_folder, tmp_path, rng):
    scenes = rng.integers(100, 130, (42, 64, 64, 3), np.uint8)
    scenes[41, 40:56, 40:56] = 255, 0, 0
    detector = nh.fit(scenes[:40], normal=True, encoder=resnet_folder, tile=32)
    found = nh.predict(detector, scenes[40:], groups=tmp_path / "g.csv")
    rows = pandas.read_csv(tmp_path / "g.csv")
    assert (rows["images"].tolist(), rows["label"][1]) == ([4, 4], "anomalous")
    np.testing.assert_allclose(rows["score"], found["scores"].reshape(2, 4).max(1), rtol=1e-5)


def test_mistakes_are_refused_before_any_image_is_embedded(run, colours, tmp_path, computed):
    for options, words in [
        ({"recall": "Red=0.9"}, "Unknown class 'Red'. Choose from: blue, green, red"),
        ({"recall": {"red": 0.9, "blue": 0.9}}, "for one class"),
        ({"recall": ["red=0.9", "blue=0.9"]}, "for one class"),
        ({"recall": "red=0.9,blue=0.9"}, "must be one class"),
        ({"accuracy": 98}, r"as in 0\.98"),
        ({"any": "pink"}, "Unknown class 'pink'"),
        ({"recall": "red=0.9", "normal": True}, "left out with normal"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=words):
            nh.fit(colours, encoder=run, **options)
    assert not computed()
    fitted, out = nh.fit(colours, encoder=run), tmp_path / "t.csv"
    computed()
    for options, words in [
        ({"groups": tmp_path / "g.csv"}, "needs a group for every image"),
        ({"groups": out}, "name one file"),
        ({"any": "red"}, "Add --groups"),
        ({"groups": tmp_path / "g.csv", "any": "pink"}, "Unknown class"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=words):
            nh.predict(fitted, colours, out, **options)
    assert not computed()
    assert not [*tmp_path.iterdir()]


def test_one_group_of_a_class_cannot_set_its_threshold(trained):
    images, labels, patients = cells(80, 0)
    groups = np.where(labels == "ill", "one", patients)
    with pytest.raises(nh.HarmonicsError, match="of ill above all"):
        nh.Classifier(trained, recall="ill=0.9").fit(images, labels, groups=groups)
