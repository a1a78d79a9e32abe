"""The path from `suggest`, through `probe`, to `predict` and an exported classifier."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import openpyxl
import pandas
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.classify.assessment import Assessment
from neural_harmonics.classify.suggesting import herd
from neural_harmonics.classify.task import Example, make_task
from neural_harmonics.cli import main

pytestmark = pytest.mark.usefixtures("quick_scores", "without_bfloat16")

NAMES = np.array(["red", "green", "<b>blue"])


def tinted(rng, tints):
    return (rng.integers(0, 100, (len(tints), 16, 16, 3)) + tints[:, None, None]).astype(np.uint8)


@pytest.fixture(scope="module")
def pool(tmp_path_factory, save_image):
    """A flat folder, of which only four images are blue."""
    folder, labels = tmp_path_factory.mktemp("pool"), np.repeat([0, 1, 2], [60, 56, 4])
    images = tinted(np.random.default_rng(0), 150 * np.eye(3)[labels])
    names = [f"={i:03}.png" for i in range(120)]
    for name, image in zip(names, images, strict=True):
        save_image(folder / name, image)
    return folder, dict(zip(names, NAMES[labels].tolist(), strict=True))


def write_labels(folder, images, columns, save_image):
    paths = [save_image(folder / f"{i}.png", image).name for i, image in enumerate(images)]
    pandas.DataFrame({"path": paths, **columns}).to_csv(folder / "labels.csv", index=False)
    return folder / "labels.csv"


def test_two_rounds_in_a_workbook_give_a_classifier(run, pool, tmp_path, capsys):
    (folder, truth), first, second = pool, tmp_path / "first.xlsx", tmp_path / "second.csv"
    assert main(["suggest", str(run), str(folder), "--count", "8", "--out", str(first)]) == 0
    sheet = (book := openpyxl.load_workbook(first)).active
    assert [cell.value for cell in sheet[1]] == ["path", "label", "chosen_as"]
    sheet["D1"] = "note"
    for (path, label, _, note), picture in zip(sheet[2:9], sheet._images, strict=True):
        assert (path.data_type, label.value) == ("s", None)
        assert picture.anchor._from.row == path.row - 1
        label.value, note.value = NAMES[np.mean(Image.open(picture.ref), (0, 1)).argmax()], "007"
        assert label.value == truth[path.value]
    book.save(first)

    with pytest.raises(nh.HarmonicsError, match="8 labels that would be lost"):
        nh.suggest(run, folder, first, count=6, overwrite=True)
    added = nh.suggest(run, folder, second, count=6, labels=first)
    table = pandas.read_csv(second, dtype=str)
    assert table["path"].str[1:].tolist() == [cell.value for cell in sheet["A"][1:]] + added
    assert table["path"].is_unique
    assert table["chosen_as"].tolist() == ["typical"] * 8 + ["doubtful"] * 6
    assert table["note"].tolist()[:8] == ["007"] * 8
    table.assign(label=table["path"].str[1:].map(truth)).to_csv(second, index=False)

    found = nh.probe(run, folder, labels=second, predictions=tmp_path / "held.csv")["classifier"]
    assert (found["labels"], found["unlabelled"], found["chosen"]) == (14, 106, 14)
    assert found["scored_on"] == "cross-validation"
    held = pandas.read_csv(tmp_path / "held.csv")
    assert held["truth"].tolist() == held["id"].str[1:].map(truth).tolist()
    assert np.trace(found["confusion"]) == (held["truth"] == held["label"]).sum()
    assert nh.predict(run, folder)["labels"] == list(truth.values())
    page = (run / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("95% interval", "Confusion", "&lt;b&gt;blue"))
    assert "<b>blue" not in page


def test_one_label_a_class_gives_a_classifier_and_no_score(run, pool, tmp_path, capsys):
    (tmp_path / "l.csv").write_text("path,label\n=000.png,red\n=070.png,green\n")
    assert main(["probe", str(run), str(pool[0]), "--labels", str(tmp_path / "l.csv")]) == 0
    assert "too few to score" in capsys.readouterr().out
    assert nh.predict(run, pool[0])["labels"][:116] == ["red"] * 60 + ["green"] * 56
    nh.report([run, run], out=tmp_path / "both.html")


def test_random_suggestions_count_as_random(run, pool, tmp_path, no_report):
    paths = nh.suggest(run, pool[0], tmp_path / "s.csv", count=12, random=True)
    table = pandas.read_csv(tmp_path / "s.csv").assign(label=[pool[1][path] for path in paths])
    table.to_csv(tmp_path / "s.csv", index=False)
    found = nh.probe(run, pool[0], labels=tmp_path / "s.csv", max_images=0)["classifier"]
    assert (found["chosen"], found["unlabelled"], found["method"]) == (0, 0, "regression")


def test_suggest_loses_no_file_and_spares_the_test_split(run, colours, tmp_path, capsys):
    paths = nh.suggest(run, colours, tmp_path / "s.csv", count=50)
    assert len(set(paths)) == 36
    assert all(path.startswith("train/") for path in paths)
    assert "Only 36" in capsys.readouterr().err
    with pytest.raises(nh.HarmonicsError, match="--overwrite"):
        nh.suggest(run, colours, tmp_path / "s.csv", count=5)
    with pytest.raises(nh.HarmonicsError, match="None is left"):
        nh.suggest(run, colours, tmp_path / "t.csv", count=5, labels=tmp_path / "s.csv")
    with pytest.raises(nh.HarmonicsError, match=r"label column .* is empty"):
        nh.probe(run, colours, labels=tmp_path / "s.csv")
    with pytest.raises(nh.HarmonicsError, match="itself"):
        nh.predict(run, tmp_path / "s.csv", tmp_path / "s.csv", overwrite=True)
    with pytest.raises(nh.HarmonicsError, match="another --predictions"):
        nh.probe(
            run, colours, labels=tmp_path / "s.csv", predictions=tmp_path / "s.csv", overwrite=True
        )


def test_herding_finds_a_rare_cluster_and_skips_copies(rng):
    clusters = np.repeat(np.arange(6), [200] * 5 + [15])
    points = rng.normal(size=(6, 30))[clusters] + 0.5 * rng.normal(size=(1015, 30))
    both = np.vstack([points, points + 0.01 * rng.normal(size=points.shape)]).astype(np.float32)
    chosen = herd(both, np.arange(0), 400) % 1015
    assert set(clusters[chosen[:12]]) == set(range(6))
    assert len(set(chosen)) == 400


def test_near_copies_with_meaningless_labels_score_chance(run, rng, no_report):
    def smooth():
        coarse = Image.fromarray(rng.integers(30, 220, (4, 4, 3), dtype=np.uint8))
        return np.asarray(coarse.resize((34, 34), Image.BICUBIC)).astype(int)

    originals = [smooth() for _ in range(60)]
    copies = [x for o in originals for x in (o[1:33, 1:33], o[2:, 2:] + 4, o[1:33, 32:0:-1])]
    data = {"images": np.clip(copies, 0, 255).astype(np.uint8), "labels": np.arange(180) // 3 % 2}
    found = (scores := nh.probe(run, data))["classifier"]
    assert (found["near_copies"], found["groups"]) == (120, 60)
    for column in (scores, *scores["baselines"].values()):
        assert max(column["linear"]["top1"], column["knn"]["top1"]) < 0.7
    assert found["accuracy"]["low"] < 0.5 < found["accuracy"]["high"]


@pytest.mark.parametrize("kind", ["tags", "columns", "number"])
def test_other_targets_go_through_probe_predict_and_export(
    kind, run, rng, tmp_path, save_image, capsys
):
    tints = (
        rng.uniform(0, 150, (100, 3)) if kind == "number" else 150 * rng.integers(0, 2, (100, 3))
    )
    tags = ["; ".join(np.compress(row, ["a", "b"])) or "none" for row in tints[:, :2]]
    columns = {
        "tags": {"label": tags},
        "columns": {"a": tints[:, 0] // 150, "b": tints[:, 1] // 150},
        "number": {"redness": tints[:, 0].round(1)},
    }[kind]
    images = tinted(rng, tints)
    table = write_labels(tmp_path, images[:80], {k: v[:80] for k, v in columns.items()}, save_image)
    assert main(["probe", str(run), str(table), *["--target", kind] * (kind != "columns")]) == 0
    assert "95% interval" in capsys.readouterr().out
    assert "Pixels" in (run / "report.html").read_text(encoding="utf-8")
    found = json.loads((run / "probe.json").read_text())["classifier"]
    predicted = nh.predict(run, images[80:], tmp_path / "out.parquet")
    if kind == "number":
        assert found["r2"] > 0.9
        assert np.abs(predicted["values"] - tints[80:, 0]).mean() < 2 * found["error"]["high"] < 25
    else:
        assert (found["accuracy"]["value"], predicted["labels"]) == (1, tags[80:])
    if kind != "columns":
        path = nh.export(run, tmp_path / "c.onnx", format="onnx", classifier=True)
        key = "values" if kind == "number" else "probabilities"
        unit = images[80:].transpose(0, 3, 1, 2).astype(np.float32) / 255
        (exported,) = onnxruntime.InferenceSession(path).run([key], {"images": unit})
        np.testing.assert_allclose(exported.ravel(), predicted[key].ravel(), atol=1e-2)


def test_the_gallery_shows_the_wrong_label_and_a_replaced_classifier_is_kept(run, rng):
    labels = np.arange(60) % 3
    images = tinted(rng, 150 * np.eye(3)[labels])
    nh.probe(run, {"images": images, "labels": labels})
    nh.probe(run, {"images": images, "labels": labels})
    assert not (run / "replaced").exists()
    earlier, labels[31] = (run / "classifier.safetensors").read_bytes(), 0
    nh.probe(run, {"images": images, "labels": labels})
    assert (run / "replaced" / "1" / "classifier.safetensors").read_bytes() == earlier
    (mistake,) = json.loads((run / "mistakes.json").read_text())["mistakes"]
    assert [mistake[key] for key in ("id", "truth", "predicted")] == ["31", "0", "1"]
    assert mistake["webp"] in (run / "report.html").read_text(encoding="utf-8")


def test_blank_images_are_novel(run, rng, capsys, no_report):
    labels = np.arange(300) % 3
    images = tinted(rng, 150 * np.eye(3)[labels])
    nh.probe(run, {"images": images[:200], "labels": labels[:200]})
    assert nh.predict(run, images[200:])["novelty"].mean() == pytest.approx(0.5, abs=0.1)
    assert nh.predict(run, np.zeros((9, 16, 16, 3), np.uint8))["novelty"].min() > 0.95
    assert "novelty above 0.95: 9 of 9." in capsys.readouterr().err


@pytest.mark.parametrize("is_adapted", [False, True])
def test_the_manuals_snippet_agrees_with_predict(
    is_adapted, run, vit_folder, stripes, tmp_path, monkeypatch, no_report, capsys
):
    monkeypatch.chdir(tmp_path)
    if is_adapted:
        nh.adapt(vit_folder, stripes, run := tmp_path / "adapted")
        assert json.loads((run / "adaptation.json").read_text())["choice"]
    with pytest.raises(nh.HarmonicsError, match="no classifier yet"):
        nh.export(run, "classifier.onnx", format="onnx", classifier=True)
    nh.probe(run, {key: column[:40] for key, column in stripes.items()})
    assert (
        main(["export", str(run), "--format", "onnx", "--classifier", "--out", "classifier.onnx"])
        == 0
    )
    Image.fromarray(stripes["images"][-1]).save("photo.png")
    manual = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text(encoding="utf-8")
    (snippet,) = [
        x for x in re.findall(r"(?s)```python\n(.*?)```", manual) if "classifier.onnx" in x
    ]
    exec(snippet, names := {})
    expected = nh.predict(run, "photo.png")
    assert names["about"]["classes"] == expected["classes"]
    np.testing.assert_allclose(names["probabilities"], expected["probabilities"], atol=5e-3)


def test_novelty_does_not_favour_the_images_that_a_model_was_adapted_to(
    vit_folder, stripes, tmp_path, no_report
):
    seen = {key: column[:120] for key, column in stripes.items()}
    nh.adapt(vit_folder, seen, tmp_path / "adapted")
    assert json.loads((tmp_path / "adapted" / "adaptation.json").read_text())["choice"]
    nh.probe(tmp_path / "adapted", seen)
    nh.probe(vit_folder, seen, out=tmp_path / "frozen")
    adapted, frozen = (
        nh.predict(tmp_path / name, stripes["images"][120:])["novelty"]
        for name in ("adapted", "frozen")
    )
    np.testing.assert_allclose(adapted, frozen, atol=0.02)


def test_a_rare_class_gets_a_notice_and_a_balanced_decision_on_request(rng):
    labels = np.arange(3000) % 30 == 0
    features = (rng.normal(size=(3000, 4)) + labels[:, None] * [1.8, 0, 0, 0]).astype(np.float32)
    examples = [Example("defect" if label else "good") for label in labels]
    task = make_task(examples[:600], examples[600:], 0)
    for is_balanced, (least, most) in [(False, (0, 0.4)), (True, (0.7, 0.9))]:
        found = Assessment.of(task, features[:600], features[600:], 0, is_balanced).evaluation
        assert least <= found.per_class["defect"].recall <= most
        assert ("--balanced" in str(found)) != is_balanced


def test_suggest_takes_blank_rows_as_candidates_and_spares_other_sheets(run, pixels, tmp_path):
    book = openpyxl.Workbook()
    for row in [("path", "label"), *((str(n), "a" * (n < 20)) for n in range(24))]:
        book.active.append(row)
    book.create_sheet("Notes").append(["Mine"])
    book.save(table := tmp_path / "t.xlsx")
    options = {"count": 4, "labels": table, "sheet": "Sheet", "random": True, "overwrite": True}
    assert sorted(nh.suggest(run, pixels, tmp_path / "s.csv", **options)) == [
        "20",
        "21",
        "22",
        "23",
    ]
    nh.suggest(run, pixels, table, **options)
    book = openpyxl.load_workbook(table)
    assert (book["Sheet"].max_row, book["Notes"]["A1"].value) == (29, "Mine")
