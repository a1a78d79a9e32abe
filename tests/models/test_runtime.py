"""OpenVINO beside torch: which one runs, that they agree, and what is kept between jobs."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import neural_harmonics as nh
from neural_harmonics.files import cache_root
from neural_harmonics.models import shelf
from neural_harmonics.models.graphs import engine, making, tracing
from neural_harmonics.models.graphs.library import has_bfloat16
from neural_harmonics.models.graphs.making import cosines
from neural_harmonics.models.torch_engine import TorchEngine

CPU = {"device": "cpu", "precision": "float32"}


@pytest.fixture
def images(rng):
    """Blocks of colour. There are more than fill a whole number of a graph's batches."""
    return rng.integers(0, 256, (45, 4, 4, 3), np.uint8).repeat(8, 1).repeat(8, 2)


@pytest.fixture(autouse=True)
def uncached(monkeypatch):
    monkeypatch.setenv("HARMONICS_FEATURES_GB", "0")


@pytest.fixture
def traces(monkeypatch):
    made, traced = [], tracing.traced
    monkeypatch.setattr(tracing, "traced", lambda *given: made.append(1) or traced(*given))
    return made


@pytest.mark.parametrize("model", ["vit_folder", "timm_folder", "trained"])
def test_openvino_gives_torchs_features(model, images, request):
    folder = request.getfixturevalue(model)
    ours, theirs = (nh.embed(folder, images, runtime=x, **CPU) for x in ("openvino", "torch"))
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())
    assert not np.array_equal(ours, theirs)


def test_deep_bands_with_gaps_reach_the_graph_as_they_reach_torch(timm_folder, rng):
    bands = rng.uniform(3000, 3050, (12, 20, 30, 5)).astype(np.float32)
    bands[0, :9, :9, 2] = np.nan
    options = {"fit": "pad", **CPU}
    ours, theirs = (
        nh.embed(timm_folder, bands, runtime=x, **options) for x in ("openvino", "torch")
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.usefixtures("long_jobs")
def test_only_a_long_job_makes_a_graph_and_later_jobs_need_no_torch(
    vit_folder, images, traces, monkeypatch
):
    short = nh.embed(vit_folder, images[:31], **CPU)
    assert not traces
    long = nh.embed(vit_folder, images, **CPU)
    np.testing.assert_allclose(long[:31], short, atol=1e-4)

    engine._latest.clear()
    monkeypatch.setattr("neural_harmonics.models.published_encoder.open_published", None)
    monkeypatch.setattr("neural_harmonics.models.graphs.graph.Graph.model", None)
    np.testing.assert_array_equal(nh.embed(vit_folder, images[:2], **CPU), long[:2])
    assert traces == [1]


@pytest.mark.usefixtures("long_jobs")
def test_changed_weights_get_a_graph_of_their_own(vit_folder, images, tmp_path):
    folder = shutil.copytree(vit_folder, tmp_path / "vit")
    before = nh.embed(folder, images, **CPU)
    model = transformers.AutoModel.from_pretrained(folder)
    torch.nn.init.constant_(model.layernorm.bias, 2)
    model.save_pretrained(folder)
    np.testing.assert_allclose(nh.embed(folder, images, **CPU), before + 2, atol=1e-4)

    encoder = nh.load(folder, **CPU)
    torch.nn.init.constant_(encoder.backbone.model.layernorm.bias, 5)
    np.testing.assert_allclose(encoder.embed(images), before + 5, atol=1e-4)


@pytest.mark.usefixtures("long_jobs")
@pytest.mark.parametrize("fault", ["fails", "differs", "is slower"])
def test_torch_takes_over_from_a_graph_that(fault, vit_folder, images, monkeypatch, capsys):
    expected, traced = nh.embed(vit_folder, images, runtime="torch", **CPU), tracing.traced
    if fault == "is slower":
        monkeypatch.setattr(making, "_CLEARLY_SLOWER", 0)
    else:
        last = torch.nn.ReLU() if fault == "differs" else torch.nn.Linear(1, 1)
        monkeypatch.setattr(
            tracing, "traced", lambda net, shape: traced(torch.nn.Sequential(net, last), shape)
        )
    for _ in range(2):
        np.testing.assert_array_equal(nh.embed(vit_folder, images, **CPU), expected)
    assert capsys.readouterr().err.count("So torch runs it") == (fault != "is slower")
    if fault != "is slower":
        with pytest.raises(nh.HarmonicsError, match="Leave out --runtime"):
            nh.embed(vit_folder, images, runtime="openvino", **CPU)


@pytest.mark.usefixtures("long_jobs")
def test_a_hook_of_the_users_own_keeps_torch(vit_folder, images, traces):
    encoder, seen = nh.load(vit_folder, **CPU), []
    encoder.backbone.register_forward_hook(lambda _, __, features: seen.append(len(features)))
    encoder.embed(images)
    assert (sum(seen), traces) == (len(images), [])


@pytest.mark.skipif(not has_bfloat16(), reason="needs bfloat16")
@pytest.mark.usefixtures("long_jobs")
def test_a_kept_graph_is_checked_in_bfloat16_on_each_jobs_images(vit_folder, images, monkeypatch):
    exact = nh.embed(vit_folder, images, **CPU)
    monkeypatch.setattr(TorchEngine, "__call__", None)
    rounded = nh.embed(vit_folder, images, device="cpu")
    assert 0.99 < cosines(rounded, exact).min() < 1 - 1e-6
    monkeypatch.setattr("neural_harmonics.models.runtime.LEAST_COSINE", 1.0)
    np.testing.assert_array_equal(nh.embed(vit_folder, images, device="cpu"), exact)


def test_int8_is_near_float32_and_ignores_the_other_images(vit_folder, images):
    exact = nh.embed(vit_folder, images, **CPU)
    rough = nh.embed(vit_folder, images, device="cpu", precision="int8")
    assert cosines(rough, exact).min() > 0.99
    assert 'element_type="i8"' in _graph_in_the_cache()

    shutil.rmtree(cache_root() / "models")
    engine._latest.clear()
    alone = nh.embed(vit_folder, images[7:9], device="cpu", precision="int8")
    np.testing.assert_array_equal(alone, rough[7:9])


def test_int8_is_right_on_a_processor_whose_sums_overflow(vit_folder, images, tmp_path):
    np.save(tmp_path / "images.npy", images)
    options = {"device": "cpu", "precision": "int8"}
    expected = nh.embed(vit_folder, tmp_path / "images.npy", tmp_path / "new.npy", **options)
    command = [
        "embed",
        vit_folder,
        "images.npy",
        "--out=old.npy",
        "--precision=int8",
        "--device=cpu",
    ]
    subprocess.run(
        [sys.executable, "-m", "neural_harmonics", *command],
        cwd=tmp_path,
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "OV_CPU_MAX_ISA": "AVX2"},
        check=True,
    )
    assert cosines(np.load(tmp_path / "old.npy"), expected).min() > 0.998


def test_int8_is_for_transformers_in_openvino(timm_folder, images, capsys):
    found = nh.load(timm_folder, device="cpu", precision="int8").features(images)
    assert found.fingerprint.precision != "int8"
    assert "has no int8 form" in capsys.readouterr().err
    with pytest.raises(nh.HarmonicsError, match="auto or openvino with int8"):
        nh.load(timm_folder, precision="int8", runtime="torch")


@pytest.mark.usefixtures("long_jobs")
def test_damaged_entries_are_made_again(vit_folder, images, traces):
    expected = nh.embed(vit_folder, images, **CPU)
    for entry in (cache_root() / "models").iterdir():
        content = bytearray(entry.read_bytes())
        content[len(content) * 9 // 10] ^= 0x40
        entry.write_bytes(content)
    engine._latest.clear()
    np.testing.assert_array_equal(nh.embed(vit_folder, images, **CPU), expected)
    assert traces == [1, 1]


def test_the_entries_used_longest_ago_go_first(monkeypatch):
    monkeypatch.setattr(shelf, "_MOST_BYTES", 250)
    for age, name in enumerate("ab"):
        shelf.put(bytes(100), name)
        os.utime(shelf.place(name), (age, age))
    assert shelf.take("a") == bytes(100)
    shelf.put(bytes(100), "c")
    assert [name for name in "abc" if shelf.take(name)] == ["a", "c"]


@pytest.mark.usefixtures("with_graphs", "no_report", "quick_scores")
@pytest.mark.parametrize("fault", ["missing", "cut short", "changed", "of another encoder"])
def test_a_run_predicts_alike_if_its_graph_is(fault, vit_folder, run, colours, tmp_path):
    nh.fit(colours, own := tmp_path / "run", encoder=vit_folder, **CPU)
    expected = nh.predict(own, colours, device="cpu")["probabilities"]
    content = bytearray((graph := own / "graph.safetensors").read_bytes())
    if fault == "of another encoder":
        nh.fit(colours, run, encoder=run, **CPU)
        content = bytearray((run / graph.name).read_bytes())
    content[-5000] ^= 0x40 * (fault == "changed")
    graph.write_bytes(content[:-9] if fault == "cut short" else content)
    if fault == "missing":
        graph.unlink()
    shutil.rmtree(cache_root() / "models")
    engine._latest.clear()
    found = nh.predict(own, colours, device="cpu")["probabilities"]
    np.testing.assert_allclose(found, expected, atol=1e-4)


def _graph_in_the_cache():
    contents = (entry.read_bytes() for entry in (cache_root() / "models").iterdir())
    return next(x for x in contents if b"is_int8" in x[:400]).decode(errors="ignore")
