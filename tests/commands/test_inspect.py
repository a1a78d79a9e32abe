import json
import shutil

import numpy as np
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.cli import main


@pytest.fixture
def root(tmp_path, pixels, save_image):
    root = tmp_path / "data"
    for name, image in {
        "train/a/1.png": pixels[0],
        "train/a/2.png": pixels[1, :8, :, 0].astype(np.uint16) * 16,
        "train/b/3.png": np.dstack([pixels[2], pixels[3, ..., 0]]),
        "test/b/4.bmp": pixels[0],
    }.items():
        save_image(root / name, image)
    (root / "train" / "b" / "[bold]5.jpg").write_bytes(b"")
    (root / "notes.docx").write_bytes(b"")
    return root


def test_everything_is_counted(root, capsys):
    assert main(["inspect", str(root), "--json"]) == 0
    census = json.loads(capsys.readouterr().out)
    expected = {
        "images": 4,
        "splits": {"train": 3, "test": 1},
        "sizes": {"16x16": 3, "16x8": 1},
        "channels": {"3": 3, "1": 1},
        "depths": {"8-bit": 3, "16-bit": 1},
        "transparent": 1,
        "classes": {"a": 2, "b": 2},
        "duplicates": [["test/b/4.bmp", "train/a/1.png"]],
        "duplicates_across_splits": 1,
        "duplicates_across_classes": 1,
        "unreadable": [{"id": "train/b/[bold]5.jpg", "reason": "it is empty"}],
        "left_out": ["notes.docx"],
    }
    assert {key: census[key] for key in expected} == expected
    assert main(["inspect", str(root)]) == 0
    assert "train/b/[bold]5.jpg: it is empty" in capsys.readouterr().out


def test_the_sheet_shows_each_image_beside_its_views(pixels, tmp_path):
    nh.inspect(pixels[:1], augment=lambda images: 1 - images, out=tmp_path / "views.png")
    sheet = np.asarray(Image.open(tmp_path / "views.png"))
    image, first, second = (sheet[34:146:7, left : left + 112 : 7] for left in (16, 130, 244))
    np.testing.assert_array_equal([image, 255 - first, 255 - second], [pixels[0]] * 3)


def test_a_folder_of_nothing_but_damage_is_still_described(root):
    shutil.rmtree(root / "test")
    for path in root.rglob("*.png"):
        path.write_bytes(b"junk")
    census = nh.inspect(root)
    assert (census["images"], len(census["unreadable"]), census["contact_sheet"]) == (0, 4, None)


def test_the_sheet_is_kept_out_of_the_data(root):
    with pytest.raises(nh.HarmonicsError, match="taken for data"):
        nh.inspect(root, out=root / "views.png")
