"""Runs that releases stored, with narrow networks. They are never regenerated.

0.1 has a finished run with a classifier and a stopped run, both of compact and RQMin. In
0.1-swift-simsiam the finished one is a levelled swift, and the stopped one is SimSiam.
encoder-format-2 has a published model that `probe --out` stored, and encoder-format-3 one that
`adapt` levelled. classifier-format-2 has a classifier of tags, with its novelty and its mistakes.
encoder-format-4 remembers tiles of 16 px and joined bands, and its classifier, of format 3, 8 px.
encoder-format-5 has a levelled twin network, and encoder-format-6 one whose stem keeps colour.
checkpoint-format-2 is a stopped run that holds the features of its teacher, which is gone.
classifier-format-4 has a classifier of numbered classes, fitted to tiles of 16-bit images.
agreement-format-1 is a run that `adapt --against` made and `rank` then judged.
classifier-format-5 has the encoder of format 2, which crops, and a classifier that folds.
classifier-format-5-angles has a classifier on it whose novelty compares features by angle.
encoder-format-7 has that encoder as the classifier uses it, with the fit stated by its user.
encoder-format-7-tower has the image tower of a CLIP, and what transformers gave for its images.
encoder-format-7-alternatives was adapted with labels, some of which swayed the choice.
encoder-format-8 has a levelled twin network of the wide kind.
classifier-format-6 has a cascade in int8, and both of its graphs, of format 1.
classifier-format-7 has a detector, with its detection.json of format 1.
classifier-format-8 has rules and a memory, on an encoder of format 9 that pools rare patches.
classifier-format-8-detector has a detector of blended patches.
encoder-format-9-student has a distilled network, and its score beside its teacher.
page-format-1 has a table with the labelling page's notes, which that page's tests open.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest

import neural_harmonics as nh
from neural_harmonics.classify.stored import holds_a_detector
from neural_harmonics.models.adaptation import side_by_side

pytestmark = pytest.mark.usefixtures("quick_scores")

STORED = Path(__file__).with_name("stored")
DETECTOR = STORED / "classifier-format-7"
RELEASES = sorted(STORED.glob("0.1*"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request, tmp_path):
    run = shutil.copytree(request.param / "run", tmp_path / "run")
    return run, dict(np.load(request.param / "expected.npz"))


@pytest.mark.parametrize("layer", ["backbone", "projector", "harmonics"])
def test_the_encoder_gives_the_same_embeddings(stored, layer):
    run, expected = stored
    embeddings = nh.load(run, device="cpu").embed(expected["images"], layer=layer)
    np.testing.assert_allclose(embeddings, expected[layer], atol=1e-3)


def test_the_classifier_gives_the_same_confidences(stored, tmp_path):
    run, expected = stored
    nh.predict(run, expected["images"], tmp_path / "classes.csv", device="cpu")
    predicted = pandas.read_csv(tmp_path / "classes.csv")
    assert predicted["label"].tolist() == ["grey", "red"] * 6
    np.testing.assert_allclose(predicted["confidence"], expected["confidence"], atol=1e-3)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_stopped_run_resumes_and_a_finished_one_is_left(release, tmp_path):
    images = np.load(release / "expected.npz")["images"]
    stopped, finished = (shutil.copytree(release / n, tmp_path / n) for n in ("stopped", "run"))
    resumed = nh.train(images, stopped, resume=True).embed(images)
    np.testing.assert_allclose(resumed, np.load(release / "resumed.npy"), atol=1e-2)
    nh.train(images, finished, resume=True)
    for file in (release / "run").iterdir():
        assert (finished / file.name).read_bytes() == file.read_bytes()


def test_the_report_is_rebuilt_whole_and_the_config_trains(stored, tmp_path):
    run, expected = stored
    assert nh.report(run)[0]["verdict"] != "unknown"
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("Chart: Loss", "Unusual images", "All, balanced"))
    again = nh.train(expected["images"], tmp_path / "again", config=run / "config.yaml")
    assert again.embed(expected["images"], layer="projector").shape == (12, 4)


def test_a_published_model_keeps_its_resizing_its_channel_order_and_its_pooling(tmp_path):
    run = shutil.copytree(STORED / "encoder-format-2" / "run", tmp_path / "run")
    expected = np.load(STORED / "encoder-format-2" / "expected.npz")
    images = expected["images"]
    np.testing.assert_allclose(nh.load(run).embed(images), expected["backbone"], atol=1e-3)
    np.testing.assert_allclose(
        nh.predict(run, images)["confidences"], expected["confidence"], atol=1e-3
    )
    assert nh.report(run)[0]["verdict"] == "unchanged"


@pytest.mark.usefixtures("without_bfloat16")
def test_an_adapted_model_keeps_its_levelling_and_its_report(tmp_path):
    run = shutil.copytree(STORED / "encoder-format-3" / "run", tmp_path / "run")
    expected = np.load(STORED / "encoder-format-3" / "expected.npz")
    for layer in ("backbone", "harmonics"):
        found = nh.load(run).embed(expected["images"], layer=layer)
        np.testing.assert_allclose(found, expected[layer], atol=1e-3, rtol=1e-3)
    assert nh.report(run)[0]["verdict"] == "improved"


def test_a_classifier_of_format_1_leaves_the_novelty_blank(stored, tmp_path):
    run, expected = stored
    nh.predict(run, expected["images"], tmp_path / "classes.csv")
    assert all(
        line.endswith(",") for line in (tmp_path / "classes.csv").read_text().splitlines()[1:]
    )


def test_a_classifier_keeps_its_tags_its_novelty_and_its_report(tmp_path):
    run = shutil.copytree(STORED / "classifier-format-2" / "run", tmp_path / "run")
    expected = np.load(STORED / "classifier-format-2" / "expected.npz")
    found = nh.predict(run, expected["images"])
    assert found["labels"] == expected["labels"].tolist()
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-3)
    np.testing.assert_allclose(found["novelty"], expected["novelty"], atol=0.03)
    nh.report(run)
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("gets every tag right", "Its worst mistakes"))


def test_a_classifier_keeps_its_fingerprint_its_numbers_and_its_score():
    stored = STORED / "classifier-format-4"
    classifier, expected = nh.Classifier.load(stored / "run"), np.load(stored / "expected.npz")
    assert classifier.classes_.tolist() == [2, 10]
    found = classifier.predict_proba(expected["scene"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-3)
    assert classifier.evaluation_.accuracy.low == pytest.approx(expected["low"])


def test_a_classifier_keeps_a_fit_that_its_encoder_lacks():
    stored = STORED / "classifier-format-5"
    run, expected = stored / "run", np.load(stored / "expected.npz")
    found = nh.Classifier.load(run).predict_proba(expected["images"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-3)
    np.testing.assert_allclose(nh.embed(run, expected["images"]), expected["backbone"], atol=1e-3)


def test_a_classifier_keeps_comparing_by_angle():
    stored = STORED / "classifier-format-5-angles"
    expected = np.load(stored / "expected.npz")
    found = nh.predict(stored / "run", expected["images"])
    np.testing.assert_allclose(found["novelty"], expected["novelty"], atol=0.05)


def test_an_encoder_keeps_folding_and_knows_that_it_was_asked_to():
    stored = STORED / "encoder-format-7"
    encoder, expected = nh.load(stored / "run"), np.load(stored / "expected.npz")
    np.testing.assert_allclose(encoder.embed(expected["images"]), expected["backbone"], atol=1e-3)
    assert encoder.preprocessing.is_fit_given


@pytest.mark.parametrize(
    "file",
    sorted(file for file in STORED.glob("*/run/classifier.*") if not holds_a_detector(file.parent)),
    ids=lambda p: p.parts[-3],
)
def test_every_classifier_is_saved_again_with_its_score(file, tmp_path):
    stored = nh.Classifier.load(file.parent)
    again = nh.Classifier.load(stored.save(tmp_path))
    np.testing.assert_array_equal(again.head.weights, stored.head.weights)
    assert (again.evaluation_, again.encoder_.reading) == (
        stored.evaluation_,
        stored.encoder_.reading,
    )
    assert "<h1>" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_encoder_and_its_classifier_each_keep_their_tiles_and_bands(tmp_path):
    stored = shutil.copytree(STORED / "encoder-format-4", tmp_path / "stored")
    run, scene, expected = stored / "run", stored / "scene", np.load(stored / "expected.npz")
    features = nh.embed(run, scene, tmp_path / "features.npz")
    np.testing.assert_allclose(features, expected["backbone"], atol=1e-3)
    np.testing.assert_allclose(nh.load(run).embed(scene), expected["backbone"], atol=1e-3)
    found = nh.predict(run, scene)
    assert found["ids"] == expected["ids"].tolist()
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=1e-3)
    nh.report(run)
    assert "beside their neighbours" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("layer", ["backbone", "projector", "harmonics"])
@pytest.mark.parametrize("version", [5, 6, 8])
def test_a_twin_network_gives_the_same_embeddings(version, layer):
    stored = STORED / f"encoder-format-{version}"
    expected = np.load(stored / "expected.npz")
    found = nh.load(stored / "run", device="cpu").embed(expected["images"], layer=layer)
    np.testing.assert_allclose(found, expected[layer], atol=1e-3, rtol=1e-3)


def test_a_stopped_student_resumes_from_its_teachers_stored_features(tmp_path):
    stopped = shutil.copytree(STORED / "checkpoint-format-2" / "stopped", tmp_path / "stopped")
    expected = np.load(STORED / "checkpoint-format-2" / "expected.npz")
    found = nh.train(expected["images"], stopped, resume=True).embed(expected["images"])
    np.testing.assert_allclose(found, expected["backbone"], atol=1e-2)


def test_a_runs_agreement_stays_in_its_verdict_and_its_report(tmp_path):
    run = shutil.copytree(STORED / "agreement-format-1" / "run", tmp_path / "run")
    assert nh.report(run)[0]["reason"].count("Its agreement with") == 2
    assert "<th>Agreement</th>" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("without_bfloat16")
def test_an_image_tower_gives_its_librarys_features():
    stored = STORED / "encoder-format-7-tower"
    expected = np.load(stored / "expected.npz")
    found = nh.load(stored / "run", device="cpu").embed(expected["images"])
    np.testing.assert_allclose(found, expected["backbone"], atol=1e-3)


def test_an_adapted_encoder_knows_which_labels_swayed_it():
    stored = STORED / "encoder-format-7-alternatives"
    encoder, expected = nh.load(stored / "run"), np.load(stored / "expected.npz")
    found, others = encoder.features(expected["images"]), encoder.alternatives
    np.testing.assert_allclose(found.values, expected["backbone"], atol=1e-3)
    np.testing.assert_array_equal(others.choices_for(found.index.digests), expected["choices"])
    theirs = side_by_side(encoder, others).embed(expected["images"])
    np.testing.assert_allclose(theirs, expected["alternatives"], atol=1e-3)


def test_a_cascade_and_its_graphs_give_the_same_answers(monkeypatch):
    folder = STORED / "classifier-format-6"
    expected = np.load(folder / "expected.npz")
    monkeypatch.setattr("neural_harmonics.models.storage.EncoderState.build", None)
    found = nh.predict(folder / "run", expected["images"], device="cpu")
    # What int8 leaves alone is in bfloat16 on some processors, and in float32 on others.
    np.testing.assert_allclose(found["probabilities"], expected["probabilities"], atol=0.05)
    np.testing.assert_allclose(found["novelty"], expected["novelty"], atol=0.15)


def test_a_detector_gives_the_same_scores_and_keeps_its_report(tmp_path):
    expected = np.load(DETECTOR / "expected.npz")
    run = nh.Detector.load(DETECTOR / "run", device="cpu").save(tmp_path)
    found = nh.predict(run, expected["images"], device="cpu")
    np.testing.assert_allclose(found["scores"], expected["scores"], atol=1e-3)
    assert found["labels"] == ["normal"] * 3 + ["anomalous"] * 3
    assert nh.Detector.load(run).evaluation_.per_class["spot"].images == 3
    assert "Bad images that were caught" in (run / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "name", ["classifier-format-8", "classifier-format-8-detector", "encoder-format-9-student"]
)
def test_a_run_gives_all_that_it_gave(name):
    expected = dict(np.load(STORED / name / "expected.npz"))
    found = nh.predict(STORED / name / "run", expected.pop("images"), device="cpu")
    for key, values in expected.items():
        np.testing.assert_allclose(np.float32(found[key]), values, atol=1e-3)


def test_rules_a_memory_and_a_students_mark_are_kept():
    classifier = nh.Classifier.load(STORED / "classifier-format-8" / "run")
    assert (classifier.recall, classifier.accuracy, classifier.any) == ("1=0.9", 0.85, "1")
    assert classifier.head.memory.are_new(["79", "80"]).tolist() == [False, True]
    assert classifier.evaluation_.by_group.groups == 40
    assert nh.load(STORED / "encoder-format-9-student" / "run").is_distilled
