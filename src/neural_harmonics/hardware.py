"""What this machine can do, and making the most of it."""

import ctypes
import importlib.util
import os
import platform
import re
import shutil
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch

from neural_harmonics.errors import HarmonicsError, require

# Parameters of glibc's mallopt.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


def pick_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    known = re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name) is not None
    require(known, "device", name, "auto, cpu, cuda or cuda:N")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise HarmonicsError(
            f"There is no device {name}: torch finds {torch.cuda.device_count()} CUDA GPUs. "
            "Use --device auto."
        )
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native. Where it is emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def can_compile(device: torch.device) -> bool:
    """Whether the tools that torch.compile calls are installed."""
    has_headers = (Path(sysconfig.get_path("include")) / "Python.h").exists()
    if device.type == "cuda":
        return (
            has_headers
            and shutil.which(os.environ.get("CC", "gcc")) is not None
            and importlib.util.find_spec("triton") is not None
            and torch.cuda.get_device_capability(device)[0] >= 8
        )
    return has_headers and shutil.which(os.environ.get("CXX", "g++")) is not None


def nominal_flops(device: torch.device, bfloat16: bool) -> float:
    """A rough training speed. Defaults rest on this and not on a timing, so they never vary."""
    if device.type == "cuda":
        return 50e12 if bfloat16 else 5e12
    return (150e9 if bfloat16 else 40e9) * torch.get_num_threads() ** 0.8


def to_device(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy to the device without waiting for the work queued there, which needs pinned memory."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the global generators that initialisation and dropout use, and no other GPU's."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


def fork_rng(device: torch.device) -> AbstractContextManager[None]:
    """Leave the generators that `seed_torch` seeds as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


@contextmanager
def tuned_for_throughput(device: torch.device) -> Iterator[None]:
    """Change the process-wide settings that slow a loop over tensors of the same shapes."""
    if device.type == "cuda":
        before = torch.backends.cudnn.benchmark
        torch.backends.cudnn.benchmark = True
        try:
            with torch.cuda.device(device):
                yield
        finally:
            torch.backends.cudnn.benchmark = before
    elif platform.libc_ver()[0] == "glibc":
        # glibc hands large freed blocks back to the kernel, so each step faults them in again.
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1)
        try:
            yield
        finally:
            # The values that glibc's own adjustment settles on in a process with large tensors.
            libc.mallopt(_MMAP_MAX, 65536)
            libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_TRIM_THRESHOLD, 64 << 20)
            release_memory()
    else:
        yield


def release_memory() -> None:
    """glibc keeps what each thread has freed, where no other thread can use it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
