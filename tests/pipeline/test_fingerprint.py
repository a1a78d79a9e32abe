"""A result is tied to what made it."""

import shutil
import sqlite3
from dataclasses import fields, is_dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch import nn

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.fingerprint import Fingerprint
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.preprocessing import Preprocessing
from neural_harmonics.data.resizing import EvalTransform
from neural_harmonics.files import cache_root

pytestmark = pytest.mark.usefixtures("no_report", "narrow_network", "quick_finish", "quick_scores")

BRIEF = {"steps": 1, "batch_size": 4, "image_size": 16}
READING = DataOptions(tile=16, band_pattern="_(.)", bands="a,b", path_column="1")
DECODING = ReadOptions(stack="bands", no_data=7.0)
TRANSFORM = EvalTransform(0.9, "bicubic", "floor")
PREPROCESSING = Preprocessing(
    16, "crop", DECODING, {"8-bit": [0, 255]}, [0.0], [255.0], [0.5], [0.2], TRANSFORM
)


def changes(value, rng):
    """Each way of changing one field of `value` at random, however deep the field lies."""
    if is_dataclass(value):
        for field in fields(value):
            is_unset = (now := getattr(value, field.name)) is None
            for name, new in changes(rng.integers(1, 9).item() if is_unset else now, rng):
                vars(other := replace(value))[field.name] = new
                yield f"{field.name} {name}", other
    elif isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for name, new in changes(value[key], rng):
                (other := value.copy())[key] = new
                yield f"{key} {name}", other
    elif isinstance(value, str):
        yield "", value + str(rng.integers(9))
    else:
        yield "", not value if isinstance(value, bool) else value + rng.integers(1, 9).item()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("preprocessing", [PREPROCESSING, PREPROCESSING.decode_spec()])
def test_every_field_changes_the_fingerprint(preprocessing, seed):
    fingerprint = Fingerprint(READING, preprocessing, "w", "backbone", "torch on cpu", "float32")
    digests = {name: x.digest for name, x in changes(fingerprint, np.random.default_rng(seed))}
    assert len(digests) > len(fields(DataOptions)) + len(fields(preprocessing))
    assert len({fingerprint.digest, *digests.values()}) == 1 + len(digests)


@pytest.fixture(scope="module")
def planes(tmp_path_factory, save_image):
    """Each image is six files. Bands a, b and c show one set of clusters, and d, e and f none."""
    root, rng = tmp_path_factory.mktemp("planes"), np.random.default_rng(0)
    for number in range(100):
        bands = rng.integers(0, 60, (6, 16, 16), dtype=np.uint8)
        bands[number % 3] += 150
        for name, band in zip("abcdef", bands, strict=True):
            save_image(root / f"{number % 3}" / f"{number:03}_{name}.png", band)
    return root


def in_bands(names):
    return {"band_pattern": "_(.)", "bands": ",".join(names)}


def test_each_option_of_a_data_set_reaches_its_features(trained, planes):
    encoder, stated = nh.load(trained), {**in_bands("abc"), "exclude": "*[1-9]_*"}
    options = {"tile": 8, "bands": "c,b,a", "band_pattern": "_([a-f])", "stack": "bands"}
    options |= {"alpha": "band", "no_data": 255, "max_megapixels": 9}
    assert {*options, "path_column"} == {f.name for f in fields(ReadOptions)} | {*READING.to_json()}
    digests = [
        encoder.features(planes, **stated | changed).fingerprint.digest
        for changed in [{}, {"class_depth": 0}, *({name: options[name]} for name in options)]
    ]
    assert digests[0] == digests[1]
    assert len(set(digests)) == 1 + len(options)


def test_a_run_never_trains_on_another_runs_bands(planes, tmp_path, monkeypatch):
    def weights(names):
        return nh.train(planes, **in_bands(names), **BRIEF).embed(planes)

    # The same files, in another order.
    first, after_it = weights("abc"), weights("cab")
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path))
    np.testing.assert_array_equal(after_it, weights("cab"))
    assert not np.allclose(after_it, first)


@pytest.fixture
def two_columns(tmp_path, save_image):
    """The column `image` is dark and says nothing of the label, and `other` shows it."""

    def encoded(value):
        image = np.random.default_rng(value).integers(0, 9, (16, 16, 3), dtype=np.uint8) + value
        return {"bytes": save_image(tmp_path / "one.png", image).read_bytes(), "path": None}

    columns = {
        "image": [encoded(i) for i in range(12)],
        "other": [encoded(100 + 100 * (i % 2) + i) for i in range(12)],
        "label": ["a", "b"] * 6,
    }
    pq.write_table(pa.table(columns), tmp_path / "two.parquet")
    return tmp_path / "two.parquet"


def test_two_image_columns_do_not_cross(two_columns, trained, pixels):
    def darkest(**options):
        source = nh.Dataset(two_columns, **options).open().contents.whole()
        return ImageCache(source).decode(DecodeSpec(16, 3)).pixels.min()

    assert (darkest(), darkest(path_column="other")) == (0, 100)
    classifier = nh.Classifier(trained).fit(nh.Dataset(two_columns, path_column="other"))
    assert classifier.predict(two_columns).tolist() == ["a", "b"] * 6
    assert len(classifier.predict(two_columns.with_name("one.png"))) == 1


def test_each_encoder_reads_the_data_its_own_way(planes, timm_folder, tmp_path):
    good, bad = (nh.train(planes, tmp_path / n, **in_bands(n), **BRIEF).run for n in ("abc", "def"))
    ranking = nh.rank([good, bad], planes, against=timm_folder)
    assert ranking == nh.rank([bad, good], planes, against=timm_folder)
    assert ranking[0]["encoder"] == str(good)
    assert ranking[0]["agreement"] > ranking[1]["agreement"] + 0.1
    scores = nh.probe(bad, planes, against=good)
    assert scores["linear"]["top1"] < 0.6 < 0.95 < scores["baselines"]["against"]["linear"]["top1"]

    tiled = nh.train(planes, tile=8, **in_bands("abc"), **BRIEF)
    with pytest.raises(nh.HarmonicsError, match="one --tile"):
        nh.probe(good, planes, against=tiled)
    np.testing.assert_array_equal(tiled.embed(planes), nh.embed(tiled, planes, tmp_path / "e.npz"))


@pytest.mark.parametrize("is_deep", [True, False])
def test_images_of_another_depth_are_refused(is_deep, timm_folder, pixels, tmp_path):
    fitted, other = (pixels * np.uint16(7), pixels)[:: 1 if is_deep else -1]
    nh.fit(fitted, tmp_path, labels=np.arange(24) % 2, encoder=timm_folder)
    depths = ("8-bit", "16-bit")[:: 1 if is_deep else -1]
    with pytest.raises(nh.HarmonicsError, match="has {} .* trained on {}".format(*depths)):
        nh.predict(tmp_path, other)
    with pytest.raises(nh.HarmonicsError, match="in 1, has"):
        nh.predict(tmp_path, [fitted[0], other[0, :9]])
    assert len(nh.predict(tmp_path, fitted.astype(np.float32))["ids"]) == 24


def test_a_classifier_of_whole_images_does_not_cut_its_encoders_tiles(colours, tmp_path):
    nh.train(colours, tmp_path, tile=8, **BRIEF)
    nh.probe(tmp_path, colours, tile=0)
    assert nh.predict(tmp_path, colours)["ids"] == nh.Dataset(colours).ids
    nh.probe(tmp_path, colours / "test", exclude="*[123].png")
    with pytest.raises(nh.HarmonicsError, match="cut into tiles of 8 px"):
        nh.Classifier.load(tmp_path).predict(np.ones((2, 16, 16, 3), np.uint8))


def test_a_classifier_that_is_put_back_works_as_before_or_is_refused(
    timm_folder, colours, tmp_path
):
    nh.fit(colours, tmp_path, encoder=timm_folder, image_size=16)
    before = nh.predict(tmp_path, colours)["probabilities"]
    nh.fit(colours, tmp_path, encoder=timm_folder, image_size=32, overwrite=True)
    shutil.copy(tmp_path / "replaced" / "1" / "classifier.safetensors", tmp_path)
    with pytest.raises(nh.HarmonicsError, match=r"size of 16, and .* has 32"):
        nh.predict(tmp_path, colours)
    shutil.copytree(tmp_path / "replaced" / "1", tmp_path, dirs_exist_ok=True)
    np.testing.assert_array_equal(nh.predict(tmp_path, colours)["probabilities"], before)


def test_a_classifier_keeps_the_precision_of_its_fit(run, colours, tmp_path, monkeypatch):
    monkeypatch.setattr("neural_harmonics.models.encoder.has_bfloat16", lambda _: True)
    monkeypatch.setattr("neural_harmonics.models.graphs.library.has_bfloat16", lambda: True)
    monkeypatch.setenv("HARMONICS_FEATURES_GB", "0")
    found = {}
    for precision in ("bfloat16", "float32"):
        fitted = nh.fit(colours, run, encoder=run, precision=precision)
        found[precision] = fitted.head.outputs(nh.load(run, precision=precision).embed(colours))
        np.testing.assert_array_equal(
            nh.Classifier.load(run).predict_proba(colours), found[precision]
        )
    assert not np.array_equal(*found.values())


@pytest.mark.parametrize("bands", [1, 3, 5])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_an_embedding_does_not_depend_on_the_other_images(bands, dtype, timm_folder, rng):
    dim = rng.integers(0, 30, (2, 32, 32, bands)).astype(dtype)
    together = np.vstack([dim, 8 * dim])
    first, second = (nh.embed(timm_folder, x, precision="float32") for x in (dim, together))
    np.testing.assert_allclose(first, second[:2], atol=1e-5)


def test_an_open_encoder_is_cached_until_it_changes_or_holds_the_users_code(
    timm_folder, pixels, computed
):
    def images_run():
        encoder.features(pixels)
        return computed()

    encoder = nh.load(timm_folder, precision="float32")
    assert [images_run(), images_run()] == [24, 0]
    next(encoder.parameters()).data.add_(1)
    assert [images_run(), images_run()] == [24, 0]
    encoder.backbone.act1 = nn.Tanh()
    assert [images_run(), images_run()] == [24, 0]
    encoder.backbone.bn1.eps = 0.1
    assert [images_run(), images_run()] == [24, 0]
    encoder.backbone.register_forward_hook(lambda *given: 2 * given[-1])
    assert [images_run(), images_run()] == [24, 24]
    encoder = nh.train(pixels, backbone=torch.nn.Conv2d(3, 4, 3), **BRIEF)
    assert [images_run(), images_run()] == [24, 24]


def test_an_encoder_in_double_precision_still_embeds(trained, pixels):
    found, expected = nh.load(trained).double().embed(pixels), nh.load(trained).embed(pixels)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_damaged_row_of_the_feature_cache_is_made_again(trained, pixels, computed):
    expected = nh.embed(trained, pixels)
    with sqlite3.connect(next(cache_root().glob("features-*"))) as database:
        (row,) = database.execute("SELECT row FROM features WHERE id = 3").fetchone()
        database.execute("UPDATE features SET row = ? WHERE id = 3", [bytes(64) + row[64:]])
        database.execute("UPDATE features SET row = 7 WHERE id = 5")
    database.close()
    for count in (24 + 2, 0):
        np.testing.assert_allclose(nh.embed(trained, pixels), expected, atol=1e-5)
        assert computed() == count


def test_damaged_pixels_in_the_image_cache_are_decoded_again(colours, tmp_path, monkeypatch):
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path))
    source = nh.Dataset(colours / "test").open().contents.whole()
    expected = ImageCache(source).decode(DecodeSpec(16, 3)).pixels.copy()
    with next(tmp_path.rglob("*.pixels")).open("r+b") as file:
        file.write(bytes(500))
    np.testing.assert_array_equal(ImageCache(source).decode(DecodeSpec(16, 3)).pixels, expected)
