import csv

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

import neural_harmonics as nh


def read_csv(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def test_every_format_holds_the_same_rows(run, colours, tmp_path):
    ids = sorted(path.relative_to(colours).as_posix() for path in colours.rglob("*.png"))
    labels = [image_id.split("/")[1] for image_id in ids]
    for suffix in ("npz", "npy", "parquet", "csv"):
        returned = nh.embed(run, colours, tmp_path / "new" / f"e.{suffix}")
    one_by_one = nh.load(run).embed([colours / image_id for image_id in ids])
    np.testing.assert_allclose(returned, one_by_one, atol=1e-4)

    np.testing.assert_array_equal(np.load(tmp_path / "new" / "e.npy"), returned)
    npz = np.load(tmp_path / "new" / "e.npz")
    table = pq.read_table(tmp_path / "new" / "e.parquet").to_pydict()
    rows = np.array(read_csv(tmp_path / "new" / "e.csv")[1:])
    for stored in [
        (npz["ids"], npz["labels"], npz["embeddings"]),
        (table["id"], table["label"], table["embedding"]),
        (rows[:, 0], rows[:, 1], rows[:, 2:]),
    ]:
        assert (list(stored[0]), list(stored[1])) == (ids, labels)
        np.testing.assert_array_equal(np.array(stored[2], dtype=np.float32), returned)


def test_projector_layer_and_no_labels(run, pixels, tmp_path):
    nh.embed(run, pixels, tmp_path / "e.npz", layer="projector")
    stored = np.load(tmp_path / "e.npz")
    assert set(stored) == {"embeddings", "ids"}
    assert stored["embeddings"].shape == (24, nh.load(run).projector[-1].out_features)


def test_names_stay_text_in_a_spreadsheet(run, pixels, tmp_path, save_image):
    for name in ["-2/a.png", "=1+1.png", '@x/é, "b".png']:
        save_image(tmp_path / "data" / name, pixels[0])
    nh.embed(run, tmp_path / "data", tmp_path / "e.csv")
    texts = [row[:2] for row in read_csv(tmp_path / "e.csv")[1:]]
    assert texts == [["'-2/a.png", "-2"], ["'=1+1.png", ""], ['\'@x/é, "b".png', "'@x"]]


def test_a_skipped_image_takes_its_id_and_label_along(run, pixels, tmp_path, save_image):
    paths = [
        save_image(tmp_path / "data" / name / "1.png", pixels[i]) for i, name in enumerate("abc")
    ]
    paths[1].write_bytes(b"")
    nh.embed(run, tmp_path / "data", tmp_path / "e.npz")
    stored = np.load(tmp_path / "e.npz")
    assert (stored["ids"].tolist(), stored["labels"].tolist()) == (
        ["a/1.png", "c/1.png"],
        ["a", "c"],
    )
    np.testing.assert_array_equal(stored["embeddings"], nh.load(run).embed(pixels[[0, 2]]))
    with pytest.raises(nh.HarmonicsError, match="no ids"):
        nh.embed(run, tmp_path / "data", tmp_path / "e.npy")


def test_an_existing_file_is_replaced_only_when_asked(run, pixels, tmp_path):
    np.save(path := tmp_path / "images.npy", pixels)
    with pytest.raises(nh.HarmonicsError, match="--overwrite"):
        nh.embed(run, pixels, path)
    np.testing.assert_array_equal(np.load(path), pixels)
    nh.embed(run, pixels, path, overwrite=True)
    assert np.load(path).shape == (24, 512)


def test_each_frame_of_a_stack_gets_a_row_and_an_id(run, pixels, tmp_path, save_image):
    first, *rest = map(Image.fromarray, pixels[:2])
    save_image(tmp_path / "data" / "a" / "stack.tif", first, save_all=True, append_images=rest)
    save_image(tmp_path / "data" / "b" / "one.png", pixels[2])
    nh.embed(run, tmp_path / "data", tmp_path / "out.npz")
    stored = np.load(tmp_path / "out.npz")
    assert stored["ids"].tolist() == ["a/stack.tif#0", "a/stack.tif#1", "b/one.png"]
    assert stored["labels"].tolist() == ["a", "a", "b"]
    np.testing.assert_array_equal(stored["embeddings"], nh.load(run).embed(pixels[:3]))
    with pytest.raises(nh.HarmonicsError, match="no ids"):
        nh.embed(run, tmp_path / "data", tmp_path / "out.npy")


def test_grey_images_and_ones_on_another_scale_are_pointed_out(trained, pixels, tmp_path, capsys):
    grey = pixels[..., 0].astype(np.float32)
    grey[:3] /= 255
    nh.embed(trained, grey, tmp_path / "out.npz")
    notices = capsys.readouterr().err
    assert "24 images are converted between grey and RGB" in notices
    assert "3 images may be on another scale" in notices
