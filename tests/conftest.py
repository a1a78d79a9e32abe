import logging
import multiprocessing
import os
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

import neural_harmonics as nh
from neural_harmonics.classify import validation
from neural_harmonics.files import cache_root
from neural_harmonics.models import runtime
from neural_harmonics.models.backbones.compact import design_stack
from neural_harmonics.models.graphs import engine
from neural_harmonics.models.runtime import NetworkRuntime, graph_of
from neural_harmonics.training.stepper import Stepper


def pytest_addoption(parser):
    parser.addoption("--mutations", type=int, default=40, help="damaged copies of each container")


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a CUDA GPU")
    # No failure is passed over with a warning, here or in the processes that tests start.
    os.environ["HARMONICS_STRICT"] = "1"
    # pytest has log handlers of its own. Without this, capsys would not see what users do.
    logging.getLogger("neural_harmonics").propagate = False


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARMONICS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and a tiny run spends much of its time in fsync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session")
def fresh_interpreters(private_cache):
    """They share one import of torch, which takes far longer than any job that they run."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs POSIX processes")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["preloaded"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("processes")), prepend=os.pathsep)
        patch.setenv("TORCHDYNAMO_DISABLE", "1")  # Compiling would take minutes.
        context.Process().start()  # The server keeps the environment that it starts with.
    return context


@pytest.fixture(autouse=True)
def no_cached_features(private_cache):
    """Those of an earlier test came from other batches, and may differ in their last digit."""
    for file in cache_root().glob("features-*"):
        file.unlink()
    shutil.rmtree(cache_root() / "models", ignore_errors=True)
    engine._latest.clear()
    runtime._failed.clear()


@pytest.fixture(scope="session", autouse=True)
def runs_without_graphs():
    """Making one takes longer than a tiny fit does. Such a run is like one of an early release."""
    with pytest.MonkeyPatch.context() as patch:
        for module in ("classifier", "detector"):
            patch.setattr(f"neural_harmonics.pipeline.{module}.graph_of", lambda _: None)
        yield


@pytest.fixture
def with_graphs(monkeypatch):
    for module in ("classifier", "detector"):
        monkeypatch.setattr(f"neural_harmonics.pipeline.{module}.graph_of", graph_of)


@pytest.fixture
def long_jobs(monkeypatch):
    """Even a tiny network earns back the making of its graph, from 32 images."""
    monkeypatch.setattr("neural_harmonics.models.runtime._WORTH_A_GRAPH", 0)
    monkeypatch.setattr("neural_harmonics.models.graphs.making._CLEARLY_SLOWER", np.inf)


@pytest.fixture
def no_report(monkeypatch):
    """Drawing a report takes longer than a tiny run does."""
    assert nh.Classifier  # If it were first imported later, it would keep the stand-in for good.
    for module in ("pipeline.storing", "display.page"):
        monkeypatch.setattr(f"neural_harmonics.{module}.report_page", lambda _: b"")


@pytest.fixture(scope="module")
def quick_finish(trained):
    """Runs end with few batches and no pictures. `trained` is made first, and ends as usual."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("neural_harmonics.training.calibration._FEWEST_PAIRS", 32)
        patch.setattr("neural_harmonics.training.monitor.monitor.build_gallery", lambda *_: None)
        yield


@pytest.fixture
def clock(monkeypatch):
    """Time stands still unless a test adds to `clock.now`."""
    fake = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(time, "monotonic", lambda: fake.now)
    return fake


@pytest.fixture
def during(monkeypatch):
    """Make something happen in one step, once."""
    train_step, events = Stepper.train_step, {}

    def eventful(self, step, progress):
        events.pop(step, lambda: None)()
        return train_step(self, step, progress)

    monkeypatch.setattr(Stepper, "train_step", eventful)
    return events.__setitem__


@pytest.fixture
def computed(monkeypatch):
    """Counts the images that go through a network, and starts again each time that it is asked."""
    counts, call = [], NetworkRuntime.summarise
    monkeypatch.setattr(
        NetworkRuntime, "summarise", lambda *given: counts.append(len(given[1])) or call(*given)
    )
    return lambda: (sum(counts), counts.clear())[0]


@pytest.fixture
def without_bfloat16(monkeypatch):
    """For exact comparisons of a published model, whatever the hardware."""
    monkeypatch.setattr("neural_harmonics.models.encoder.has_bfloat16", lambda _: False)
    monkeypatch.setattr("neural_harmonics.models.graphs.library.has_bfloat16", lambda: False)


@pytest.fixture
def quick_scores(monkeypatch):
    """Most of a small probe's time goes to repeats and charts, which have tests of their own."""
    monkeypatch.setitem(validation._FOLDS_AND_REPEATS, True, (5, 1))
    monkeypatch.setattr("neural_harmonics.display.curves._svg", lambda _: "")
    monkeypatch.setattr("neural_harmonics.classify.probes._DRAWS", {1: 10})


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def pixels(rng):
    return rng.integers(0, 256, (24, 16, 16, 3), dtype=np.uint8)


@pytest.fixture(scope="session")
def save_image():
    def save(path, image, **settings):
        path.parent.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        picture.save(path, **settings)
        return path

    return save


@pytest.fixture(scope="session")
def colours(tmp_path_factory, save_image):
    """Noisy images of mixed sizes in three classes, which differ in their brightest channel."""
    root, rng = tmp_path_factory.mktemp("colours"), np.random.default_rng(1)
    for split, count in [("train", 12), ("test", 4)]:
        for channel, name in enumerate(["red", "green", "blue"]):
            for i in range(count):
                image = rng.integers(0, 100, (*rng.integers(16, 24, 2), 3), dtype=np.uint8)
                image[..., channel] += 150
                save_image(root / split / name / f"{i:02}.png", image)
    return root


@pytest.fixture(scope="session")
def trained(colours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    nh.train(colours, folder, steps=20, batch_size=12, image_size=16, device="cpu")
    return folder


@pytest.fixture(scope="module")
def narrow_network(trained):
    """The usual network, made cheaper. `trained` is made first, and keeps the real one."""

    def narrow(*arguments):
        shape = design_stack(*arguments)
        *hidden, last = shape["layers"]
        return {**shape, "layers": [*([min(width, 64), *rest] for width, *rest in hidden), last]}

    with pytest.MonkeyPatch.context() as patch:
        for family in ("swift", "twin"):
            patch.setattr(f"neural_harmonics.models.backbones.{family}.design_stack", narrow)
        yield


@pytest.fixture(scope="module")
def tiny_network(trained):
    """As `narrow_network`, with a last layer of 64 channels, which is far quicker to level."""

    def tiny(*arguments):
        shape = design_stack(*arguments)
        *hidden, last = ([32, *rest] for _, *rest in shape["layers"])
        return {**shape, "layers": [*hidden, [64, *last[1:]]]}

    with pytest.MonkeyPatch.context() as patch:
        for family in ("compact", "swift", "twin"):
            patch.setattr(f"neural_harmonics.models.backbones.{family}.design_stack", tiny)
        yield


@pytest.fixture
def run(trained, tmp_path_factory):
    """A test's own copy of a short run on `colours`."""
    return shutil.copytree(trained, tmp_path_factory.mktemp("run"), dirs_exist_ok=True)


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    """A tiny published model, whose makers resize to 40 px and keep the middle 32."""
    torch.manual_seed(0)
    model, folder = timm.create_model("test_resnet", num_classes=5), tmp_path_factory.mktemp("timm")
    resizing = {"input_size": (3, 32, 32), "crop_pct": 0.8, "interpolation": "bicubic"}
    model.pretrained_cfg = {
        **model.pretrained_cfg,
        **resizing,
        "mean": (0.2, 0.4, 0.6),
        "std": (0.3, 0.2, 0.1),
    }
    save_for_hf(model, folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def vit_folder(tmp_path_factory):
    """A tiny published transformer, with four blocks."""
    torch.manual_seed(0)
    folder, sizes = tmp_path_factory.mktemp("vit"), {"image_size": 32, "patch_size": 8}
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=4, num_attention_heads=2, initializer_range=0.1, **sizes
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def resnet_folder(tmp_path_factory):
    """A tiny published ResNet. Each of its 8 by 8 patches sees only its own pixels."""
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=16, hidden_sizes=[32], depths=[2])
    network = transformers.AutoModel.from_config(config).requires_grad_(False)
    for weight in (each for each in network.parameters() if each.ndim == 4):
        middle = torch.arange(weight.shape[3]) == weight.shape[3] // 2
        weight *= torch.outer(middle, middle)
    network.save_pretrained(out := tmp_path_factory.mktemp("resnet"))
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(out)
    return out


@pytest.fixture(scope="session")
def stripes():
    """The class is the direction of faint stripes. Lighting and colour differ far more."""
    rng, count = np.random.default_rng(0), 240
    labels, wave = np.arange(count) % 2, np.tile([1.0, 1, -1, -1], 8) * np.ones((32, 1))
    patterns = np.stack([wave, wave.T])[labels, ..., None]
    light = rng.uniform(70, 170, (count, 1, 1, 1)) + rng.uniform(-25, 25, (count, 1, 1, 3))
    images = light + 3 * patterns + rng.normal(0, 3, (count, 32, 32, 3))
    return {"images": images.astype(np.uint8), "labels": labels}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("no Chromium")
    # It is imported here so that a GPU machine needs no browser tools for the CUDA tests.
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)
