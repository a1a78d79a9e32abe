import json
import shutil
import subprocess
import sys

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
    summary = json.loads(capsys.readouterr().out)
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
    assert {key: summary[key] for key in expected} == expected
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
    summary = nh.inspect(root)
    assert (summary["images"], len(summary["unreadable"]), summary["contact_sheet"]) == (0, 4, None)


def test_the_sheet_is_kept_out_of_the_data(root):
    with pytest.raises(nh.HarmonicsError, match="taken for data"):
        nh.inspect(root, out=root / "views.png")


def test_json_needs_no_torch_unless_a_sheet_is_asked_for(root, tmp_path, capsys):
    program = (
        "import sys; from neural_harmonics.cli import main\n"
        "assert main(['inspect', sys.argv[1], '--json']) == 0 and 'torch' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", program, root], capture_output=True, check=True)
    assert json.loads(printed.stdout) == {**nh.inspect(root), "contact_sheet": None}
    for flags in (["--draw", "true"], ["--out", str(tmp_path / "sheet.png")]):
        assert main(["inspect", str(root), "--json", *flags]) == 0
        assert Image.open(json.loads(capsys.readouterr().out)["contact_sheet"]).width > 300
