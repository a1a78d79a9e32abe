"""An archive gives what its folder gives."""

import io
import os
import stat
import tarfile
import zipfile

import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.data.opening import open_contents

FOLDERS = ["train", "test", "val", "cat", "Käfer", "猫 1", "no_label", "images", ".store", "masks"]
FILES = [
    "{}.png",
    "{}.JPG",
    "é {}.v2.png",
    "{}_mask.png",
    ".{}.png",
    "._{}.png",
    "{}.txt",
    "{}.cls",
]


class Unflagged(zipfile.ZipInfo):
    """A name without the flag for UTF-8, as the zip tools of macOS and Linux write it."""

    encoding = "utf-8"

    def _encodeFilenameFlags(self):
        return self.filename.encode(self.encoding), self.flag_bits


def pack(root, kind):
    """Pack a folder, and keep its links as links."""
    path = root.with_name(f"{root.name}.{kind}")
    if kind == "tar":
        with tarfile.open(path, "w") as archive:
            archive.add(root, ".")
        return path
    with zipfile.ZipFile(path, "w") as archive:
        for folder, folders, files in os.walk(root):
            for file in (root / folder / name for name in folders + files):
                entry = Unflagged(file.relative_to(root).as_posix())
                if file.is_symlink():
                    entry.external_attr = stat.S_IFLNK << 16
                    archive.writestr(entry, str(file.readlink()))
                elif file.is_file():
                    archive.writestr(entry, file.read_bytes())
    return path


def grow(root, rng, save_image):
    """Write a random tree, with clutter, a run and links of every kind."""
    save_image(root / "first.png", np.zeros((8, 8), np.uint8))
    tops = ["train", "test"] if rng.random() < 0.5 else ["."]
    folders = [root.joinpath(rng.choice(tops), *rng.choice(FOLDERS, n)) for n in (0, 1, 1, 1, 2, 3)]
    files = []
    for _ in range(24):
        name = rng.choice(FILES[: 7 + (rng.random() < 0.1)]).format(rng.integers(4))
        files.append(file := folders[rng.integers(len(folders))] / name)
        image = rng.integers(0, 256, (8, 8, 3), dtype=np.uint8) * ("mask" not in str(name))
        save_image(file, image, format="PNG")
        if name.endswith(".cls"):
            file.write_text(rng.choice(["a", "b", "-1"]))
    if rng.random() < 0.3:
        for name in ("config.yaml", "untrained.safetensors"):
            (files[0].parent / name).touch()
    for number in range(5):
        target, folder = files[rng.integers(24)], files[rng.integers(24)].parent
        (folder / f"hard{number}{target.suffix}").hardlink_to(target.resolve())
        target = [target, target.parent, folder / "gone.png"][rng.integers(3)]
        link = folder / f"soft{number}{target.suffix}"
        link.symlink_to(os.path.relpath(target, folder))
        files[number] = link if link.is_file() else root / "first.png"


def understood(data):
    contents = open_contents(data)
    splits = {name: (list(s.ids), s.labels()) for name, s in contents.splits.items()}
    return splits, contents.left_out, contents.doubts


@pytest.mark.parametrize("seed", range(25))
def test_a_random_tree_and_its_archives_agree(tmp_path, save_image, seed):
    grow(root := tmp_path / "data", np.random.default_rng(seed), save_image)
    files = list(open_contents(root).whole().images())
    contents = [file.read_bytes() if file.exists() else None for file in files]
    for archive in (pack(root, "zip"), pack(root, "tar")):
        assert understood(archive) == understood(root)
        members = open_contents(archive).whole().images()
        assert [m.whole() if hasattr(m, "whole") else None for m in members] == contents


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_no_link_leads_out_of_an_archive(tree, tmp_path, pixels, save_image, kind, capsys):
    root, outside = tree("a/1.png"), save_image(tmp_path / "outside/2.png", pixels[0])
    links = {"2.png": outside, "3.png": "../../outside/2.png", "4.png": "4.png", "5.png": "b/2.png"}
    for name, target in (links | {"b": outside.parent}).items():
        (root / "a" / name).symlink_to(target)
    summary = nh.inspect(pack(root, kind), draw=False)
    assert (summary["images"], len(summary["unreadable"])) == (1, 4)
    assert all("the archive does not hold" in image["reason"] for image in summary["unreadable"])
    assert "a/b (a link to" in capsys.readouterr().err


def test_nor_does_a_hard_link_or_a_name(tree, tmp_path, capsys):
    file = tree("1.png") / "1.png"
    with tarfile.open(path := tmp_path / "t.tar", "w") as archive:
        archive.add(file, "1.png")
        archive.add(file, "../2.png")
        for name, target in [("3.png", str(file)), ("4.png", "data/1.png")]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.LNKTYPE, target
            archive.addfile(link, io.BytesIO())
    summary = nh.inspect(path, draw=False)
    assert [image["id"] for image in summary["unreadable"]] == ["3.png", "4.png"]
    assert summary["images"] == 1
    assert "../2.png" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "encoding"), [("Käfer", "cp437"), ("猫", "shift_jis")])
def test_names_that_are_not_utf8_are_refused(tree, monkeypatch, name, encoding):
    monkeypatch.setattr(Unflagged, "encoding", encoding)
    with pytest.raises(nh.HarmonicsError, match=r"names in .*data\.zip are not UTF-8"):
        open_contents(pack(tree(f"{name}/1.png"), "zip"))


def test_a_container_in_an_archive_is_to_be_unpacked(tree):
    with pytest.raises(nh.HarmonicsError, match=r"Unpack data\.zip first"):
        open_contents(pack(tree("train.parquet"), "zip"))
