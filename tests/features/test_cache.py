import shutil
import sqlite3
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

import neural_harmonics as nh
from neural_harmonics.features import cache as cache_module
from neural_harmonics.features.cache import FeatureCache
from neural_harmonics.features.extraction import FeatureExtractor
from neural_harmonics.files import cache_root

pytestmark = pytest.mark.usefixtures("no_report", "quick_scores")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARMONICS_CACHE", str(tmp_path / "cache"))


def sums(pixels):
    return pixels.reshape(len(pixels), 64, -1).sum(2, dtype=np.float32)


def numbered(start, stop):
    return np.arange(start, stop, dtype=np.float32)[:, None, None, None] + np.zeros(
        (8, 8, 1), np.float32
    )


def test_only_new_and_changed_images_are_embedded(run, pixels, tmp_path, save_image, computed):
    paths = [
        save_image(tmp_path / "data" / f"{i:02}.png", image) for i, image in enumerate(pixels[:13])
    ]
    embed = partial(nh.embed, run, tmp_path / "data", tmp_path / "e.npy", overwrite=True)
    first = embed()
    assert computed() == 13
    np.testing.assert_array_equal(embed(), first)
    assert computed() == 0
    paths += [save_image(tmp_path / "data" / f"{i}.png", pixels[i]) for i in range(13, 23)]
    save_image(paths[0], pixels[23])
    features = embed()
    assert computed() == 11
    np.testing.assert_allclose(features, nh.load(run).embed(paths), atol=1e-4)


def test_commands_share_it(run, colours, tmp_path, computed):
    nh.embed(run, colours, tmp_path / "e.npy")
    assert computed() == 48
    nh.probe(run, colours)
    assert computed() == 48  # The network before training.
    nh.probe(run, colours), nh.predict(run, colours)
    assert computed() == 0


def test_whatever_changes_the_features_changes_the_key(
    run, timm_folder, pixels, tmp_path, computed
):
    def embeds(encoder, **options):
        nh.embed(
            encoder, pixels, tmp_path / "e.npy", overwrite=True, precision="float32", **options
        )
        return computed()

    other = shutil.copytree(run, tmp_path / "other")
    shutil.copy(other / "untrained.safetensors", other / "encoder.safetensors")
    assert [
        embeds(run),
        embeds(other),
        embeds(timm_folder),
        embeds(timm_folder, image_size=40),
    ] == [24] * 4
    layers = [{"layer": "projector"}, {"layer": "harmonics"}, {"layer": "harmonics", "dims": 2}]
    assert [embeds(run, **layer) for layer in layers] == [24, 24, 0]
    assert [embeds(shutil.move(run, tmp_path / "moved")), embeds(nh.load(other))] == [0, 0]


def test_a_stopped_embed_goes_on_from_where_it_was(run, rng, tmp_path, computed, monkeypatch):
    images = rng.integers(0, 256, (1100, 16, 16, 3), dtype=np.uint8)
    compute = FeatureExtractor.embed_batch

    def stopping(self, pixels, cache):
        if len(pixels) < 1024:
            raise KeyboardInterrupt
        return compute(self, pixels, cache)

    with monkeypatch.context() as patch:
        patch.setattr(FeatureExtractor, "embed_batch", stopping)
        with pytest.raises(KeyboardInterrupt):
            nh.embed(run, images, tmp_path / "e.npy")
    assert computed() == 1024
    assert len(nh.embed(run, images, tmp_path / "e.npy")) == 1100
    assert computed() == 76


def test_processes_that_share_it_and_are_killed_leave_it_right(tmp_path):
    program = """
import itertools, sys, numpy as np
from neural_harmonics.features import cache
cache._SECONDS_BETWEEN_WRITES = -1
with cache.FeatureCache() as features:
    for start in itertools.count(0, 50):
        pixels = np.arange(start, start + 50, dtype="f4").repeat(64).reshape(-1, 8, 8, 1)
        features.features("sums", pixels, lambda x: x.reshape(len(x), 64))
        print(flush=True)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    for process in [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(2)]:
        assert all(process.stdout.readline() for _ in range(20))
        process.kill()
        assert process.communicate()[1] == b""
    with FeatureCache() as cache:
        found = cache.features("sums", numbered(0, 1000), lambda _: pytest.fail("Rows were lost."))
    np.testing.assert_array_equal(found, sums(numbered(0, 1000)))


def test_past_its_limit_the_oldest_rows_go(monkeypatch):
    monkeypatch.setenv("HARMONICS_FEATURES_GB", "0.0002")
    for start in range(0, 3000, 100):
        with FeatureCache() as cache:
            cache.features("sums", numbered(start, start + 100), sums)
    assert 150_000 < next(cache_root().glob("features*")).stat().st_size < 260_000
    with FeatureCache() as cache:
        cache.features("sums", numbered(2600, 3000), lambda _: pytest.fail("New rows went."))
        assert not cache.features("sums", numbered(0, 100), lambda x: 0 * sums(x)).any()


def test_a_limit_of_0_writes_nothing_and_a_damaged_file_costs_only_a_warning(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setenv("HARMONICS_FEATURES_GB", "0")
        with FeatureCache() as cache:
            cache.features("sums", numbered(0, 9), sums)
    assert not cache_root().exists()
    cache_root().mkdir()
    (cache_root() / cache_module._FILE).write_bytes(b"not a database" * 99)
    with FeatureCache() as cache:
        np.testing.assert_array_equal(
            cache.features("sums", numbered(0, 9), sums), sums(numbered(0, 9))
        )
    assert capsys.readouterr().err.count("not being cached") == 1


def test_a_large_batch_suits_an_sqlite_that_takes_999_variables(capsys):
    with FeatureCache() as cache:
        expected = cache.features("a", numbered(0, 2100), sums)
    with FeatureCache() as cache:
        cache._database.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        found = cache.features("a", numbered(0, 2100), lambda _: pytest.fail("not cached"))
    np.testing.assert_array_equal(found, expected)
    assert not capsys.readouterr().err
