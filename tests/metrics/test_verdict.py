import pytest

from neural_harmonics.metrics.intervals import lead_between
from neural_harmonics.metrics.verdict import judge, judge_adaptation
from neural_harmonics.runs import migrations


def check(partner, knn=None, rank=200, nesum=9):
    layer = {"effective_rank": rank, "partner_accuracy": partner, "knn_accuracy": knn}
    layer["nesum"] = nesum
    return {"images": 1000, "labelled": 1000 if knn else 0, "backbone": layer, "projector": layer}


def probe(trained, untrained):
    before, after = ({"linear": {"top1": x}, "knn": {"top1": x}} for x in (untrained, trained))
    return migrations.scores({**after, "baselines": {"untrained": before}, "test_images": 1000})


@pytest.mark.parametrize(
    ("checks", "scores", "word", "advice"),
    [
        ([check(0.1)], None, "unknown", "probe"),
        ([check(0.1), check(0.4)], None, "matching views", "label a few images"),
        ([check(0.1), check(0.12)], None, "stalled", "longer"),
        ([check(0.99), check(0.99)], None, "stalled", "too easy"),
        ([check(0.1), check(0.03)], None, "worse than the start", "Lower --learning-rate"),
        ([check(0.1), check(0.4, rank=3)], None, "collapsed", "gamma"),
        ([check(0.1), check(0.4, rank=50, nesum=1.1)], None, "collapsed", "gamma"),
        ([check(0.1, 0.5), check(0.4, 0.51)], None, "matching views", "not clearly gained"),
        ([check(0.1, 0.5), check(0.4, 0.3)], None, "worse than the start", "another --augment"),
        ([check(0.1), check(0.4)], probe(0.4, 0.6), "worse than the start", "another --augment"),
        ([check(0.1), check(0.1)], probe(0.8, 0.6), "learning", "embed or predict"),
        ([check(0.1, 0.5), check(0.1, 0.8)], probe(0.61, 0.6), "learning", "embed or predict"),
    ],
)
def test_the_verdict_and_its_next_step(checks, scores, word, advice):
    verdict = judge(checks, scores)
    assert verdict.word == word
    assert advice in verdict.next_step


@pytest.mark.parametrize("layer", ["backbone", "projector"])
def test_either_layer_can_collapse_alone(layer):
    verdict = judge([check(0.1), check(0.4) | {layer: check(0.4, rank=3)[layer]}])
    assert (verdict.word, verdict.reason.split()[1]) == ("collapsed", f"{layer}'s")


def adaptation(before=None, after=None, choice=1):
    first = {"views": None, "strength": None, "leakage": 0.05, "accuracy": before, "error": 0}
    other = {"views": "colour", "strength": "gentle", "leakage": 0.04, "accuracy": after}
    fair = {"accuracy": after, "error": 0.02}
    return {"candidates": [first, other | {"error": 0.02}], "choice": choice, "held_out": fair}


@pytest.mark.parametrize(
    ("record", "scores", "word", "advice"),
    [
        (adaptation(choice=0), None, "unchanged", "With labels"),
        (adaptation(), None, "promising", "Only labels can show"),
        (adaptation(0.7, 0.72), None, "promising", "More labels"),
        (adaptation(0.7, 0.8), None, "improved", "probe"),
        (
            adaptation(0.7, 0.8) | {"held_out": {"accuracy": 0.72, "error": 0.02}},
            None,
            "promising",
            "More labels",
        ),
        (adaptation(), probe(0.8, 0.7), "improved", "embed or predict"),
        (adaptation(0.7, 0.8), probe(0.6, 0.7), "worse than the start", "Use dino as it is"),
    ],
)
def test_only_labels_can_show_that_an_adapted_model_has_improved(record, scores, word, advice):
    verdict = judge_adaptation("dino", record, scores)
    assert verdict.word == word
    assert advice in verdict.next_step


def test_an_adapted_models_verdict_gives_the_measure_that_chose():
    record = adaptation()
    assert "more distinct clusters" in judge_adaptation("resnet", record).reason
    for candidate, agreement in zip(record["candidates"], (0.5, 0.6), strict=True):
        candidate["agreement"] = agreement
    verdict = judge_adaptation("resnet", record | {"against": "dino"})
    assert verdict.reason.endswith("agreement with dino is 0.600, and was 0.500 at the start.")
    ranked = {"against": "dino", "before": 0.5, "after": 0.6, "error": 0.01}
    assert judge_adaptation("resnet", record | {"against": "dino"}, None, ranked) == verdict


def test_matching_views_is_not_called_learning_beside_a_probe_at_chance():
    assert judge([check(0.1), check(0.9)], probe(0.5, 0.5)).word == "matching views"


def test_measures_that_disagree_are_both_shown():
    scores = probe(0.9, 0.8)
    for found, accuracy in [(scores, 0.55), (scores["baselines"]["untrained"], 0.76)]:
        found["few_labels"] = [
            {"per_class": 1, "draws": 10, "knn": {"top1": accuracy, "std": 0.05}}
        ]
    verdict = judge([check(0.1), check(0.4)], scores)
    assert verdict.word == "mixed"
    assert all(figure in verdict.reason for figure in ("90.0%", "80.0%", "55.0%", "76.0%"))


@pytest.mark.parametrize(
    ("checks", "remedy"),
    [
        ([check(0, rank=0), check(0, rank=0)], "all alike"),
        ([check(0.1, 0.9), check(0.2, 1.0, rank=3, nesum=2)], "few kinds"),
    ],
)
def test_the_remedy_for_a_low_rank_fits_its_cause(checks, remedy):
    assert remedy in judge(checks).next_step
    assert "gamma" not in judge(checks).next_step


def test_a_lead_on_six_images_comes_with_a_wide_interval():
    lead = lead_between(1.0, 0.5, 6)
    assert lead.value == 0.5
    assert lead.value - lead.low > 0.4


@pytest.mark.parametrize(("images", "advice"), [(90, "with probe"), (1000, "Label more images")])
def test_more_labels_are_asked_for_only_if_some_checked_images_had_none(images, advice):
    sample = {"images": images, "labelled": 90}
    assert advice in judge([check(0.1, 0.5) | sample, check(0.6, 0.51) | sample]).next_step


def ranked(before, after):
    return {"against": "dino", "before": before, "after": after, "error": 0.01}


@pytest.mark.parametrize(
    ("knn", "agreement", "word"),
    [
        ((None, None), (0.4, 0.5), "promising"),
        ((None, None), (0.4, 0.41), "matching views"),
        ((None, None), (0.4, 0.3), "worse than the start"),
        ((0.5, 0.8), (0.4, 0.3), "learning"),
        ((0.5, 0.3), (0.4, 0.5), "worse than the start"),
    ],
)
def test_agreement_counts_for_less_than_labels_and_more_than_views(knn, agreement, word):
    verdict = judge([check(0.1, knn[0]), check(0.4, knn[1])], None, ranked(*agreement))
    assert verdict.word == word
    assert f"agreement with dino is {agreement[1]:.3f}, and was 0.400" in verdict.reason


@pytest.mark.parametrize(
    ("accuracies", "after", "word"),
    [((), 0.5, "promising"), ((), 0.3, "worse than the start"), ((0.6, 0.8), 0.3, "improved")],
)
def test_agreement_can_condemn_an_adaptation_that_no_labels_support(accuracies, after, word):
    assert judge_adaptation("model", adaptation(*accuracies), None, ranked(0.4, after)).word == word
