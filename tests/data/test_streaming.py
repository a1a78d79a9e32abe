import io
import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import neural_harmonics as nh
from neural_harmonics.data.cache import ImageCache
from neural_harmonics.data.decoding import DecodeSpec
from neural_harmonics.data.opening import open_contents
from neural_harmonics.data.sources import parquet
from neural_harmonics.files import cache_root


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path / "cache"))


def streamed(data):
    return ImageCache(open_contents(data).for_training(), True).decode(DecodeSpec(16, 3)).pixels


@pytest.mark.usefixtures("no_report")
def test_streaming_trains_the_same_weights_and_stores_no_pixels(trained, colours, tmp_path):
    nh.train(colours, tmp_path / "run", config=trained / "config.yaml", stream=True)
    ours, cached = (run / "encoder.safetensors" for run in (tmp_path / "run", trained))
    assert ours.read_bytes() == cached.read_bytes()
    assert not list(cache_root().rglob("*.pixels"))


def test_frames_and_skipped_files_keep_their_places(pixels, save_image, tmp_path):
    first, *rest = map(Image.fromarray, pixels[1:4])
    save_image(tmp_path / "data" / "a.png", pixels[0])
    (tmp_path / "data" / "b.png").write_bytes(b"")
    save_image(tmp_path / "data" / "c.tif", first, save_all=True, append_images=rest)
    images, order = streamed(tmp_path / "data"), np.array([3, 0, 2, 1])
    np.testing.assert_array_equal(images[order], pixels[order])
    save_image(tmp_path / "data" / "a.png", pixels[9])
    with pytest.raises(nh.HarmonicsError, match=r"a\.png changed during the run"):
        images[order]


def test_parquet_is_shuffled_so_that_an_epoch_reads_each_row_group_once(
    pixels, rng, tmp_path, monkeypatch
):
    files = [io.BytesIO() for _ in pixels]
    for image, file in zip(pixels, files, strict=True):
        Image.fromarray(image).save(file, "BMP")
    for shard, part in enumerate([files[:10], files[10:]]):
        table = pa.table({"image": [{"bytes": file.getvalue()} for file in part]})
        pq.write_table(table, tmp_path / f"{shard}.parquet", row_group_size=3)
    read, reads = pq.ParquetFile.read_row_group, []
    monkeypatch.setattr(pq.ParquetFile, "read_row_group", lambda *a: reads.append(a) or read(*a))
    monkeypatch.setattr(parquet, "_BYTES_HELD", 9 * 1000)

    images = streamed(tmp_path)
    order = images.shuffled(rng)
    assert sorted(order) == list(range(24)) != list(order)
    for batch in order.reshape(-1, 4):
        np.testing.assert_array_equal(images[batch], pixels[batch])
    assert len(reads) == 9
    assert 1 < len(images._source._held) < 9


def test_a_cache_that_cannot_fit_is_refused_before_decoding(colours, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(nh.HarmonicsError, match=r"has 1\.0 kB free. Pass --stream"):
        nh.train(colours, tmp_path / "run", steps=1)
