"""`Dataset`, and what `Features` can be asked."""

import shutil

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import scale

import neural_harmonics as nh
from neural_harmonics.data import opening

pytestmark = pytest.mark.usefixtures("quick_scores")


@pytest.fixture(scope="module")
def encoder(trained):
    return nh.load(trained)


def test_a_data_set_is_listed_once_and_embedded_once(encoder, colours, monkeypatch, computed):
    listings, list_files = [], opening.list_files
    monkeypatch.setattr(opening, "list_files", lambda path: listings.append(1) or list_files(path))
    data = nh.Dataset(colours, exclude="*/green/*")
    features = encoder.features(data)
    assert (len(data), features.ids, features.labels) == (32, data.ids, data.labels)
    nh.Classifier(encoder).fit(data).predict(data)
    nh.audit(encoder, data), nh.suggest(encoder, data, count=3), nh.embed(encoder, data)
    assert (len(listings), computed()) == (1, 32)
    paths = [colours / image_id for image_id in features.ids]
    np.testing.assert_allclose(features, encoder.embed(paths), atol=1e-5)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("nowhere/", {}, "No such file or folder: nowhere/"),
        (".", {"tiles": 8}, "Did you mean tile"),
        (".", {"max_megapixels": 0}, "above 0"),
    ],
)
def test_a_mistake_is_refused_at_once(data, options, message):
    with pytest.raises(nh.HarmonicsError, match=message):
        nh.Dataset(data, **options)


def test_an_unreadable_file_has_no_row(encoder, colours, tmp_path):
    (shutil.copytree(colours / "test", tmp_path / "data") / "blue" / "00.png").write_bytes(b"")
    features = encoder.features(tmp_path / "data")
    assert (len(features.values), features.ids[0], features.labels[3]) == (
        11,
        "blue/01.png",
        "green",
    )


def test_search_is_by_the_cosine_of_standardised_features(encoder, colours):
    features = encoder.features(colours)
    points = scale(features.values.astype(float))
    distances, rows = NearestNeighbors(metric="cosine").fit(points).kneighbors(points[[7]])
    for like in (features.ids[7], colours / features.ids[7]):
        matches = features.search(like, 5)
        assert [match.id for match in matches] == [features.ids[row] for row in rows[0]]
        np.testing.assert_allclose([m.similarity for m in matches], 1 - distances[0], atol=1e-3)


def test_suggestions_are_the_commands_and_skip_what_has_a_label(encoder, colours):
    first = encoder.features(colours).suggest(6)
    assert first == nh.suggest(encoder, colours, count=6)
    assert {image_id.rpartition("/")[0] for image_id in first} == {
        f"train/{name}" for name in ("red", "green", "blue")
    }
    data = nh.Dataset(colours, {image_id: image_id.split("/")[1] for image_id in first})
    more = encoder.features(data).suggest(6)
    assert more == nh.suggest(encoder, data, count=6)
    assert len({*first, *more}) == 12


def test_an_audit_names_a_copy_and_a_wrong_label(encoder, colours, tmp_path):
    data = shutil.copytree(colours, tmp_path / "data")
    shutil.copy(data / "train/red/03.png", data / "test/red/copy.png")
    (data / "train/blue/00.png").rename(data / "train/green/wrong.png")
    audit = encoder.features(data).audit()
    assert [sorted(ids) for ids in audit.copies] == [["test/red/copy.png", "train/red/03.png"]]
    assert audit.doubtful_labels == ["train/green/wrong.png"]
    assert audit.table.to_pandas().set_index("id").likely_label["train/green/wrong.png"] == "blue"
    assert "Sets that span splits: 1." in repr(audit)


def test_train_records_how_a_data_set_was_read(rng, narrow_network):
    scene = rng.integers(0, 256, (1, 32, 64, 3), dtype=np.uint8)
    encoder = nh.train(nh.Dataset(scene, tile=16), steps=1, batch_size=4)
    assert encoder.features(scene).ids[:2] == ["0@0,0", "0@0,16"]
