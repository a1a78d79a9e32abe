"""`Classifier` and `fit`, as a user of scikit-learn would expect them."""

import json
import pickle
import shutil

import numpy as np
import onnxruntime
import pandas
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import cross_val_score

import neural_harmonics as nh
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("no_report", "quick_scores")

TRUTH = np.arange(90) % 3


@pytest.fixture(scope="module")
def images():
    noise = np.random.default_rng(0).integers(0, 100, (90, 16, 16, 3))
    return (noise + 150 * np.eye(3)[TRUTH, None, None]).astype(np.uint8)


@pytest.fixture(scope="module")
def encoder(trained):
    return nh.load(trained)


@pytest.fixture
def default_encoder(vit_folder, monkeypatch):
    monkeypatch.setattr("neural_harmonics.models.opening.DEFAULT_ENCODER", str(vit_folder))


def few(labels, blank):
    return [*labels[:12], *[blank] * (len(labels) - 12)]


@pytest.mark.parametrize(
    ("names", "blank", "wrap"),
    [
        ([10, 2, 7], -1, np.array),
        ([10, 2, 7], None, list),
        ([10.0, 2.0, 7.0], np.nan, np.array),
        ([10, 2, 7], -1, torch.tensor),
        ([10, 2, 7], -1, lambda x: list(torch.tensor(x))),
        ([10.0, 2.0, 7.0], -1, lambda x: list(np.float32(x))),
        ([10, 2, 7], -1, lambda x: np.array(x)[:, None]),
        (["b", "c", "a"], None, lambda x: pandas.Series(x, map(str, range(90))).sort_index()),
        (["b", "c", "a"], None, list),
        (["b", "c", "a"], -1, np.array),
        (["b", "c", "a"], np.nan, list),
        (["b", "c", "a"], None, lambda x: pandas.Series(x, dtype="string")),
        ([10, 2, 7], None, lambda x: {i: label for i, label in enumerate(x) if label}),
    ],
)
def test_labels_keep_their_type_and_a_blank_is_no_class(encoder, images, names, blank, wrap):
    truth = np.take(names, TRUTH).tolist()
    classifier = nh.Classifier(encoder).fit(images, wrap(few(truth, blank)))
    assert classifier.classes_.tolist() == sorted(names)
    assert (classifier.evaluation_.labels, classifier.evaluation_.unlabelled) == (12, 78)
    assert classifier.predict(images).tolist() == truth
    assert classifier.classes_[classifier.predict_proba(images).argmax(1)].tolist() == truth


@pytest.mark.parametrize("blank", [None, [-1] * 3, np.full(3, np.nan)])
def test_rows_of_flags_may_have_blanks_and_names(images, blank):
    flags, expected = few(list(np.eye(3)[TRUTH]), blank), few([*"012"] * 30, None)
    assert nh.Dataset(images, flags).labels == expected
    frame = pandas.DataFrame(few(np.eye(3)[TRUTH].tolist(), [None] * 3), columns=[*"abc"])
    assert nh.Dataset(images, frame).labels == few([*"abc"] * 30, None)
    with pytest.raises(nh.HarmonicsError, match="set_index"):
        len(nh.Dataset(images, frame.assign(a="text")))


def test_a_data_set_follows_its_labels_as_they_are_filled_in(encoder, images, tmp_path):
    array, table = np.array(few(TRUTH, -1)), tmp_path / "labels.csv"
    table.write_text("path,dx\n0,a\n1,b\n")
    of_array, of_table = nh.Dataset(images, array), nh.Dataset(images, table, label_column="dx")
    assert (of_array.labels[12], of_table.labels[2]) == (None, None)
    array[12] = 5
    table.write_text("path,dx\n0,a\n1,b\n2,c\n")
    assert (of_array.labels[12], of_table.labels[2]) == ("5", "c")
    assert nh.Dataset(of_table, array).labels == of_array.labels


def test_numbers_from_python_are_never_in_doubt(encoder, images):
    values = np.take([1.008, 2.125, 3.375], TRUTH)
    found = nh.Classifier(encoder, target="number").fit(images, values).predict(images)
    np.testing.assert_allclose(found, values, atol=0.4)


def test_minus_one_is_a_label_where_it_must_be(encoder, images):
    signs = np.where(TRUTH, 1, -1)
    assert nh.Classifier(encoder).fit(images, signs).classes_.tolist() == [-1, 1]
    stated = nh.Dataset(images, TRUTH - 1, no_label="none")
    assert (three := nh.Classifier(encoder).fit(stated)).classes_.tolist() == [-1, 0, 1]
    assert three.score(images, np.full(len(images), -1)) == np.mean(TRUTH == 0)
    number = nh.Classifier(encoder, target="number").fit({"x": images, "y": TRUTH - 1})
    np.testing.assert_allclose(number.predict(images), TRUTH - 1, atol=0.3)
    assert not hasattr(number, "predict_proba")


def test_probe_takes_labels_as_an_array_and_minus_one_in_a_file(run, images, tmp_path):
    np.savez(file := tmp_path / "data.npz", images=images, labels=(labels := few(TRUTH, -1)))
    scores = nh.probe(run, images, labels=np.array(labels))
    assert (scores["classes"], scores["classifier"]["labels"]) == (["0", "1", "2"], 12)
    assert nh.probe(run, file) == scores


@pytest.mark.parametrize("as_lists", [True, False])
def test_tags_are_predicted_as_a_row_of_booleans(encoder, images, as_lists):
    flags = np.column_stack([TRUTH > 0, TRUTH < 2])
    tags = [[name for name, flag in zip("ab", row, strict=True) if flag] for row in flags]
    classifier = nh.Classifier(encoder).fit(images, tags if as_lists else flags)
    assert classifier.classes_.tolist() == (["a", "b"] if as_lists else [0, 1])
    np.testing.assert_array_equal(classifier.predict(images), flags)
    assert classifier.score(images, tags[1:] + tags[:1] if as_lists else flags) == (not as_lists)


def test_it_works_in_scikit_learns_tools(trained, images, tmp_path, save_image):
    with pytest.raises(NotFittedError):
        (classifier := nh.Classifier(trained, seed=3)).predict(images)
    assert clone(classifier).get_params() == classifier.get_params()
    paths = [str(save_image(tmp_path / f"{i}.png", image)) for i, image in enumerate(images[:18])]
    labels = np.where(np.arange(18) < 12, TRUTH[:18], -1)
    for given in (images[:18], np.array(paths), pandas.Series(paths)):
        assert cross_val_score(classifier, given, labels, cv=2).tolist() == [1, 1]
    copy = pickle.loads(pickle.dumps(classifier.fit(paths, TRUTH[:18])))
    np.testing.assert_array_equal(copy.predict_proba(images), classifier.predict_proba(images))


def test_the_score_is_of_the_images_that_have_a_label(encoder, images):
    classifier, wrong = nh.Classifier(encoder).fit(images, TRUTH), [0, 1, 2, 9, *[None] * 86]
    assert classifier.score(images, wrong) == classifier.score(nh.Dataset(images, wrong)) == 0.75
    number = nh.Classifier(encoder, target="number").fit(images, TRUTH - 1)
    expected = r2_score(TRUTH**2 - 1, number.predict(images))
    assert number.score(images, TRUTH**2 - 1) == pytest.approx(expected)


def test_pictures_of_mixed_sizes_are_images(encoder, images):
    pictures = [Image.fromarray(x).resize((16 + i, 16)) for i, x in enumerate(images[:12])]
    classifier = nh.Classifier(encoder).fit(pictures, TRUTH[:12])
    assert classifier.predict([*map(np.asarray, pictures)]).tolist() == TRUTH[:12].tolist()
    assert classifier.predict(pictures[2]).tolist() == [2]


def test_groups_and_a_test_set_decide_the_score(encoder, images):
    found = nh.Classifier(encoder).fit(images, TRUTH, groups=np.arange(90) // 9).evaluation_
    assert (found.groups, found.scored_on, found.accuracy.value) == (10, "cross-validation", 1)
    # Ten groups that are all right are worth ten images.
    assert found.accuracy.low == pytest.approx(0.025**0.1)
    wrong = nh.Dataset(images[60:], (TRUTH[60:] + 1) % 3)
    found = nh.Classifier(encoder).fit(images[:60], TRUTH[:60], test=wrong).evaluation_
    assert (found.scored_on, found.scored_images, found.accuracy.value) == ("test set", 30, 0)


def test_an_evaluation_prints_well_and_keeps_names_as_text(encoder, images):
    found = nh.Classifier(encoder).fit(images[:12], np.take(["<b>", "x", "y"], TRUTH[:12]))
    assert repr(found.evaluation_).startswith("The classifier is right on 100.0% of images (95%")
    assert "<td>&lt;b&gt;</td>" in found.evaluation_._repr_html_()


@pytest.mark.parametrize(
    ("labels", "settings", "message"),
    [
        (TRUTH[:5], {}, "90 images, and there are 5 labels"),
        ([-1] * 90, {}, "has no labels"),
        ([4] * 90, {}, "two classes or more"),
        ({"a.png": "x"}, {}, "a.png, which is no image"),
        (TRUTH, {"seed": -1}, "seed must be 0 or more"),
        (TRUTH, {"target": "class"}, "one of classes, tags, number"),
    ],
)
def test_a_mistake_is_refused_before_the_network_runs(
    encoder, images, labels, settings, message, computed
):
    with pytest.raises(nh.HarmonicsError, match=message):
        nh.Classifier(encoder, adapt=True, **settings).fit(images, labels)
    assert computed() == 0


def test_a_saved_classifier_agrees_with_predict_and_with_its_export(encoder, images, tmp_path):
    classifier = nh.Classifier(encoder).fit(images, few(TRUTH * 5, -1))
    run = classifier.save(tmp_path / "run")
    assert encoder.run != run
    np.save(data := tmp_path / "images.npy", images)
    assert main(["predict", str(run), str(data), "--out", str(tmp_path / "p.csv")]) == 0
    table, expected = pandas.read_csv(tmp_path / "p.csv"), classifier.predict_proba(images)
    assert table["label"].tolist() == classifier.predict(images).tolist()
    np.testing.assert_allclose(table[["p_0", "p_5", "p_10"]], expected, atol=1e-5)

    loaded = nh.Classifier.load(run)
    assert (loaded.classes_.tolist(), loaded.evaluation_) == ([0, 5, 10], classifier.evaluation_)
    session = onnxruntime.InferenceSession(loaded.export(tmp_path / "m.onnx"))
    unit = images.transpose(0, 3, 1, 2).astype(np.float32) / 255
    np.testing.assert_allclose(session.run(None, {"images": unit})[0], expected, atol=1e-3)

    classifier.save(run)
    shutil.copy(encoder.run / "untrained.safetensors", run / "encoder.safetensors")
    with pytest.raises(nh.HarmonicsError, match="other weights"):
        classifier.save(run)
    assert nh.Classifier.load(classifier.save(run, overwrite=True)).classes_.tolist() == [0, 5, 10]
    with pytest.raises(nh.HarmonicsError, match="--overwrite"):
        loaded.fit(images, TRUTH).save(shutil.copytree(run, tmp_path / "other"))


@pytest.mark.usefixtures("default_encoder", "without_bfloat16")
def test_fit_adapts_the_default_encoder_and_agrees_with_python(stripes, tmp_path, capsys, computed):
    labels = np.where(np.arange(240) < 60, stripes["labels"], -1)
    np.savez(data := tmp_path / "data.npz", images=stripes["images"], labels=labels)
    run = tmp_path / "run"
    assert main(["fit", str(data), "--out", str(run), "--json"]) == 0
    assert computed() == 2 * 240
    printed = capsys.readouterr()
    assert all(words in printed.err for words in ("No encoder was named", "Adapted "))

    saved, fitted = nh.Classifier.load(run), nh.Classifier().fit(data)
    assert json.loads(printed.out) == saved.evaluation_.to_json() == fitted.evaluation_.to_json()
    np.testing.assert_allclose(saved.predict_proba(data), fitted.predict_proba(data), atol=1e-5)
    assert np.mean(saved.predict(data).astype(int) == stripes["labels"]) > 0.9
    assert pickle.loads(pickle.dumps(fitted)).predict(data).tolist() == saved.predict(data).tolist()
    probed = nh.probe(run, data)
    assert probed["classifier"].keys() - {"regressions"} == json.loads(printed.out).keys()
    assert probed["baselines"]["untrained"]["unadapted"]


@pytest.mark.usefixtures("default_encoder")
def test_too_few_images_to_adapt_still_give_a_classifier(images, capsys):
    assert nh.fit(images[:6], labels=TRUTH[:6]).classes_.tolist() == [0, 1, 2]
    assert "used as it is" in capsys.readouterr().err


def test_fit_adds_a_classifier_to_its_encoders_run(run, colours, tmp_path, capsys):
    before = (run / "encoder.safetensors").read_bytes()
    command = ["fit", str(colours), "--encoder", str(run), "--out"]
    assert main([*command, str(run), "--predictions", str(tmp_path / "p.csv")]) == 0
    assert "right on 100.0% of images" in capsys.readouterr().out.splitlines()[0]
    assert len(pandas.read_csv(tmp_path / "p.csv")) == 12
    assert (run / "encoder.safetensors").read_bytes() == before
    assert nh.report(run)[0]["verdict"] != "unchanged"
    assert [main([*command, str(tmp_path / "new")]) for _ in range(2)] == [0, 2]


def test_a_classifier_notices_that_its_encoder_has_changed(trained, images):
    classifier = nh.Classifier(encoder := nh.load(trained)).fit(images[:12], TRUTH[:12])
    next(encoder.parameters()).data.mul_(2)
    with pytest.raises(nh.HarmonicsError, match="changed since the fit"):
        classifier.predict(images)
