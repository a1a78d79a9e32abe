"""Thresholds for a recall and for an accuracy, and one answer for a group."""

import numpy as np
import pytest
from sklearn.metrics import roc_curve

import neural_harmonics as nh
from neural_harmonics.classify.drift import has_drifted
from neural_harmonics.classify.rules import Recall, Rules, combined
from neural_harmonics.classify.side_scores import GroupScore
from neural_harmonics.classify.targets import Classes, Number, Tags
from neural_harmonics.classify.thresholds import HeldOut, Thresholds

ABC = Classes(["a", "b", "c"])


def predictions(rng, groups, size=1, target=ABC):
    """The images of a group share their class, and most of their noise."""
    answers = np.repeat(rng.integers(3, size=groups), size)
    noise = np.repeat(rng.normal(size=(groups, 3)), size, 0)
    logits = 2 * np.eye(3)[answers] + noise + rng.normal(0, 0.3, noise.shape)
    if target.kind == "tags":
        answers, logits = np.eye(3, dtype=bool)[answers], logits - 1
    return HeldOut(target.activate(logits), answers, np.repeat(np.arange(groups), size))


@pytest.mark.parametrize(("size", "target"), [(1, ABC), (5, ABC), (1, Tags(ABC.names))])
def test_new_images_have_the_recall_on_average(rng, size, target):
    new, recalls = predictions(rng, 30_000, target=target), []
    is_member = new.answers[:, 1] if target.kind == "tags" else new.answers == 1
    for _ in range(300):
        found = Thresholds.of(target, Rules("b=0.9"), predictions(rng, 150, size, target))
        decided = target.decide(found.shifted(new.outputs[is_member]))
        recalls.append(np.mean(decided[:, 1] if target.kind == "tags" else decided == 1))
    assert np.mean(recalls) == pytest.approx(0.9, abs=0.012)


def test_the_threshold_is_the_conformal_rank_and_the_curve_is_the_roc():
    chances = np.append(np.linspace(0.02, 0.98, 39), np.linspace(0.01, 0.6, 20))
    answers = np.repeat([1, 0], [39, 20])
    held = HeldOut(np.column_stack([1 - chances, chances]), answers, np.arange(59))
    found = Thresholds.of(Classes(["no", "yes"]), Rules("yes=0.95"), held)
    # Of 39 and the one to come, two may be missed, so the second lowest is the last to be found.
    assert found.shifted(held.outputs)[1, 1] == pytest.approx(0.5)
    score = found.recall_score(held, held, found.across_folds(held, 0))
    assert (score.groups, score.groups_needed) == (39, 19)
    assert score.expected.value == pytest.approx(0.95)
    assert score.odds == pytest.approx((1 - chances[1]) / chances[1], rel=1e-5)
    alarms, caught, _ = roc_curve(answers, chances, drop_intermediate=False)
    assert {*map(tuple, score.curve)} <= {*zip((1 - alarms).round(4), caught.round(4), strict=True)}


def test_a_recall_that_is_met_already_changes_no_answer(rng):
    held = predictions(rng, 300)
    found = Thresholds.of(ABC, Rules("b=0.5"), held)
    np.testing.assert_array_equal(found.across_folds(held, 0).outputs, held.outputs)


def test_no_label_has_a_say_in_its_own_threshold(rng):
    """With 12 of a class the threshold finds them all, but not the worst while that is held out."""
    chances = np.append(np.linspace(0.1, 0.9, 12), rng.uniform(0, 0.05, 20))
    held = HeldOut(
        np.column_stack([1 - chances, chances]), np.repeat([1, 0], [12, 20]), np.arange(32)
    )
    found = Thresholds.of(Classes(["no", "yes"]), Rules("yes=0.95"), held)
    score = found.recall_score(held, held, found.across_folds(held, 0))
    assert score.sensitivity.value <= 11 / 12
    assert score.expected.value == pytest.approx(12 / 13)
    assert "needs 19 of them, so label more" in " ".join(score.sentences())


@pytest.mark.parametrize("size", [1, 5])
def test_the_images_that_are_kept_have_the_accuracy_on_average(rng, size):
    new, errors, shares = predictions(rng, 6000), [], []
    for _ in range(200):
        found = Thresholds.of(ABC, Rules(accuracy=0.95), predictions(rng, 300, size))
        kept = ~found.decide(new.outputs).to_review
        errors.append((new.outputs.argmax(1) != new.answers)[kept].sum() / max(kept.sum(), 1))
        shares.append(kept.mean())
    assert 0.035 <= np.mean(errors) <= 0.05
    assert np.mean(shares) > 0.5


def test_too_few_labels_leave_every_image_to_a_person(rng):
    held = predictions(rng, 30)
    found = Thresholds.of(ABC, Rules(accuracy=0.99), held)
    assert found.decide(np.eye(3)).to_review.all()
    score = found.review_score(held, found.across_folds(held, 0))
    assert (score.least_confidence, score.accuracy, score.groups_needed) == (None, None, 99)


@pytest.mark.parametrize("text", ["a b=0.95", " a b = 95% ", "a b=0,95", "a b=.95"])
def test_a_recall_is_read_as_people_type_it(text):
    assert Recall.read(text) == ("a b", pytest.approx(0.95))


@pytest.mark.parametrize("text", ["0.95", "a", "a=", "a=95", "a=1", "a=0", "a=nan", "a=high"])
def test_any_other_recall_is_refused(text):
    with pytest.raises(nh.HarmonicsError, match=r"as in malignant=0\.95"):
        Recall.read(text)


def test_a_group_is_answered_by_its_mean_or_by_any_image():
    outputs = np.array(
        [[0.9, 0.1, 0], [0.2, 0.7, 0.1], [0.8, 0.2, 0], [0.55, 0.45, 0], [0, 0.4, 0.6]]
    )
    members = np.array([0, 0, 0, 1, 1])
    means = [outputs[:3].mean(0), outputs[3:].mean(0)]
    np.testing.assert_allclose(combined(ABC, outputs, members, None), means)
    np.testing.assert_allclose(combined(ABC, outputs, members, "b"), [outputs[1], [0.275, 0, 0.3]])
    of_tags = combined(Tags(ABC.names), outputs, members, "b")
    np.testing.assert_allclose(of_tags[:, :2], [[means[0][0], 0.7], [0.275, 0.45]])
    np.testing.assert_allclose(
        combined(Number(["value"]), outputs[:, 2:], members, None), [[0.1 / 3], [0.3]]
    )


def test_groups_with_mixed_labels_are_scored_only_by_any():
    target, owners = Classes(["well", "ill"]), np.repeat([*"pqrs"], 2)
    answers, decided = np.array([0, 0, 0, 0, 1, 1, 0, 1]), [0, 0, 0, 1, 1, 1, 0, 1]
    given = target, np.array([[0.9, 0.1], [0.3, 0.7]])[decided], answers, owners, np.arange(8) // 2
    by_mean, by_any = GroupScore.of(*given, None, None), GroupScore.of(*given, "ill", None)
    assert (by_mean.groups, by_mean.mixed, by_mean.accuracy.value) == (3, 1, 1)
    assert (by_any.groups, by_any.sensitivity.value, by_any.specificity.value) == (4, 1, 0.5)


@pytest.mark.parametrize(("images", "references"), [(1, 2048), (20, 2048), (200, 50), (5000, 2048)])
def test_like_images_seldom_count_as_drift(rng, images, references):
    def batch():
        return np.searchsorted(np.sort(rng.random(references)), rng.random(images)) / references

    assert np.mean([has_drifted(batch(), references) for _ in range(400)]) <= 0.03


def test_a_few_strangers_or_a_slight_rise_in_all_is_drift():
    usual = np.linspace(0, 1, 200)
    assert has_drifted(np.append(usual, np.ones(40)), 2048)
    assert has_drifted(0.3 + 0.65 * usual, 2048)
