"""A small classifier from a fitted one."""

import numpy as np
import pytest

import neural_harmonics as nh

pytestmark = pytest.mark.usefixtures(
    "without_bfloat16", "quick_scores", "tiny_network", "quick_finish"
)

BRIEF = {"minutes": 0.03, "image_size": 16, "device": "cpu"}


def tinted(count, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    images = (
        rng.integers(0, 100, (count, 32, 32, 3)) + 150 * np.eye(3, dtype=int)[labels, None, None]
    )
    return images.astype(np.uint8), 10 * labels


@pytest.fixture
def teacher(resnet_folder):
    """It calls every class by the next one's name, and so is never right."""
    images, labels = tinted(30, 0)
    return nh.Classifier(resnet_folder).fit(images, (labels + 10) % 30)


def test_it_learns_its_teachers_answers_and_not_the_datas_labels(teacher, tmp_path):
    (images, labels), (new, truths) = tinted(120, 1), tinted(60, 2)
    known = np.where(np.arange(60) < 45, (truths + 10) % 30, truths)
    data, test = nh.Dataset(images, labels), nh.Dataset(new, known)
    score = nh.distil(teacher, data, tmp_path / "small", test=test, **BRIEF).evaluation_
    student = nh.Classifier.load(tmp_path / "small")
    assert student.predict(new).tolist() == ((truths + 10) % 30).tolist()
    assert (score.accuracy.value, score.teacher.accuracy.value) == (0.75, 0.75)
    assert (score.teacher.agreement.value, score.teacher.images) == (1, 60)
    with pytest.raises(nh.HarmonicsError, match="would flatter"):
        nh.fit(data, encoder=tmp_path / "small")


def test_a_table_may_label_the_test_set_alone(teacher, tmp_path, save_image):
    images, labels = tinted(100, 1)
    for number, image in enumerate(images):
        save_image(tmp_path / ("new" if number < 30 else "pool") / f"{number}.png", image)
    rows = (f"{number}.png,{(labels[number] + 10) % 30}\n" for number in range(30))
    (table := tmp_path / "new.csv").write_text("path,label\n" + "".join(rows))
    student = nh.distil(teacher, tmp_path / "pool", test=tmp_path / "new", labels=table, **BRIEF)
    assert (student.evaluation_.labels, student.evaluation_.teacher.accuracy.value) == (70, 1)


def test_with_no_test_set_it_claims_only_agreement(teacher, tmp_path):
    score = nh.distil(teacher, tinted(120, 1)[0], tmp_path / "small", **BRIEF).evaluation_
    assert (score.accuracy, score.teacher.accuracy) == (None, None)
    assert (score.labels, score.teacher.agreement.value) == (96, 1)
    assert "100.0% as its teacher" in (tmp_path / "small/report.html").read_text(encoding="utf-8")


def test_what_cannot_be_distilled_is_refused(teacher, resnet_folder, tmp_path):
    images, labels = tinted(70, 1)
    of_numbers = nh.Classifier(resnet_folder, target="number").fit(images, labels)
    for given, options, words in [
        ((teacher, images[:20]), {}, "needs 64 images"),
        ((teacher, images), {"test": nh.Dataset(images, labels + 1)}, "classifier lacks"),
        ((teacher, images), {"minutes": 0}, "minutes must be"),
        ((of_numbers, images), {}, "not of tags or a number"),
    ]:
        with pytest.raises(nh.HarmonicsError, match=words):
            nh.distil(*given, tmp_path / "small", **options)
    assert not (tmp_path / "small").exists()
