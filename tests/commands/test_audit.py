import json

import numpy as np
import pandas
import pytest
from PIL import Image, ImageOps
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

import neural_harmonics as nh
from neural_harmonics.classify.doubts import doubt_labels
from neural_harmonics.cli import main
from neural_harmonics.features.findings import Findings, directions

COPIES = {
    "saved again": lambda image: image,
    "resized": lambda image: ImageOps.scale(image, 0.75),
    "cropped": lambda image: ImageOps.crop(image, (4, 1, 2, 3)),
    "mirrored": ImageOps.mirror,
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory, save_image):
    """Mottled images in three tints. Four have a copy in the test split, and one is mislabelled."""
    root, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(60):
        coarse = rng.integers(0, 130, (12, 12, 1)) + 120 * np.eye(3, dtype=int)[number % 3]
        image = Image.fromarray(coarse.astype(np.uint8)).resize((64, 64), Image.Resampling.BICUBIC)
        name = ["red", "green", "blue"][1 if number == 30 else number % 3]
        save_image(root / "train" / name / f"{number}.png", image)
        for kind, copy in list(COPIES.items())[number : number + 1]:
            save_image(root / "test" / name / f"{kind}.jpg", copy(image), quality=85)
    save_image(root / "train" / "stray.png", np.full((64, 64, 3), 255, np.uint8))
    return root


def test_copies_outliers_and_wrong_labels_are_found(run, photos, tmp_path, capsys):
    before = {path: path.read_bytes() for path in photos.rglob("*.*")}
    assert main(["audit", str(run), str(photos), "--out", str(tmp_path), "--json"]) == 0
    summary, table = json.loads(capsys.readouterr().out), pandas.read_csv(tmp_path / "audit.csv")
    assert list(table)[:5] == [
        "id",
        "duplicate_group",
        "outlier_score",
        "label_doubt",
        "likely_label",
    ]
    names = table["id"].str.split("/").str[-1]
    found = {frozenset(group) for _, group in names.groupby(table["duplicate_group"])}
    assert found == {frozenset([f"{n}.png", f"{kind}.jpg"]) for n, kind in enumerate(COPIES)}
    assert (summary["duplicates_across_splits"], summary["doubtful_labels"]) == (4, 1)
    assert names[table["outlier_score"].idxmax()] == "stray.png"
    worst = table.loc[table["label_doubt"].idxmax()]
    assert (worst["id"], worst["likely_label"]) == ("train/green/30.png", "red")
    assert before == {path: path.read_bytes() for path in photos.rglob("*.*")}
    with pytest.raises(nh.HarmonicsError, match="--overwrite"):
        nh.audit(run, photos, tmp_path)


@pytest.mark.parametrize("count", [1, 2, 30])
def test_images_that_are_all_the_same_and_have_no_labels(run, pixels, tmp_path, count):
    summary = nh.audit(run, pixels[:1].repeat(count, 0), tmp_path)
    assert (summary["duplicates"], summary["outliers"]) == (count * (count > 1), 0)
    assert list(pandas.read_csv(summary["table"])) == ["id", "duplicate_group", "outlier_score"]


def test_one_straight_edge_makes_no_copies(rng):
    shores = 0.3 * (np.arange(32) > 15) + rng.normal(0.2, 0.02, (40, 1, 32, 32))
    features = rng.normal(size=(40, 8)).astype(np.float32)
    assert Findings.of(features, shores.astype(np.float16), np.arange(40)).copies == []


def test_flipped_labels_of_digits_are_doubted(rng):
    features, truth = load_digits(return_X_y=True)
    is_flipped = rng.random(len(truth)) < 0.1
    given = (truth + is_flipped * rng.integers(1, 10, len(truth))) % 10
    found = doubt_labels(features.astype(np.float32), given)
    assert average_precision_score(is_flipped, found.scores) > 0.95
    assert np.mean(found.likeliest[is_flipped] == truth[is_flipped]) > 0.85


def test_search_takes_an_id_a_file_or_an_array(run, photos, capsys):
    like = "train/blue/5.png"
    matches = nh.search(run, photos, like=like, count=65)
    ids = sorted(match["id"] for match in matches)
    features = nh.load(run).embed([photos / name for name in ids])
    assert [match["label"] for match in matches[:10]] == ["blue"] * 10
    units = directions(features)
    expected = dict(zip(ids, units @ units[ids.index(like)], strict=True))
    np.testing.assert_allclose(
        *zip(*((m["similarity"], expected[m["id"]]) for m in matches), strict=True), atol=1e-3
    )
    as_array = np.asarray(Image.open(photos / like))
    assert nh.search(run, photos, like=as_array, count=1)[0]["id"] == like
    assert (
        main(["search", str(run), str(photos), "--like", str(photos / like), "--count", "2"]) == 0
    )
    assert capsys.readouterr().out.splitlines()[0] == f"1.000  {like}  (blue)"
    with pytest.raises(nh.HarmonicsError, match="neither a file nor an id"):
        nh.search(run, photos, like="gone.png")
