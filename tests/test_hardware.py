import pytest
import torch
from torch._inductor import config

import neural_harmonics as nh
from neural_harmonics import hardware
from neural_harmonics.hardware import can_compile, pick_device


@pytest.fixture
def gpus(monkeypatch):
    def install(builds, *capabilities):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Card {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", builds.split)

    hardware._best_device.cache_clear()
    yield install
    hardware._best_device.cache_clear()


@pytest.mark.parametrize(
    ("builds", "capability", "expected"),
    [
        ("sm_75 sm_80 sm_90", (8, 9), "cuda"),
        ("sm_75 sm_80 sm_90", (6, 1), "cpu"),
        ("sm_75 sm_80 sm_90", (7, 0), "cpu"),
        ("sm_75 sm_80 sm_90", (12, 0), "cpu"),
        ("sm_80 sm_90 compute_90", (12, 0), "cuda"),
        ("sm_100 sm_120 compute_120", (10, 3), "cuda"),
        ("sm_100 sm_120 compute_120", (9, 0), "cpu"),
        ("gfx90a gfx942", (9, 4), "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_if_torch_has_kernels_for_it(gpus, builds, capability, expected):
    gpus(builds, capability)
    assert pick_device("auto").type == expected


def test_a_gpu_is_passed_over_with_one_notice_and_refused_by_name(gpus, capsys):
    gpus("sm_80", (6, 1), (8, 6))
    assert [str(pick_device("auto")) for _ in range(2)] == ["cuda:1", "cuda:1"]
    assert capsys.readouterr().err.count("no kernels for the Card 0 (compute capability 6.1)") == 1
    with pytest.raises(nh.HarmonicsError, match=r"no kernels.*--device cpu"):
        pick_device("cuda")


def test_apples_gpu_is_for_embedding_and_only_by_name(monkeypatch, pixels, tmp_path):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(nh.HarmonicsError, match="no Apple GPU"):
        pick_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert pick_device("mps").type == "mps" != pick_device("auto").type
    assert not hardware.has_bfloat16(torch.device("mps"))
    with pytest.raises(nh.HarmonicsError, match="cpu or cuda, for training"):
        nh.train(pixels, tmp_path, device="mps")


def test_the_compiler_that_counts_is_the_one_that_torch_would_call():
    with config.patch({"cpp.cxx": ("no-such-compiler",)}):
        assert not can_compile(torch.device("cpu"))
