import io
import json
import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from torchvision import datasets

from neural_harmonics import HarmonicsError
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents


def read(source, size=16, channels=3):
    return ImageCache(source).decode(DecodeSpec(size, channels, "stretch")).pixels


@pytest.fixture
def folder(tmp_path, pixels, save_image):
    def make(*names):
        for name in names:
            save_image(tmp_path / ".data" / name, pixels[0], format="PNG")
        return tmp_path / ".data"

    return make


def test_ids_are_relative_paths_and_the_top_folder_is_the_class(folder):
    source = open_contents(folder("b/x/y/1.png", "a/2.JPG", "loose.png")).for_training()
    assert source.ids == ["a/2.JPG", "b/x/y/1.png", "loose.png"]
    assert source.labels() == ["a", "b", None]


def test_clutter_is_ignored_and_other_files_are_counted(folder, capsys):
    root = folder("a/1.png", "a/._1.png", "__MACOSX/a/1.png", ".ipynb_checkpoints/1.png", "a/2.txt")
    (contents := open_contents(root)).announce()
    assert contents.for_training().ids == ["a/1.png"]
    assert "1 .txt" in capsys.readouterr().err


def test_links_are_followed_once(folder, tmp_path, pixels, save_image):
    root = folder("real/1.png")
    save_image(tmp_path / "elsewhere" / "2.png", pixels[0])
    (root / "alias").symlink_to(root / "real")
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "real" / "loop").symlink_to(root)
    assert open_contents(root).for_training().ids == ["linked/2.png", "real/1.png"]


def test_training_uses_the_train_split_alone_and_says_so(folder, capsys):
    dataset = open_contents(folder("Train/a/1.png", "val/a/2.png", "test/b/3.png"))
    assert dataset.for_training().ids == ["Train/a/1.png"]
    assert "alone" in capsys.readouterr().err
    assert dataset.held_out().labels() == ["b"]


def test_train_can_be_a_class(folder):
    dataset = open_contents(folder("bus/1.png", "train/2.png"))
    assert dataset.for_training().labels() == ["bus", "train"]
    assert dataset.held_out() is None


@pytest.mark.parametrize(
    "keys",
    [("images", "labels"), ("X", "y"), ("arr_0", "arr_1"), ("x_train", "y_train"),
     ("train_images", "train_labels")],
)  # fmt: skip
def test_npz_keys_in_common_use(tmp_path, pixels, keys):
    np.savez(tmp_path / "a.npz", **{keys[0]: pixels, keys[1]: np.arange(24.0)[:, None] % 2})
    source = open_contents(tmp_path / "a.npz").for_training()
    np.testing.assert_array_equal(read(source), pixels)
    assert source.labels() == ["0", "1"] * 12


def test_npz_splits_do_not_share_a_cache(tmp_path, pixels):
    np.savez(tmp_path / "a.npz", x_train=pixels[:12], x_test=pixels[12:])
    dataset = open_contents(tmp_path / "a.npz")
    np.testing.assert_array_equal(read(dataset.for_training()), pixels[:12])
    np.testing.assert_array_equal(read(dataset.held_out()), pixels[12:])


@pytest.mark.parametrize("dtype", ["uint8", ">u2", "int64", "float64"])
def test_npy_keeps_its_values(tmp_path, pixels, dtype):
    np.save(tmp_path / "a.npy", np.asfortranarray(pixels[..., 0].astype(dtype)))
    source = open_contents(tmp_path / "a.npy").for_training()
    np.testing.assert_array_equal(read(source, channels=1), pixels[..., :1])


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((5, 3, 16, 16), "channels last"), ((16, 16, 3), "one image"), ((5, 64), r"\(N, H, W\)"),
     ((0, 8, 8), "none of these 0")],
)  # fmt: skip
def test_arrays_that_would_be_misread_are_refused(shape, cause):
    with pytest.raises(HarmonicsError, match=cause):
        open_contents(np.zeros(shape))


def write_parquet(path, images, labels):
    def cell(image):
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "PNG")
        return {"bytes": buffer.getvalue(), "path": None}

    features = {"img": {"_type": "Image"}, "label": {"names": ["cat", "dog"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"img": [cell(image) for image in images], "label": labels}, metadata=metadata)
    path.parent.mkdir(exist_ok=True)
    pq.write_table(table, path, row_group_size=2)


def test_parquet_shards_splits_and_class_names(tmp_path, pixels):
    write_parquet(tmp_path / "data" / "train-00001-of-00002.parquet", pixels[3:5], [1, -1])
    write_parquet(tmp_path / "data" / "train-00000-of-00002.parquet", pixels[:3], [0, 1, 0])
    write_parquet(tmp_path / "data" / "test-00000-of-00001.parquet", pixels[5:7], [1, 1])
    dataset = open_contents(tmp_path)
    training = dataset.for_training()
    np.testing.assert_array_equal(read(training), pixels[:5])
    assert training.labels() == ["cat", "dog", "cat", "dog", None]
    assert training.ids[3] == "data/train-00001-of-00002.parquet:0"
    np.testing.assert_array_equal(read(dataset.held_out()), pixels[5:7])


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.parquet", "a.pdf"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 not what the suffix says"])
def test_damaged_containers_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HarmonicsError, match=f"{name} is damaged|Cannot read.*{name}"):
        open_contents(tmp_path / name)


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    """The folder of named data sets, with any real download made to fail."""

    def refuse(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for module in (datasets.cifar, datasets.mnist):
        monkeypatch.setattr(module, "download_and_extract_archive", refuse)
    return tmp_path / "datasets"


@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_cifar_by_name(name, downloads, rng, monkeypatch):
    spec = getattr(datasets, name.upper())
    folder = downloads / spec.base_folder
    folder.mkdir(parents=True)
    planes = rng.integers(0, 256, (2, 3, 32, 32), dtype=np.uint8)
    batch = {"data": planes.reshape(2, -1), "labels": [1, 0]}
    for file_name, _ in spec.train_list + spec.test_list:
        (folder / file_name).write_bytes(pickle.dumps(batch))
    (folder / spec.meta["filename"]).write_bytes(pickle.dumps({spec.meta["key"]: ["a", "b"]}))
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)

    dataset = open_contents(name)
    assert len(dataset.for_training().ids) == 2 * len(spec.train_list)
    np.testing.assert_array_equal(read(dataset.held_out(), 32), np.moveaxis(planes, 1, -1))
    assert dataset.held_out().labels() == ["b", "a"]


def test_fashion_mnist_by_name(downloads, rng):
    folder = downloads / "FashionMNIST" / "raw"
    folder.mkdir(parents=True)
    images = rng.integers(0, 256, (2, 28, 28), dtype=np.uint8)
    for part in ("train", "t10k"):
        header = struct.pack(">4I", 0x803, *images.shape)
        (folder / f"{part}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I2B", 0x801, 2, 8, 1))
    source = open_contents("fashion-mnist").for_training()
    np.testing.assert_array_equal(read(source, 28, 1)[..., 0], images)
    assert source.labels() == ["Bag", "Trouser"]


def test_a_failed_download_says_where_the_files_go(downloads):
    with pytest.raises(HarmonicsError, match=f"(?s)no network.*{downloads}"):
        open_contents("cifar10")
