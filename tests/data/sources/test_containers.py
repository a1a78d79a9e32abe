import io
import json
import shutil
import tarfile
import zipfile

import datasets
import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import tifffile
import torch
import torchvision
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.features.reading import read_vectors


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_tar(path, members):
    with tarfile.open(path, "w") as shard:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            shard.addfile(member, io.BytesIO(content))


def test_shards_give_their_split_and_their_class_files(tmp_path, pixels, decoded):
    for number, name in enumerate(["train-000.tar", "train-001.tar", "val-000.tar"]):
        write_tar(tmp_path / name, {"k.png": png(pixels[number]), "k.cls": b"%d\n" % number})
    training = open_contents(tmp_path).for_training()
    assert (training.ids[1], training.labels()) == ("train-001.tar/k.png", ["0", "1"])
    np.testing.assert_array_equal(decoded(training).pixels, pixels[:2])


@pytest.mark.parametrize(
    ("content", "cause"), [("é".encode("cp1252"), "not UTF-8"), (b"a" * 201, "over 200 bytes")]
)
def test_a_class_file_is_read_whole_or_refused(tmp_path, pixels, content, cause):
    files = {"a.png": png(pixels[0]), "a.cls": "é\r\n".encode("utf-8-sig")}
    write_tar(path := tmp_path / "t.tar", files)
    assert open_contents(path).for_training().labels() == ["é"]
    write_tar(path := tmp_path / "u.tar", files | {"a.cls": content})
    with pytest.raises(nh.HarmonicsError, match=rf"a\.cls is {cause}"):
        open_contents(path).for_training().labels()


@pytest.mark.parametrize(
    ("image", "file", "content", "column"),
    [
        ("input.png", "target.cls", "{}", None),
        ("png", "target.cls", "{}", None),
        ("left.v2.png", "cls", "{}", None),
        ("png", "json", '{{"Label": {}, "width": 16}}', None),
        ("input.png", "meta.json", '{{"class": {}}}', None),
        ("png", "png.json", '{{"grade": {}, "label": 7}}', "grade"),
    ],
)
def test_a_key_ends_at_its_first_dot(tmp_path, pixels, image, file, content, column):
    members = {f"v1.0/k{n}.{image}": png(pixels[n]) for n in range(3)}
    members |= {f"v1.0/k{n}.{file}": content.format(n).encode() for n in range(2)}
    write_tar(tmp_path / "000.tar", {name[5:]: content for name, content in members.items()})
    assert nh.Dataset(tmp_path, label_column=column).labels == ["0", "1", None]
    write_tar(tmp_path / "000.tar", members)
    assert nh.Dataset(tmp_path, label_column=column, class_depth=0).labels == ["0", "1", None]


def test_files_beside_the_images_that_are_in_doubt(tmp_path, pixels):
    def shard(**members):
        files = {name.replace("_", "."): content for name, content in members.items()}
        write_tar(path := tmp_path / "t.tar", files | {"a.1.png": image, "a.2.png": image})
        return path

    image = png(pixels[0])
    assert nh.Dataset(shard(a_1_cls=b"x")).labels == ["x", None]
    with pytest.raises(nh.HarmonicsError, match=r"--label-column coarse\.cls"):
        open_contents(path := shard(a_fine_cls=b"x", a_coarse_cls=b"y")).whole().labels()
    assert nh.Dataset(path, label_column="fine.cls").labels == ["x", "x"]
    assert "one of their fields: grade" in open_contents(shard(a_json=b'{"grade": 1}')).origin
    with pytest.raises(nh.HarmonicsError, match=r"a\.2\.json is damaged, or is not JSON"):
        open_contents(shard(a_1_json=b'{"label": 1}', a_2_json=b"{")).whole().labels()


def test_an_archive_for_each_class(tmp_path, pixels):
    for name in ("n01440764", "n01443537"):
        write_tar(tmp_path / f"{name}.tar", {"1.png": png(pixels[0])})
    assert open_contents(tmp_path).whole().labels() == ["n01440764", "n01443537"]


def test_a_cut_shard_and_a_compressed_one_are_refused(tree, pixels, tmp_path):
    write_tar(shard := tmp_path / "a.tar", {f"{n}.png": png(pixels[n]) for n in range(3)})
    shard.write_bytes(shard.read_bytes()[:3072])
    with pytest.raises(nh.HarmonicsError, match=r"a\.tar is damaged"):
        open_contents(shard)
    with pytest.raises(nh.HarmonicsError, match=r"Unpack data\.tar\.gz"):
        open_contents(shutil.make_archive(root := tree("1.png"), "gztar", root))


def test_hdf5_in_groups_and_in_several_files(tmp_path, pixels, decoded):
    with h5py.File(tmp_path / "one.h5", "w") as file:
        file.update(
            {"train/images": pixels[:4], "train/ans": [0, 1, 0, 1], "test/images": pixels[4:]}
        )
    dataset = open_contents(tmp_path / "one.h5", DataOptions(label_column="ans"))
    assert dataset.for_training().labels() == ["0", "1", "0", "1"]
    np.testing.assert_array_equal(decoded(dataset.held_out()).pixels, pixels[4:])
    (folder := tmp_path / "many").mkdir()
    for split in ("train", "valid"):
        for key, values in [("x", pixels[:2]), ("y", np.array([1, 0]).reshape(2, 1, 1, 1))]:
            with h5py.File(folder / f"level_2_split_{split}_{key}.h5", "w") as file:
                file[key] = values
    assert open_contents(folder).held_out().labels() == ["1", "0"]


def test_parquet_takes_its_split_from_its_folder_and_its_columns_from_options(tmp_path, pixels):
    for split, count in [("train", 3), ("test", 2)]:
        (tmp_path / split).mkdir()
        columns = {"image": [*map(png, pixels[:count])], "kind": [["a", "b"], ["a"], []][:count]}
        pq.write_table(pa.table(columns), tmp_path / split / "data-00000-of-00001.parquet")
    summary = nh.inspect(tmp_path, draw=False, label_column="kind")
    assert (summary["splits"], summary["classes"]) == ({"test": 2, "train": 3}, {"a": 4, "b": 2})


@pytest.mark.parametrize("kind", [pa.binary_view(), pa.dictionary(pa.int32(), pa.binary())])
def test_parquet_has_other_types_for_bytes(tmp_path, pixels, decoded, kind):
    table = pa.table({"image": pa.array(map(png, pixels[:2]), kind)})
    try:
        pq.write_table(table, path := tmp_path / "t.parquet")
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write the type")
    np.testing.assert_array_equal(decoded(open_contents(path).whole()).pixels, pixels[:2])


@pytest.mark.parametrize("fields", [{}, {"bytes": None}])
def test_parquet_may_give_paths_but_only_in_its_folder(tmp_path, pixels, save_image, fields):
    for number, name in enumerate(["data/a/0.png", "data/t/1.png", "data/2.png", "out.png"]):
        save_image(tmp_path / name, pixels[number])
    inside = ["a/0.png", "1.png", str(tmp_path / "data/2.png")]
    outside = ["../../out.png", "../out.png", str(tmp_path / "out.png"), "gone.png", "\0"]
    table = pa.table({"image": [{"path": path, **fields} for path in inside + outside]})
    pq.write_table(table, tmp_path / "data/t/t.parquet", row_group_size=3)
    summary = nh.inspect(tmp_path / "data", draw=False)
    assert (summary["images"], summary["left_out"]) == (3, [])
    assert ["is only a path" in image["reason"] for image in summary["unreadable"]] == [True] * 5
    source = open_contents(tmp_path / "data").whole()
    assert source.fetch([1, 0]) == [tmp_path / "data/t/1.png", tmp_path / "data/a/0.png"]
    assert tmp_path / "data/2.png" in source.files  # So the cache sees it change.


def test_labels_that_are_not_needed_stop_nothing(run, pixels, tmp_path, capsys):
    flags = np.eye(24, 3, dtype=np.uint8)
    assert nh.inspect({"x": pixels, "y": flags}, draw=False)["classes"] == dict.fromkeys("012", 1)
    assert nh.inspect({"x": pixels, "y": 7 * flags}, draw=False)["images"] == 24
    assert len(nh.embed(run, {"x": pixels, "y": 7 * flags}, tmp_path / "f.npz")) == 24
    assert "without labels" in capsys.readouterr().err


def test_stack_is_obeyed_for_volumes(rng, decoded):
    volumes = rng.integers(0, 256, (2, 8, 8, 8), dtype=np.uint8)
    assert "--stack" in nh.inspect(volumes, draw=False)["unreadable"][0]["reason"]
    assert nh.inspect(volumes, draw=False, stack="bands")["channels"] == {"8": 2}
    assert nh.inspect(volumes, draw=False, stack="images")["channels"] == {"1": 16}
    # An encoder that has eight bands goes on reading them so.
    np.testing.assert_array_equal(decoded(open_contents(volumes).whole(), 8, 8).pixels, volumes)


@pytest.mark.parametrize("transform", [None, torchvision.transforms.ToTensor(), np.asarray])
def test_a_torch_dataset(tree, decoded, transform):
    root = tree("a/1.png a/2.png b/3.png")
    folder = torchvision.datasets.ImageFolder(root, transform)
    source = open_contents(torch.utils.data.Subset(folder, [2, 0])).whole()
    assert source.labels() == ["b", "a"]
    expected = decoded(open_contents(root).whole()).pixels[[2, 0]]
    np.testing.assert_array_equal(decoded(source).pixels, expected)


def test_tensors_of_floats_keep_their_values_and_train(decoded, tmp_path, no_report):
    images = torch.randn(8, 2, 16, 16, generator=torch.Generator().manual_seed(0))
    data = torch.utils.data.TensorDataset(images, torch.arange(8) % 2)
    source = open_contents(data).whole()
    assert source.labels() == ["0", "1"] * 4
    np.testing.assert_array_equal(decoded(source, 16, 2).pixels, images.permute(0, 2, 3, 1))
    assert len(nh.train(data, tmp_path, steps=1, stream=True).embed(data)) == 8
    with pytest.raises(nh.HarmonicsError, match="cannot be indexed"):
        open_contents(torch.utils.data.DataLoader(data))


@pytest.mark.parametrize("mask", [Image.new("L", (4, 4)), torch.zeros(1, 4, 4)])
def test_a_mask_is_no_label(pixels, mask):
    with pytest.raises(nh.HarmonicsError, match=r"have shape \(4, 4\)"):
        open_contents(torch.utils.data.ConcatDataset([[(pixels[0], mask)]])).whole().labels()


def test_a_hugging_face_dataset(pixels, decoded):
    features = datasets.Features(photo=datasets.Image(), kind=datasets.ClassLabel(names=["a", "b"]))
    columns = {"photo": [*map(Image.fromarray, pixels[:4])], "kind": [1, 0, -1, 1]}
    whole = datasets.Dataset.from_dict(columns, features)
    splits = datasets.DatasetDict(train=whole.select([2, 1, 0]).with_format("torch"), test=whole)
    training = open_contents(splits).for_training()
    assert (training.ids[0], training.labels()) == ("train:0", [None, "a", "b"])
    np.testing.assert_array_equal(decoded(training).pixels, pixels[[2, 1, 0]])


def write_container(path, pixels):
    images, numbers, kind = pixels[:2, :8, :8], pixels[0, :, :3, 0] / 7, path.name
    if kind == "images.zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, image in zip(["a/1.png", "b/2.png"], images, strict=True):
                archive.writestr(zipfile.ZipInfo(name), png(image))
    elif kind == "images.tar":
        write_tar(path, {"1.png": png(images[0]), "1.cls": b"0", "2.png": png(images[1])})
    elif kind == "images.h5":
        with h5py.File(path, "w") as file:
            file.update({"images": images, "labels": [0, 1]})
    elif kind == "images.tif":
        tifffile.imwrite(path, np.hstack(pixels[:2]), tile=(16, 16), compression="zlib")
    elif kind == "images.parquet":
        pq.write_table(pa.table({"image": [*map(png, images)], "label": [0, 1]}), path)
    elif kind == "numbers.parquet":
        pq.write_table(pa.table({"a": numbers[:, 0], "b": numbers[:, 1]}), path)
    elif kind == "numbers.safetensors":
        safetensors.numpy.save_file({"x": numbers}, path)
    elif kind == "numbers.xlsx":
        book = openpyxl.Workbook()
        for row in numbers.tolist():
            book.active.append(row)
        book.save(path)
    elif kind == "labels.json":
        path.write_text(json.dumps([{"path": "0", "label": ["a"]}, {"path": "1", "label": ["b"]}]))
    elif kind.endswith(".npz"):
        np.savez_compressed(path, x=images if kind[0] == "i" else numbers, labels=[0, 1])
    else:
        np.save(path, images if kind[0] == "i" else numbers)


CONTAINERS = [
    *(f"images.{kind}" for kind in ("zip", "tar", "h5", "tif", "parquet", "npz", "npy")),
    *(f"numbers.{kind}" for kind in ("xlsx", "parquet", "safetensors", "npz", "npy")),
    "labels.json",
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CONTAINERS)
def test_a_mutated_file_is_read_or_named(name, pixels, rng, tmp_path, request):
    write_container(path := tmp_path / name, pixels)
    whole, refused = np.fromfile(path, np.uint8), 0
    for trial in range(request.config.getoption("mutations")):
        mutant = whole[: rng.integers(1, len(whole)) if trial % 4 == 0 else None].copy()
        mutant[rng.integers(len(mutant), size=trial % 8)] = rng.integers(256, size=trial % 8)
        mutant.tofile(path := tmp_path / f"{trial}{name}")
        try:
            if name.startswith("numbers"):
                read_vectors(path, {})
            elif name.startswith("labels"):
                nh.inspect(pixels[:2], labels=path, draw=False)
            else:
                refused += bool(nh.inspect(path, draw=False, tile=8)["unreadable"])
        except nh.HarmonicsError as error:
            message, refused = str(error), refused + 1
            assert path.name in message
    assert refused
