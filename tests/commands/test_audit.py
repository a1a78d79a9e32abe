import json

import numpy as np
import pandas
import pytest
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

import neural_harmonics as nh
from neural_harmonics.classify.doubts import doubt_labels
from neural_harmonics.classify.novelty import Novelty
from neural_harmonics.cli import main
from neural_harmonics.features.findings import Findings
from neural_harmonics.features.likeness import directions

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


@pytest.mark.usefixtures("tiny_network", "quick_finish", "no_report")
def test_copies_are_found_among_images_of_very_many_bands(rng, tmp_path):
    scenes = gaussian_filter(rng.random((12, 32, 32, 1)), (0, 1.5, 1.5, 0)) * np.linspace(1, 2, 90)
    images = np.vstack([scenes, 1.1 * scenes[:2]]).astype(np.float32)
    encoder = nh.train(images, tmp_path, steps=1, batch_size=4)
    assert encoder.features(images).audit().copies == [["0", "12"], ["1", "13"]]


def surfaces(rng, junk):
    """Features as a rectifier gives them: faint for a smooth surface, and for junk fainter yet."""
    strengths = np.append(rng.lognormal(0, 0.7, 155), np.full(len(junk), 0.1))[:, None]
    kinds = rng.normal(size=(4, 64))[np.append(rng.integers(0, 3, 155), np.full(len(junk), 3))]
    jitter = np.where(np.arange(len(kinds)) < 155, 0.5, 0.02)[:, None]
    features = strengths * (kinds + jitter * rng.normal(size=kinds.shape)).clip(0)
    steel = rng.uniform(0.3, 0.6, (155, 1, 1, 1)) + rng.normal(0, 0.05, (155, 1, 32, 32))
    return features.astype(np.float32), np.vstack([steel, junk]).astype(np.float16)


@pytest.mark.parametrize(("count", "noise"), [(1, 0), (40, 0), (10, 0.05)])
def test_junk_comes_first_however_often_it_is_repeated(rng, count, noise):
    findings = Findings.of(*surfaces(rng, rng.normal(0.45, noise, (count, 1, 32, 32))))
    assert sorted(findings.outliers[:count]) == [*range(155, 155 + count)]


def test_a_blank_frame_comes_first_even_if_the_network_sees_nothing_odd(rng):
    features, thumbnails = surfaces(rng, np.zeros((1, 1, 32, 32)))
    features[-1] = features[0]
    assert Findings.of(features, thumbnails).outliers[0] == 155


def test_a_classifier_finds_faint_junk_novel(rng):
    features = surfaces(rng, np.zeros((1, 1, 32, 32)))[0]
    assert Novelty.fit(features[:155], 0)(features[155:]) == 1


@pytest.mark.parametrize(
    ("sizes", "most"), [([17] + [7] * 5, 0.035), ([40, 5, 5, 5], 0.035), ([3] * 10, 0.2)]
)
def test_few_right_labels_are_doubted_in_small_or_uneven_classes(rng, sizes, most):
    features, truth = load_digits(return_X_y=True)
    found, doubted = [], []
    for _ in range(20):
        rows = [rng.permutation(np.flatnonzero(truth == c))[:n] for c, n in enumerate(sizes)]
        # The last image is a 0 with the label 1.
        rows = np.append(np.concatenate(rows), rng.choice(np.flatnonzero(truth == 0)))
        given = np.append(truth[rows[:-1]], 1)
        suspects = doubt_labels(features[rows].astype(np.float32), given).is_suspect
        found.append(suspects[-1])
        doubted.append(suspects[:-1].mean())
    assert all(found)
    assert np.mean(doubted) < most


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
