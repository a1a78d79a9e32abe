import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from neural_harmonics import HarmonicsError
from neural_harmonics.classify.layer import logits_of
from neural_harmonics.classify.linear import LogisticSolver
from neural_harmonics.classify.targets import read_target
from neural_harmonics.data.labels.table import PathTable


def read(labels, kind, **options):
    return read_target(labels, len(labels), kind, **options)


@pytest.mark.parametrize(
    "labels",
    [
        ["a; b", "b", "none"],
        ["b|a", "b", "None"],
        ["a,b,", " b", "none"],
        ["a b", "b", "none"],
        ["['a', 'b']", '["b"]', "[]"],
    ],
)
def test_tags_as_people_write_them(labels):
    target, answers = read(labels, "tags")
    assert (target.names, answers.tolist()) == (["a", "b"], [[1, 1], [0, 1], [0, 0]])
    assert target.spell(answers) == ["a; b", "b", "none"]


@pytest.mark.parametrize(
    ("labels", "decimal", "values"),
    [
        (["1.5", "-2", "1,000.25"], None, [1.5, -2, 1000.25]),
        (["1,5", "2", "1.000,25"], None, [1.5, 2, 1000.25]),
        (["950", "1.250"], ",", [950, 1250]),
        (["950", "1.250"], ".", [950, 1.25]),
    ],
)
def test_numbers_as_people_write_them(labels, decimal, values):
    assert read(labels, "number", decimal=decimal)[1].tolist() == values


@pytest.mark.parametrize(
    ("labels", "kind", "message"),
    [
        (["950", "1.250"], "number", "--decimal"),
        (["1.5", "12 mm"], "number", "'12 mm' is not a number"),
        (["1.5", "NaN"], "number", "'NaN' is not a number"),
        (["Cat; dog", "cat"], "tags", "Spell one way"),
        (["none", "none"], "tags", "Give some images a tag"),
    ],
)
def test_doubt_is_refused(labels, kind, message):
    with pytest.raises(HarmonicsError, match=message):
        read(labels, kind)


@pytest.mark.parametrize(
    ("labels", "hint"),
    [(["0.5", "1.7"], "--target number"), (["a;b", "a"], "--target tags"), (["0", "1"], "")],
)
def test_labels_stay_classes_unless_the_user_says(labels, hint, capsys):
    assert read(labels, None)[0].kind == "classes"
    printed = capsys.readouterr().err
    assert hint in printed if hint else not printed


@pytest.mark.parametrize(
    ("rows", "kind", "spelled"),
    [
        (["1,0", "0,1.0", ","], "classes", ["cat", "big; dog"]),
        (["TRUE,TRUE", "FALSE,FALSE", ","], "tags", ["big; dog; cat", "none"]),
        (["1,", "0,0", ","], "tags", ["cat", "none"]),
    ],
)
def test_a_column_for_each_class(rows, kind, spelled, tmp_path):
    lines = ["path,age,cat,big; dog", *(f"{i}.png,{40 + i},{row}" for i, row in enumerate(rows))]
    (tmp_path / "table.csv").write_text("\n".join(lines))
    labels = PathTable(tmp_path / "table.csv").by_image("label", [0, 1, 2])
    target, answers = read([*labels.values()], None)
    assert (list(labels), target.kind, target.spell(answers)) == ([0, 1], kind, spelled)


def test_each_tag_is_scikit_learns_logistic_regression(rng):
    features = rng.normal(size=(200, 6)).astype(np.float32)
    tags = features[:, :3] + rng.normal(size=(200, 3)) > 0.5
    logits = logits_of(LogisticSolver(features, tags, 3).fit(2.0), features)
    for ours, column in zip(logits.T, tags.T, strict=True):
        reference = LogisticRegression(C=0.5, tol=1e-10).fit(features.astype(float), column)
        np.testing.assert_allclose(ours, reference.decision_function(features), atol=0.02)


def test_a_slip_in_such_columns_is_named(tmp_path, capsys):
    def labels(last):
        rows = ["path,a,b,c", *(f"{i}.png,{i % 2},{1 - i % 2},0" for i in range(20)), last]
        (tmp_path / "table.csv").write_text("\n".join(rows))
        return PathTable(tmp_path / "table.csv").cells("label")

    with pytest.raises(HarmonicsError, match=r"Line 22 .* has 'O' under a"):
        labels("x.png,O,0,1")
    assert labels("x.png,0,0,0")[-1] == "none"
    assert "exactly one 1: 22." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("labels", "option"),
    [
        ([str(age) for age in range(12, 200, 7)], "--target number"),
        (["a", "a b", "b c", "a b c", "c"], "--target tags"),
    ],
)
def test_labels_that_are_hardly_classes_need_the_option(labels, option):
    with pytest.raises(HarmonicsError, match=option):
        read_target(labels, len(labels), None)
    assert read_target(labels, len(labels), "classes")[0].names == sorted(labels)


@pytest.mark.parametrize(
    "labels",
    [
        [str(number) for number in range(100)],
        [
            f"{colour} {thing}"
            for colour in ("red", "blue", "grey")
            for thing in ("car", "bus", "van")
        ],
        ["lion", "sea lion", "sea otter", "otter"],
        ["tench, Tinca tinca", "goldfish"],
    ],
)
def test_classes_that_only_resemble_numbers_or_tags_stay_classes(labels):
    assert read_target(labels, len(labels), None)[0].kind == "classes"
