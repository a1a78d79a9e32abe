import importlib.util
import os

import numpy as np
import pillow_heif
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.cli import main
from neural_harmonics.data.labels.joining import open_labelled
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.options import DataOptions
from neural_harmonics.data.sources.splits import split_word

# Each folder, and the split and class that its images should get.
LAYOUTS = {
    "doubled": "seg_train/seg_train/a=train:a seg_train/seg_train/b=train:b "
    "seg_test/seg_test/a=test:a seg_test/seg_test/b=test:b seg_pred/seg_pred=seg_pred:",
    "wrapped": "pets/v2/train/a=train:a pets/v2/train/b=train:b pets/v2/valid/a=valid:a",
    "joined": "TrainingSet/a=training:a TrainingSet/b=training:b evaldata/b=eval:b",
    "numbered": "train2017=train: val2017=val: test2017=test:",
    "products": "nut/train/good=train:good nut/test/good=test:good nut/test/crack=test:crack "
    "tile/train/good=train:good tile/test/stain=test:stain",
    "class first": "cat/train=train:cat cat/test=test:cat dog/train=train:dog dog/test=test:dog",
    "holders": "train/n1/images=train:n1 train/n2/images=train:n2 val/images=val:",
    "one class to train": "train/good/x=train:good test/good=test:good test/bad=test:bad",
    "a variant": "TRAIN/a=TRAIN:a TEST/a=TEST:a TEST_SIMPLE/a=TEST_SIMPLE:a",
    "no training split": "val/a=val:a val/b=val:b test/a=test:a",
    "wrapped classes": "archive/PetImages/Cat=:Cat archive/PetImages/Dog=:Dog",
    "some labelled": "labelled/a=:a labelled/b=:b unlabelled=:",
    "parts": "images_001/images=: images_002/images=:",
    "mere letters": "contest=:contest trainer=:trainer valley=:valley testis=:testis",
    "things": "bullet_train=:bullet_train test_tube=:test_tube cat=:cat dog=:dog",
    "numbered classes": "0=:0 1=:1 10=:10",
    "one class": "cat=:cat",
}


def understood(root, **options):
    splits = open_contents(root, DataOptions(**options)).splits
    return {
        image_id.rpartition("/")[0]: f"{split}:{label or ''}"
        for split, source in splits.items()
        for image_id, label in zip(source.ids, source.labels(), strict=True)
    }


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_splits_and_classes(tree, layout):
    expected = dict(entry.split("=") for entry in layout.split())
    assert understood(tree(" ".join(f"{folder}/1.png" for folder in expected))) == expected


def test_a_name_with_both_splits_in_it_names_neither():
    assert [*map(split_word, ["train_test_split", "train_val", "TestSet"])] == [
        None,
        "train",
        "test",
    ]


def test_a_doubtful_split_is_said_and_an_option_settles_it(tree):
    root = tree("train/a/1.png train/b/1.png more/a/1.png")
    assert "--splits true" in open_contents(root).doubts[0]
    assert understood(root, splits=True) == {
        "more/a": "more:a",
        "train/a": "train:a",
        "train/b": "train:b",
    }
    tree("test/a/1.png")
    assert set(understood(root, splits=False).values()) == {":more", ":train", ":test"}


def test_classes_below_patients(tree):
    root = tree("p1/0/1.png p1/1/1.png p2/0/1.png p2/1/1.png")
    assert "--class-depth 2" in open_contents(root).doubts[0]
    assert open_contents(root, DataOptions(class_depth=2)).whole().labels() == ["0", "1", "0", "1"]


def test_a_train_split_of_one_class_offers_the_test_split(tree):
    root = tree("train/good/1.png test/good/1.png test/crack/1.png")
    with pytest.raises(nh.HarmonicsError, match=f"Give {root / 'test'} alone as DATA"):
        open_labelled(root).split()


@pytest.mark.parametrize(
    "names",
    [
        "a/1.png !a/1_mask.png !a/1_mask_1.png b/2.jpg !b/2-seg.png",
        "images/1.jpg images/2.jpg !masks/1.png !masks/2.png",
        "train/good/1.png test/bad/1.png !ground_truth/bad/1_mask.png",
        "JPEGImages/1.jpg !SegmentationClass/1.png !annotations/trimaps/1.png",
        "training/images/21_training.tif !training/1st_manual/21_manual1.gif",
        "a/1.jpg !a/1.png b/2.tif !b/2.png",
        "mask/1.png no_mask/1.png face/1.png",
    ],
)
def test_masks_are_left_out_and_counted(tree, names):
    root, files = tree(names), names.split()
    summary = nh.inspect(root, draw=False)
    assert summary["left_out"] == sorted(name[1:] for name in files if name[0] == "!")
    assert summary["images"] == sum(name[0] != "!" for name in files)
    assert nh.inspect(root, draw=False, keep_masks=True)["images"] == len(files)


@pytest.mark.parametrize("ending", ["_superpixels", "-instances", ".parts", "_label"])
def test_a_file_named_after_an_image_is_judged_by_its_pixels(tree, rng, save_image, ending):
    root = tree(" ".join(f"p{n}.jpg p{n}{ending}.png" for n in (1, 2, 10)))
    assert len(nh.Dataset(root)) == 6
    for n in (1, 2, 10):
        regions = rng.integers(0, 256, (6, 6, 3), dtype=np.uint8).repeat(8, 0).repeat(8, 1)
        save_image(root / f"p{n}{ending}.png", regions)
    assert nh.Dataset(root).ids == ["p1.jpg", "p10.jpg", "p2.jpg"]


def test_photographs_among_masks_or_on_white_are_kept(tree, rng, save_image):
    root = tree("0.jpg 0_label.jpg 1.jpg !1_label.png")
    side = np.pad(rng.integers(0, 256, (64, 4), dtype=np.uint8), 30, constant_values=255)
    save_image(root / "0_side.png", side)
    assert nh.Dataset(root).ids == ["0.jpg", "0_label.jpg", "0_side.png", "1.jpg"]


def test_drawings_of_masks_are_a_class(tree):
    assert open_contents(tree("!mask/1.png !hat/1.png")).whole().labels() == ["hat", "mask"]


def test_exclude_may_be_repeated_and_inspect_opens_in_words(tree, capsys):
    root = tree("train/a/1.png train/b/1.png train/b/1.old.png test/a/1.png test/raw/x/1.png")
    flags = ["--exclude", "*.old.png", "--exclude", "raw/", "--exclude", "aw", "--draw", "false"]
    assert main(["inspect", str(root), *flags]) == 0
    out, err = capsys.readouterr()
    assert out.splitlines()[:3] == [
        f"{root} has 3 images, split into test (1), train (2).",
        "The classes come from 2 folder names: a, b.",
        "Left out: what --exclude matches (2).",
    ]
    assert "--exclude aw matches nothing" in err


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("c{}_{}.png", None),
        ("c{}_{}.png", r"(.*)_(red|green|blue)\.png"),
        ("{1}_c{0}.png", "(red|green|blue)_"),
        ("{1}/c{0}.png", "(red|green|blue)/"),
    ],
)
def test_a_file_for_each_band(tmp_path, pixels, save_image, decoded, name, pattern):
    for number, band in np.ndindex(3, 3):
        file = name.format(number, ["red", "green", "blue"][band])
        save_image(tmp_path / file, pixels[number, ..., band])
    (tmp_path / name.format(2, "green")).unlink()
    offered = pattern or open_contents(tmp_path).doubts[0].split('"')[1]
    images = decoded(open_contents(tmp_path, DataOptions(band_pattern=offered)).whole())
    np.testing.assert_array_equal(images.pixels, pixels[:2])
    assert list(images.ids) == ["c0.png", "c1.png"]
    assert images.index.unreadable == [(2, "it has no file for these bands: green")]


def test_numbered_bands_are_in_order_and_coarse_ones_are_enlarged(tmp_path, save_image, decoded):
    for band, side in [(2, 16), (10, 8), (9, 4)]:
        save_image(tmp_path / f"s_B{band}.tif", np.full((side, side), 100 * band, np.uint16))
    images = decoded(open_contents(tmp_path, DataOptions(band_pattern=r"_B\d+")).whole())
    np.testing.assert_array_equal(images.pixels[0], np.broadcast_to([200, 900, 1000], (16, 16, 3)))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_pipes_loops_and_closed_folders_are_named_and_passed_over(tree, capsys, monkeypatch):
    root, scandir = tree("a/1.png lost+found/2.png"), os.scandir
    os.mkfifo(root / "pipe.png")
    (root / "loop").symlink_to(root / "loop")

    def closed(path):
        if path.name == "lost+found":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", closed)
        assert open_contents(root).whole().ids == ["a/1.png"]
    err = capsys.readouterr().err
    assert all(name in err for name in ("pipe.png", "loop", "lost+found"))


def test_heic_is_read_or_else_stops_the_command(tree, decoded, monkeypatch):
    root, colour = tree("IMG_0.JPG"), (200, 60, 20)
    for number in range(8):
        pillow_heif.from_pillow(Image.new("RGB", (64, 64), colour)).save(
            root / f"IMG_{number}.HEIC"
        )
    images = decoded(open_contents(root).whole())
    assert list(images.ids[:2]) == ["IMG_0.JPG", "IMG_1.HEIC"]
    np.testing.assert_allclose(images.pixels[1:], np.broadcast_to(colour, (7, 16, 16, 3)), atol=4)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(nh.HarmonicsError, match=r"(?s)7 of the 8 .*pillow-heif"):
        open_contents(root)


def test_raw_files_count_as_lost_unless_they_have_a_copy(tree):
    root = tree(" ".join(f"{n}.jpg {n}.NEF" for n in range(8)))
    assert len(open_contents(root).whole().ids) == 8
    tree(" ".join(f"scan{n}.nii.gz" for n in range(8)))
    with pytest.raises(nh.HarmonicsError, match=r"8 of the 16 .*8 \.nii\.gz"):
        open_contents(root)


def test_folders_that_no_two_splits_share_are_doubted(tree):
    root = tree("train/aachen/1.png train/bonn/1.png val/lindau/1.png")
    assert "--class-depth 0" in open_contents(root).doubts[0]


def test_the_bands_that_a_run_remembers_must_be_there(tmp_path, pixels, save_image):
    for band in (3, 4):
        save_image(tmp_path / f"s_B{band}.png", pixels[0, ..., 0])
    remembered = {"band_pattern": r"_B(\d)", "bands": "2,3"}
    (image,) = nh.inspect(tmp_path, draw=False, **remembered)["unreadable"]
    assert image["reason"] == "it has no file for these bands: 2"
