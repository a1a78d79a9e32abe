import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from sklearn.datasets import load_digits

from neural_harmonics.classify import validation
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.learners import Learner
from neural_harmonics.classify.near_copies import near_copy_sets
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.classify.quality import labels_to_halve, with_figures
from neural_harmonics.classify.splits import assign_folds
from neural_harmonics.classify.targets import Classes
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.classify.validation import Alternative
from neural_harmonics.metrics.intervals import share_interval


def assess(features, labels, groups=None):
    """The rows beyond `labels` have none."""
    count, features = len(labels), features.astype(np.float32)
    groups = [None] * count if groups is None else map(str, groups)
    task = make_task(
        [Example(str(y), group=g) for y, g in zip(labels, groups, strict=True)], None, 0
    )
    pixels = np.random.default_rng(0).random((count, 1, 16, 16))
    alike = near_copy_sets(features[:count], pixels)
    return Assessment.of(task.with_near_copies(alike, 0), features, None, 0)


def test_thirty_labels_of_digits_are_completed_and_the_interval_holds(rng):
    digits, labels = load_digits(return_X_y=True)
    firsts = np.concatenate([np.flatnonzero(labels == label)[:3] for label in range(10)])
    seen, unseen = np.split(rng.permutation(np.setdiff1d(np.arange(1797), firsts)), [1200])
    found = {
        rest: assess(digits[np.append(firsts, seen[:rest])], labels[firsts]) for rest in (0, 1200)
    }
    alone, completed = (
        np.mean(each.head.outputs(digits[unseen]).argmax(1) == labels[unseen])
        for each in found.values()
    )
    assert [each.evaluation.method for each in found.values()] == ["regression", "completion"]
    assert completed > alone + 0.05
    assert found[1200].evaluation.accuracy.low < completed < found[1200].evaluation.accuracy.high


def test_regression_is_kept_where_the_graph_follows_something_else(rng):
    labels, clusters = rng.integers(0, 2, 900), rng.integers(0, 300, 900)
    nuisance = rng.normal(size=(300, 30))[clusters] + 0.01 * rng.normal(size=(900, 30))
    found = assess(np.column_stack([labels + 0.1 * rng.normal(size=900), nuisance]), labels[:150])
    assert found.evaluation.accuracy.value > 0.95


def test_no_label_shapes_its_own_prediction(rng, monkeypatch):
    """Not through the graph, nor through the choice of method. Only the temperature is shared."""
    monkeypatch.setattr(validation, "_calibration", lambda *_: 1.0)
    monkeypatch.setattr(validation, "assign_folds", lambda *_: np.arange(40) % 10)
    features, labels = rng.normal(size=(140, 5)).astype(np.float32), rng.integers(0, 2, 40)

    def outputs(answers):
        learner = Learner(features, Classes(["a", "b"]), answers, np.arange(40), 0)
        return validation.Validated.of(learner).outputs

    in_fold = np.arange(40) % 10 == 3
    before, after = outputs(labels), outputs(np.where(in_fold, 1 - labels, labels))
    np.testing.assert_array_equal(before[in_fold], after[in_fold])
    assert np.abs(before - after)[~in_fold].mean() > 0.01


def test_groups_with_arbitrary_labels_score_chance(rng):
    patients = np.repeat(np.arange(40), 4)
    features = rng.normal(size=(40, 50))[patients] + 0.3 * rng.normal(size=(160, 50))
    assert assess(features, patients % 2).evaluation.accuracy.low > 0.9
    honest = assess(features, patients % 2, patients).evaluation.accuracy
    assert honest.low < 0.5 < honest.high
    assert honest.high - honest.low > 0.25


def test_many_labels_are_held_out_and_not_completed(rng):
    labels = np.arange(2500) % 2
    evaluation = assess(
        rng.normal(size=(2500, 3)) + 0.74 * labels[:, None], labels[:2100]
    ).evaluation
    assert (evaluation.scored_on, evaluation.scored_images) == ("held-out labels", 420)
    assert evaluation.accuracy.low < stats.norm.cdf(0.37 * 3**0.5) < evaluation.accuracy.high


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_spread_each_class(seed):
    groups = np.repeat(np.arange(30), np.random.default_rng(seed).integers(1, 5, 30))
    folds = assign_folds(groups % 3, groups, 5, seed)
    assert len({*zip(groups, folds, strict=True)}) == 30
    assert len({*zip(groups % 3, folds, strict=True)}) == 15


def test_the_figures_are_scikit_learns(rng):
    labels = rng.integers(0, 3, 200)
    outputs = rng.dirichlet(np.ones(3), 200) * 0.8 + 0.2 * np.eye(3)[labels]
    blank = assess(outputs, labels[:6]).evaluation
    found, predicted = (
        with_figures(blank, Classes([*"abc"]), outputs, labels, np.arange(200), outputs),
        outputs.argmax(1),
    )
    assert found.confusion == metrics.confusion_matrix(labels, predicted).tolist()
    assert found.auc == pytest.approx(metrics.roc_auc_score(labels, outputs, multi_class="ovr"))
    for key, measure in [("recall", metrics.recall_score), ("precision", metrics.precision_score)]:
        ours = [getattr(each, key) for each in found.per_class.values()]
        assert ours == pytest.approx(measure(labels, predicted, average=None))


def test_about_three_times_as_many_more_labels_halve_an_interval():
    interval = share_interval((np.arange(1000) < 800) * 1.0, np.arange(1000))
    assert labels_to_halve(interval, 1000) == pytest.approx(3000, rel=0.07)


def test_a_class_that_looks_alike_is_not_taken_for_copies(rng):
    labels = np.arange(40) % 2
    pixels = rng.random((2, 1, 16, 16))[labels] + 0.01 * rng.random((40, 1, 16, 16))
    task = make_task([Example(str(label)) for label in labels], None, 0)
    alike = near_copy_sets(pixels.reshape(40, -1), pixels)
    assert len(set(task.with_near_copies(alike, 0).groups)) == 40


def test_novelty_is_uniform_on_like_points_and_high_on_others(rng):
    loose, tight, other = 20 * np.eye(8)[:3]
    points = rng.normal(size=(4000, 8)) * np.repeat([[1], [0.02]], 2000, 0)
    points += np.repeat([loose, tight], 2000, 0)
    novelty = Novelty.fit(points[::2].astype(np.float32), 0)
    assert stats.kstest(novelty(points[1::2]), "uniform").statistic < 0.05
    # The second is nearer its tight cluster than the loose one's points are to each other.
    assert novelty(np.array([other, tight + 0.3])).min() > 0.99


def test_very_many_classes_are_held_out_too(rng):
    labels = np.arange(800) % 400
    evaluation = assess(
        rng.normal(size=(400, 12))[labels] + rng.normal(0, 0.01, (800, 12)), labels
    ).evaluation
    assert evaluation.scored_on == "held-out labels"
    assert evaluation.accuracy.value > 0.95


def test_labels_that_come_in_groups_call_for_more_groups(rng):
    patients = np.repeat(np.arange(12), 20)
    features = rng.normal(size=(12, 5))[patients] + 0.3 * rng.normal(size=(240, 5))
    advice = assess(features, patients % 2, patients).evaluation.sentences()[-1]
    assert "about 36 more groups, such as patients" in advice


def test_a_label_is_scored_on_the_features_that_were_chosen_without_it(rng):
    labels, swayed = np.arange(40) % 2, np.arange(40) < 10
    telling = (labels[:, None] + rng.normal(0, 0.01, (40, 3))).astype(np.float32)
    useless = rng.normal(size=(40, 3)).astype(np.float32)
    task = make_task([Example(str(label)) for label in labels], None, 0)
    found = Assessment.of(task, telling, None, 0, alternatives=[Alternative(useless, swayed)])
    plain, other = (Assessment.of(task, x, None, 0) for x in (telling, useless))
    expected = np.where(swayed[:, None], other.outputs, plain.outputs)
    np.testing.assert_array_equal(found.outputs, expected)
    np.testing.assert_array_equal(found.head.weights, plain.head.weights)


def test_a_score_from_the_random_labels_alone_says_so(rng):
    labels = np.arange(300) % 2
    features = (labels[:, None] + rng.normal(size=(300, 2))).astype(np.float32)
    examples = [Example(str(y), is_chosen=row < 150) for row, y in enumerate(labels)]
    few, many = (
        Assessment.of(make_task(examples[rows], None, 0), features[rows], None, 0)
        for rows in (slice(145, 300), slice(160))
    )
    hits = few.outputs.argmax(1) == labels[145:]
    assert few.evaluation.accuracy.value == pytest.approx(hits[5:].mean())
    assert few.evaluation.basis.endswith("by cross-validation of 150 random labels.")
    assert "The accuracy leaves them out" in str(few.evaluation)
    assert many.evaluation.basis.endswith("by cross-validation of 160 labels.")
