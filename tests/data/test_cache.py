import os

import numpy as np
import pytest
from PIL import Image

from neural_harmonics import HarmonicsError
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.dataset import Dataset
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.formats import opening
from neural_harmonics.data.formats.common import ReadOptions
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.scan import log_findings, scan_headers
from neural_harmonics.files import cache_root


@pytest.fixture
def root(tmp_path, pixels, save_image, monkeypatch):
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path / "cache"))
    for i, image in enumerate(pixels):
        save_image(tmp_path / "data" / f"{i:02}.bmp", image)
    return tmp_path / "data"


def decoded(root):
    source = open_contents(root).for_training()
    result = ImageCache(source).decode(DecodeSpec(16, 3))
    log_findings(source, result.index)
    return result


def test_a_second_run_maps_the_pixels_and_opens_no_image(root, pixels, monkeypatch):
    decoded(root)
    monkeypatch.delattr(Image, "open")
    again = decoded(root).pixels
    assert isinstance(again.base, np.memmap)
    np.testing.assert_array_equal(again, pixels)


def test_splits_that_are_read_together_share_their_headers(root, pixels, save_image, monkeypatch):
    for split in ("train", "test"):
        save_image(root / "set" / split / "a.png", pixels[0])
        (root / "set" / split / "b.png").write_bytes(b"")
    contents = open_contents(root / "set")
    expected = scan_headers(contents.whole(), ReadOptions())
    assert [row for row, _ in expected.unreadable] == [1, 3]
    for split in contents.splits.values():
        ImageCache(split).scan_headers(ReadOptions())
    monkeypatch.delattr(Image, "open")
    assert ImageCache(contents.whole()).scan_headers(ReadOptions()) == expected


def test_images_in_memory_are_scanned_once_whatever_their_labels(pixels, monkeypatch):
    dataset = Dataset(pixels, np.arange(len(pixels)) % 2)
    first = ImageCache(dataset.open().contents.whole()).scan_headers(ReadOptions())
    monkeypatch.delattr(opening, "open_pixels")
    assert ImageCache(dataset.open().contents.whole()).scan_headers(ReadOptions()) == first


def test_a_change_that_keeps_size_and_time_is_noticed(root, pixels, save_image):
    decoded(root)
    before = (root / "03.bmp").stat()
    save_image(root / "03.bmp", pixels[0])
    os.utime(root / "03.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(decoded(root).pixels[3], pixels[0])
    assert len(list(cache_root().rglob("*.pixels"))) == 1


def test_added_and_removed_files_are_noticed(root, pixels, save_image):
    decoded(root)
    (root / "00.bmp").unlink()
    save_image(root / "99.bmp", pixels[0])
    np.testing.assert_array_equal(decoded(root).pixels, np.roll(pixels, -1, axis=0))


def test_order_holds_across_many_threads_tasks(rng):
    many = rng.integers(0, 256, (3000, 16, 16, 3), dtype=np.uint8)
    np.testing.assert_array_equal(decoded(many).pixels, many)


def test_unreadable_files_are_named_on_every_run_and_never_replaced(root, pixels, capsys):
    (root / "02.bmp").write_bytes(b"")
    (root / "05.bmp").write_bytes((root / "05.bmp").read_bytes()[:300])
    (root / "broken.png").symlink_to("nowhere")
    for _ in range(2):
        result = decoded(root)
        np.testing.assert_array_equal(result.pixels, np.delete(pixels, [2, 5], axis=0))
        assert result.index.rows[:5].tolist() == [0, 1, 3, 4, 6]
        notice = capsys.readouterr().err
        assert all(text in notice for text in ["3 of the 25", "02.bmp", "05.bmp", "broken.png"])


def test_too_many_unreadable_files_are_refused(root):
    for i in range(6):
        (root / f"{i:02}.bmp").write_bytes(b"")
    with pytest.raises(HarmonicsError, match="6 of the 24"):
        decoded(root)


def test_one_colour_image_makes_the_set_colour(tmp_path, pixels, save_image):
    for i, image in enumerate([*pixels[..., 0], pixels[0]]):
        save_image(tmp_path / f"{i:02}.png", image)
    assert (
        ImageCache(open_contents(tmp_path).for_training()).scan_headers(ReadOptions()).channels == 3
    )


def test_a_passing_failure_is_not_remembered(tmp_path, pixels, save_image, monkeypatch):
    for number, image in enumerate(pixels[:3]):
        save_image(tmp_path / f"{number}.png", image)
    open_picture = opening.open_picture

    def short_of_memory(file, *arguments):
        if file.name.endswith("1.png"):
            raise MemoryError
        return open_picture(file, *arguments)

    def images():
        return ImageCache(open_contents(tmp_path).whole()).decode(DecodeSpec(16, 3))

    with monkeypatch.context() as patch:
        patch.setattr(opening, "open_picture", short_of_memory)
        assert images().index.unreadable == [(1, "there was too little memory to read it")]
    np.testing.assert_array_equal(images().pixels, pixels[:3])


@pytest.mark.parametrize("suffix", [".pixels", ".index", ".json"])
def test_a_truncated_entry_is_rebuilt(tmp_path, pixels, suffix, monkeypatch):
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path / "cache"))
    np.save(tmp_path / "a.npy", pixels)
    source = open_contents(tmp_path / "a.npy").whole()
    ImageCache(source).decode(DecodeSpec(16, 3))
    (entry,) = (tmp_path / "cache").rglob(f"*{suffix}")
    entry.write_bytes(entry.read_bytes()[:-9])
    np.testing.assert_array_equal(ImageCache(source).decode(DecodeSpec(16, 3)).pixels, pixels)
